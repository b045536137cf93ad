package replica

import (
	"bytes"
	"context"
	"errors"

	"github.com/hashicorp/raft"
)

// A guardedTransport holds Raft's messages to the rules of the node's franchise.
type guardedTransport struct {
	*raft.NetworkTransport
	node   *Node
	passed chan raft.RPC
}

// Consumer implements raft.Transport.
func (t *guardedTransport) Consumer() <-chan raft.RPC { return t.passed }

// SetHeartbeatHandler implements raft.Transport.
func (t *guardedTransport) SetHeartbeatHandler(handle func(raft.RPC)) {
	t.NetworkTransport.SetHeartbeatHandler(func(rpc raft.RPC) {
		if err := t.check(rpc.Command); err != nil {
			rpc.Respond(nil, err)
			return
		}
		handle(rpc)
	})
}

// RequestPreVote implements raft.WithPreVote.
func (t *guardedTransport) RequestPreVote(id raft.ServerID, addr raft.ServerAddress,
	request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse,
) error {
	if err := t.check(request); err != nil {
		return err
	}
	return t.NetworkTransport.RequestPreVote(id, addr, request, response)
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

// serve passes the requests that it allows on to Raft, until ctx ends.
func (t *guardedTransport) serve(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case rpc := <-t.NetworkTransport.Consumer():
			t.pass(ctx, rpc)
		}
	}
}

func (t *guardedTransport) pass(ctx context.Context, rpc raft.RPC) {
	if err := t.check(rpc.Command); err != nil {
		rpc.Respond(nil, err)
		return
	}
	forRaft, answers := rpc, make(chan raft.RPCResponse, 1)
	request, _ := rpc.Command.(*raft.AppendEntriesRequest)
	settles := request != nil && bringsUpToDate(request) && !t.node.franchise.isSettled()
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
	// The node is settled before the leader learns of its success. So a majority can vote once anything is committed.
	select {
	case answer := <-answers:
		if response, _ := answer.Response.(*raft.AppendEntriesResponse); response != nil && response.Success {
			answer.Error = errors.Join(answer.Error, t.node.franchise.settle())
		}
		rpc.RespChan <- answer
	case <-ctx.Done():
	}
}

// bringsUpToDate reports whether a log that accepts the request has every committed entry. Those of earlier terms all
// come before the leader's own first one.
func bringsUpToDate(request *raft.AppendEntriesRequest) bool {
	end := logEnd{request.PrevLogTerm, request.PrevLogEntry}
	if count := len(request.Entries); count > 0 {
		end = logEnd{request.Entries[count-1].Term, request.Entries[count-1].Index}
	}
	return end.term == request.Term && end.index >= request.LeaderCommitIndex
}

// check says why a request must neither be sent nor be obeyed, or returns nil.
func (t *guardedTransport) check(request any) error {
	f := t.node.franchise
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

// checkEntries refuses entries that would replace ones which the state has applied. They come from a leader that has
// lost them, and has yet to apply a command that would show it in a greeting.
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
			t.CloseStreams() // so that all greet again
			return t.node.franchise.resist(string(request.ID))
		}
	}
	return nil
}

// loneVote keeps a node without a vote from electing itself, which takes no message if its log has come only as far as
// a time when it was the group's one member.
type loneVote struct {
	raft.StableStore
	node *Node
}

// Set implements raft.StableStore. Raft counts no vote that it could not store.
func (v loneVote) Set(key, value []byte) error {
	if string(key) == "LastVoteCand" && string(value) == v.node.roster.given[v.node.id] {
		<-v.node.started
		if err := v.node.franchise.mayVote(v.node.id, v.node.logEnd()); err != nil {
			return err
		}
	}
	return v.StableStore.Set(key, value)
}
