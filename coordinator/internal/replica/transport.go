package replica

import (
	"bytes"
	"context"
	"errors"

	"github.com/hashicorp/raft"
)

// A guardedTransport is a Raft transport that drops the votes and log entries which the node's voteGuard forbids.
type guardedTransport struct {
	*raft.NetworkTransport
	node   *Node
	passed chan raft.RPC
	// candidacies takes this node's own decisions to stand for election.
	candidacies chan candidacy
}

// Consumer implements raft.Transport.
func (t *guardedTransport) Consumer() <-chan raft.RPC { return t.passed }

// RequestPreVote implements raft.WithPreVote. Raft asks only once in several seconds, so the request is repeated. A
// voter that comes back is then heard at once.
func (t *guardedTransport) RequestPreVote(id raft.ServerID, addr raft.ServerAddress,
	request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse,
) error {
	n := t.node
	<-n.started
	ctx, cancel := context.WithTimeout(n.lifetime, 2*n.elector.raftTimeout()) // Raft has asked again by then
	defer cancel()
	stillDue := func() bool { return n.raft.State() == raft.Candidate && n.raft.CurrentTerm() < request.Term }
	answer, done := t.solicit(ctx, id, addr, request, stillDue)
	done()
	*response = answer
	return nil
}

// header returns the header with which Raft would sign a message of this node's.
func (t *guardedTransport) header() raft.RPCHeader {
	id := raft.ServerID(t.node.id)
	addr := t.EncodePeer(id, t.LocalAddr())
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(id), Addr: addr}
}

// RequestVote implements raft.Transport.
func (t *guardedTransport) RequestVote(id raft.ServerID, addr raft.ServerAddress,
	request *raft.RequestVoteRequest, response *raft.RequestVoteResponse,
) error {
	if err := t.check(request); err != nil {
		return err
	}
	return t.NetworkTransport.RequestVote(id, addr, request, response)
}

// serve passes the allowed incoming requests on to Raft, until ctx ends.
func (t *guardedTransport) serve(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case rpc := <-t.NetworkTransport.Consumer():
			t.pass(ctx, rpc)
		case c := <-t.candidacies:
			t.stand(ctx, c)
		}
	}
}

// pass hands one incoming request to Raft, unless check refuses it. If the request brings the log up to date, pass also
// settles the node.
func (t *guardedTransport) pass(ctx context.Context, rpc raft.RPC) {
	if err := t.check(rpc.Command); err != nil {
		rpc.Respond(nil, err)
		return
	}
	switch r := rpc.Command.(type) {
	case *raft.AppendEntriesRequest:
		t.node.committedAtStart.CompareAndSwap(0, r.LeaderCommitIndex)
	case *raft.RequestPreVoteRequest:
		if t.node.leaderless() {
			rpc.Respond(t.answerPreVote(r), nil)
			return
		}
	case *raft.RequestVoteRequest:
		if t.node.leaderless() && r.Term > t.node.raft.CurrentTerm() {
			r.LeadershipTransfer = true // so that Raft votes although it still believes in the lost leader
			t.node.elector.giveWay(string(r.ID))
		}
	}
	forRaft, answers := rpc, make(chan raft.RPCResponse, 1)
	request, _ := rpc.Command.(*raft.AppendEntriesRequest)
	settles := request != nil && bringsUpToDate(request) && !t.node.voteGuard.isSettled()
	if settles {
		forRaft.RespChan = answers
	}
	select {
	case t.passed <- forRaft:
	case <-ctx.Done():
	}
	if !settles {
		return
	}
	// The node is settled before the leader learns of the success. So once anything is committed, a majority can vote.
	select {
	case answer := <-answers:
		if response, _ := answer.Response.(*raft.AppendEntriesResponse); response != nil && response.Success {
			answer.Error = errors.Join(answer.Error, t.node.voteGuard.settle())
		}
		rpc.RespChan <- answer
	case <-ctx.Done():
	}
}

// bringsUpToDate reports whether a log that accepts this request then has every committed entry. The entries of earlier
// terms all come before the leader's own first entry.
func bringsUpToDate(request *raft.AppendEntriesRequest) bool {
	end := logEnd{request.PrevLogTerm, request.PrevLogEntry}
	if count := len(request.Entries); count > 0 {
		end = logEnd{request.Entries[count-1].Term, request.Entries[count-1].Index}
	}
	return end.term == request.Term && end.index >= request.LeaderCommitIndex
}

// check returns why a Raft request must be neither sent nor obeyed, or nil if the request is allowed.
func (t *guardedTransport) check(request any) error {
	f := t.node.voteGuard
	switch r := request.(type) {
	case *raft.RequestPreVoteRequest:
		return f.mayVote(string(r.ID), logEnd{r.LastLogTerm, r.LastLogIndex})
	case *raft.RequestVoteRequest:
		return f.mayVote(string(r.ID), logEnd{r.LastLogTerm, r.LastLogIndex})
	case *raft.InstallSnapshotRequest:
		return f.mayFollow(string(r.ID), r.Term)
	case *raft.AppendEntriesRequest:
		if err := f.mayFollow(string(r.ID), r.Term); err != nil {
			return err
		}
		return t.checkEntries(r)
	}
	return nil
}

// checkEntries refuses log entries that would replace entries which the state has applied. Such entries come from a
// leader that has lost data, and whose greeting does not show the loss because it has applied no new command yet.
func (t *guardedTransport) checkEntries(request *raft.AppendEntriesRequest) error {
	if len(request.Entries) == 0 {
		return nil
	}
	<-t.node.started
	if request.Term < t.node.raft.CurrentTerm() {
		return nil // Raft tells a deposed leader so itself
	}
	applied, err := t.node.applied()
	if err != nil {
		return err
	}
	for _, theirs := range request.Entries {
		var ours raft.Log
		if theirs.Index > applied || t.node.directory.Log.GetLog(theirs.Index, &ours) != nil {
			continue
		}
		if theirs.Type == raft.LogConfiguration && theirs.Index == 1 {
			continue // each founder writes the addresses that it was given
		}
		if ours.Term != theirs.Term || !bytes.Equal(ours.Data, theirs.Data) {
			t.CloseStreams() // so that every coordinator has to greet again
			return t.node.voteGuard.resist(string(request.ID))
		}
	}
	return nil
}

// A selfVoteGuard is a raft.StableStore that keeps a node which may not vote from electing itself. The transport cannot
// prevent that: a node whose log ends at a time when it was the group's only member needs no message to win.
type selfVoteGuard struct {
	raft.StableStore
	node *Node
}

// Set implements raft.StableStore. Raft counts no vote that it could not store.
func (v selfVoteGuard) Set(key, value []byte) error {
	if string(key) == "LastVoteCand" && string(value) == v.node.addressBook.given[v.node.id] {
		<-v.node.started
		if err := v.node.voteGuard.mayVote(v.node.id, v.node.logEnd()); err != nil {
			return err
		}
	}
	return v.StableStore.Set(key, value)
}
