package replica

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/internal/sys/wait"
)

// hashicorp/raft has one time scale for three things: how long a leader may stall, how soon a dead leader is replaced,
// and how long a vote may take on a slow disk. No value suits all three. So Raft's own timers are long, and serve as a
// last resort, and a node normally begins an election by the rules in this file:
//
//  1. A follower that hears nothing for a moment calls its leader. The leader is lost as soon as such a call fails, or
//     when the silence has lasted for the election timeout.
//  2. A node without a leader asks the others for pre-votes, over and over. Once a majority has granted one, the node
//     tells its own Raft to stand at once, as a leader does when it hands over.
//  3. A node that has granted a pre-vote stands aside for a while, so that two candidates do not split the vote.
//
// These rules decide only when an election begins, on which Raft's safety does not depend.

// DefaultElectionTimeout is how long a leader that cannot be proved dead may be silent before it is replaced.
const DefaultElectionTimeout = 2 * time.Second

// pollInterval is how often a node looks at its leader's silence, or repeats a request for a pre-vote.
const pollInterval = 40 * time.Millisecond

// An elector holds what a node remembers between the steps of an election.
type elector struct {
	timeout time.Duration

	mu sync.Mutex
	// lost is the leader that was last given up, and lostAt is when the calls to that leader began.
	lost   raft.ServerID
	lostAt time.Time
	// backed is the candidate, perhaps this node, that the node last backed, and backedAt is when it did so.
	backed   string
	backedAt time.Time
	// asking counts, for each voter, this node's requests for a pre-vote that are under way or have just been granted.
	asking map[string]int
}

// raftTimeout returns the value for Raft's own timers, which bounds how long the voting may take, and how long a leader
// that hears from no majority stays in office.
func (e *elector) raftTimeout() time.Duration { return 2 * e.timeout }

// suspicion returns the silence after which a follower calls its leader. A sound leader sends something every 100 ms.
func (e *elector) suspicion() time.Duration { return e.timeout / 8 }

// leaderID returns the id of the leader that Raft follows, or "" if there is none or the node has given that leader up.
func (n *Node) leaderID() raft.ServerID {
	_, id := n.raft.LeaderWithID()
	n.elector.mu.Lock()
	defer n.elector.mu.Unlock()
	if id == n.elector.lost && n.lastContact().Before(n.elector.lostAt) {
		return ""
	}
	return id
}

// leaderless reports whether the node has no leader, and has not just voted for one.
func (n *Node) leaderless() bool {
	if _, id := n.raft.LeaderWithID(); id != "" {
		return n.leaderID() == ""
	}
	return !n.Leads() && time.Since(n.lastContact()) > n.elector.timeout
}

// watchLeader gives up a leader that has gone, and stands for election when that is due, until ctx ends.
func (n *Node) watchLeader(ctx context.Context, t *guardedTransport) {
	for last := raft.ServerID(""); wait.For(ctx, pollInterval) == nil; {
		leader, known := n.Leader()
		if known && !n.Is(leader) && time.Since(n.lastContact()) > n.elector.suspicion() {
			n.checkOn(ctx, leader)
		}
		if id := n.leaderID(); id != last {
			last = id
			n.LeaderChanged.Notify()
		}
		if self, _ := n.member(n.id); self.Votes && n.raft.State() == raft.Follower && n.leaderless() {
			n.canvass(ctx, t)
		}
	}
}

// checkOn calls a silent leader until the leader is heard again, or else gives it up. The time is counted from now and
// not from the last contact, since it may be this process that has been stalled.
func (n *Node) checkOn(ctx context.Context, leader raftgroup.Member) {
	e, began := n.elector, time.Now()
	calling, cancel := context.WithTimeout(ctx, e.timeout-e.suspicion())
	defer cancel()
	for n.lastContact().Before(began) {
		if _, err := n.meet(calling, leader); err != nil || wait.For(calling, e.suspicion()) != nil {
			e.mu.Lock()
			e.lost, e.lostAt = raft.ServerID(leader.ID), began
			e.mu.Unlock()
			return
		}
	}
}

// canvass asks the other voters for pre-votes for a while, and stands for election if a majority grants one.
func (n *Node) canvass(ctx context.Context, t *guardedTransport) {
	end, voters := n.logEnd(), n.otherVoters()
	request := &raft.RequestPreVoteRequest{
		RPCHeader: t.header(), Term: n.raft.CurrentTerm() + 1, LastLogTerm: end.term, LastLogIndex: end.index,
	}
	asking, cancel := context.WithTimeout(ctx, n.elector.raftTimeout())
	defer cancel()
	stillDue := func() bool { return n.mayStandIn(request.Term) }
	grants := make(chan struct{}, len(voters))
	for _, m := range voters {
		n.background.Go(func() { // a call to a frozen voter may outlast the canvass
			answer, done := t.solicit(asking, raft.ServerID(m.ID), raft.ServerAddress(m.Addr), request, stillDue)
			defer done()
			if answer.Granted {
				grants <- struct{}{}
				<-asking.Done()
			}
		})
	}
	for 2*(len(grants)+1) <= len(voters)+1 {
		if wait.For(asking, pollInterval/4) != nil || !stillDue() {
			return
		}
	}
	stood := make(chan raft.RPCResponse, 1)
	select {
	case t.candidacies <- candidacy{request, stood}:
	case <-ctx.Done():
	}
	select {
	case <-stood:
	case <-ctx.Done():
	}
}

// A candidacy is a request for pre-votes that a majority has granted. done gets a value once it has been dealt with.
type candidacy struct {
	request *raft.RequestPreVoteRequest
	done    chan raft.RPCResponse
}

// stand tells Raft to begin an election, unless another has begun meanwhile. It runs between the incoming requests, so
// that it knows of every request for a vote that Raft will handle before it.
func (t *guardedTransport) stand(ctx context.Context, c candidacy) {
	n := t.node
	if n.mayStandIn(c.request.Term) && t.check(c.request) == nil && n.elector.stand(n.id) {
		t.pass(ctx, raft.RPC{Command: &raft.TimeoutNowRequest{RPCHeader: c.request.RPCHeader}, RespChan: c.done})
		return
	}
	close(c.done)
}

// mayStandIn reports whether the node is a follower without a leader, and has not yet reached this term.
func (n *Node) mayStandIn(term uint64) bool {
	return n.leaderless() && n.raft.State() == raft.Follower && n.raft.CurrentTerm() < term
}

// solicit asks one voter for a pre-vote until the voter grants it or shows a later term, or until ctx ends or stillDue
// reports false. It returns the last answer. The caller must call done when it has no more use for a grant.
func (t *guardedTransport) solicit(ctx context.Context, id raft.ServerID, addr raft.ServerAddress,
	request *raft.RequestPreVoteRequest, stillDue func() bool,
) (answer raft.RequestPreVoteResponse, done func()) {
	e := t.node.elector
	for stillDue() {
		if t.check(request) == nil && e.beginAsking(t.node.id, string(id)) {
			answer = raft.RequestPreVoteResponse{}
			err := t.NetworkTransport.RequestPreVote(id, addr, request, &answer)
			if err == nil && (answer.Granted || answer.Term > request.Term) {
				return answer, func() { e.endAsking(string(id)) }
			}
			e.endAsking(string(id))
		}
		if wait.For(ctx, pollInterval) != nil {
			break
		}
	}
	return raft.RequestPreVoteResponse{Term: request.Term}, func() {}
}

// answerPreVote answers a request for a pre-vote to a node that is leaderless. It follows Raft's rules, except that
// Raft would refuse while it still believes in the lost leader.
func (t *guardedTransport) answerPreVote(r *raft.RequestPreVoteRequest) *raft.RequestPreVoteResponse {
	n, candidate := t.node, string(r.ID)
	term, members := n.raft.CurrentTerm(), n.Members()
	ours, theirs := n.logEnd(), logEnd{r.LastLogTerm, r.LastLogIndex}
	isCandidate := func(m raftgroup.Member) bool { return m.ID == candidate && m.Votes }
	mayStand := len(members) == 0 || slices.ContainsFunc(members, isCandidate)
	outranks := theirs == ours && n.id < candidate
	return &raft.RequestPreVoteResponse{
		RPCHeader: t.header(), Term: max(term, r.Term),
		Granted: mayStand && r.Term >= term && !theirs.before(ours) && n.elector.back(n.id, candidate, outranks),
	}
}

// backing returns the candidate that the node still backs, or "". The caller must hold mu.
func (e *elector) backing() string {
	if time.Since(e.backedAt) < e.timeout {
		return e.backed
	}
	return ""
}

// back makes the node stand aside for another candidate, and reports whether it did. It refuses if the node has just
// stood itself. If the two are asking each other at this very moment, it refuses if the node outranks the candidate.
func (e *elector) back(self, candidate string, outranks bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.backing() == self || outranks && e.asking[candidate] > 0 {
		return false
	}
	e.backed, e.backedAt = candidate, time.Now()
	return true
}

// giveWay makes the node stand aside for a candidate that has begun an election.
func (e *elector) giveWay(candidate string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.backed, e.backedAt = candidate, time.Now()
}

// stand records that the node stands for election. It reports false, and does nothing, if the node backs another.
func (e *elector) stand(self string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.standsAside(self) {
		return false
	}
	e.backed, e.backedAt = self, time.Now()
	return true
}

// standsAside reports whether the node backs another candidate. The caller must hold mu.
func (e *elector) standsAside(self string) bool { return e.backing() != "" && e.backed != self }

// beginAsking notes a request to a voter. It reports false, and does nothing, if the node backs another candidate.
func (e *elector) beginAsking(self, voter string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.standsAside(self) {
		return false
	}
	e.asking[voter]++
	return true
}

func (e *elector) endAsking(voter string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.asking[voter]--
}

// concluded forgets whom the node has backed. It is called once an election has given the node a leader.
func (e *elector) concluded() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.backed = ""
}
