package replica

import (
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// This file confirms that a leader still leads. Raft's own VerifyLeader is not enough for that, because it also counts
// answers to requests that left before it was called. A leader that wakes from a freeze finds such answers waiting,
// although another leader may have been elected since.

// confirmations records, for each follower, when the latest request that the follower accepted was sent.
type confirmations struct {
	mu   sync.Mutex
	sent map[raft.ServerID]time.Time
}

// record notes that a follower accepted a request which was sent at this time.
func (c *confirmations) record(follower raft.ServerID, sent time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sent == nil {
		c.sent = map[raft.ServerID]time.Time{}
	}
	if sent.After(c.sent[follower]) {
		c.sent[follower] = sent
	}
}

// majoritySince reports whether the leader and the followers that accepted a request sent after this time make a
// majority of the voters.
func (c *confirmations) majoritySince(since time.Time, leader raft.ServerID, servers []raft.Server) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	voters, agreeing := 0, 0
	for _, server := range servers {
		if server.Suffrage != raft.Voter {
			continue
		}
		voters++
		if server.ID == leader || c.sent[server.ID].After(since) {
			agreeing++
		}
	}
	return 2*agreeing > voters
}

// AppendEntries implements raft.Transport. Heartbeats are sent through it, and it records those that are accepted.
func (t *guardedTransport) AppendEntries(id raft.ServerID, addr raft.ServerAddress,
	request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse,
) error {
	sent := time.Now()
	err := t.NetworkTransport.AppendEntries(id, addr, request, response)
	if err == nil && response.Success {
		t.node.confirmations.record(id, sent)
	}
	return err
}

// VerifyLeader confirms with a majority that this node still leads, and so that the state it has just read was current.
func (n *Node) VerifyLeader() error {
	called := time.Now()
	for {
		// Each call sends a new heartbeat to every follower, and waits for answers from a majority.
		if err := committed(n.raft.VerifyLeader()); err != nil {
			return err
		}
		servers := n.raft.GetConfiguration().Configuration().Servers
		if n.confirmations.majoritySince(called, raft.ServerID(n.id), servers) {
			return nil
		}
	}
}
