package replica

import (
	"time"

	"github.com/hashicorp/raft"
)

// hashicorp/raft offers to handle each heartbeat on the goroutine of its connection, so that a slow disk delays none.
// But that handler may change Raft's term while Raft's main goroutine is using it. A deposed leader can then write
// entries under its successor's term, which forks the log. The handler can also write to the log after it is closed.
//
// So a node never calls that handler. A heartbeat goes to the main goroutine like any other request. Only when that
// goroutine is busy does the node itself answer a heartbeat, and only one that would change neither term nor role.

// SetHeartbeatHandler implements raft.Transport. It installs receiveHeartbeat in place of Raft's handler.
func (t *guardedTransport) SetHeartbeatHandler(func(raft.RPC)) {
	t.NetworkTransport.SetHeartbeatHandler(t.receiveHeartbeat)
}

// receiveHeartbeat answers a heartbeat, or hands it to Raft's main goroutine.
func (t *guardedTransport) receiveHeartbeat(rpc raft.RPC) {
	n := t.node
	if err := t.check(rpc.Command); err != nil {
		rpc.Respond(nil, err)
		return
	}
	<-n.started
	select {
	case t.passed <- rpc:
		return
	default:
	}
	heartbeat, _ := rpc.Command.(*raft.AppendEntriesRequest)
	if n.raft.State() == raft.Follower && n.raft.CurrentTerm() == heartbeat.Term {
		n.answeredHeartbeat.Store(new(time.Now()))
		rpc.Respond(&raft.AppendEntriesResponse{
			RPCHeader: t.header(), Term: heartbeat.Term, LastLog: n.raft.LastIndex(), Success: true,
		}, nil)
		return
	}
	select {
	case t.passed <- rpc:
	case <-n.lifetime.Done():
		rpc.Respond(nil, raft.ErrRaftShutdown)
	}
}

// lastContact returns when this node last heard from a leader, or last voted for one. Unlike Raft's own LastContact, it
// counts the heartbeats that the node answered while Raft was busy.
func (n *Node) lastContact() time.Time {
	contact := n.raft.LastContact()
	if answered := n.answeredHeartbeat.Load(); answered != nil && answered.After(contact) {
		return *answered
	}
	return contact
}
