package replica

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/assay/assay/coordinator/internal/datadir"
)

// A faultyDisk is a store for Raft on which every write of entries stalls, and on which writes of the term can fail.
type faultyDisk struct {
	*raft.InmemStore
	// troubled gets a value when a write stalls or fails. A stalled write goes on once resume is closed.
	troubled, resume chan struct{}
	full             atomic.Bool
}

func (d *faultyDisk) StoreLogs(entries []*raft.Log) error {
	d.troubled <- struct{}{}
	<-d.resume
	return d.InmemStore.StoreLogs(entries)
}

func (d *faultyDisk) SetUint64(key []byte, value uint64) error {
	if !d.full.Load() {
		return d.InmemStore.SetUint64(key, value)
	}
	select {
	case d.troubled <- struct{}{}:
	default:
	}
	return errors.New("no space left on device")
}

// A testFollower is a node that runs Raft on a faultyDisk. The test plays its leader, over loopback.
type testFollower struct {
	*Node
	disk *faultyDisk
	// beginClosing ends the node's lifetime, which is the first step of closing a node.
	beginClosing func()
	leader       *raft.NetworkTransport
	transport    *guardedTransport
}

// newTestFollower returns a follower that has accepted a heartbeat of term 1.
func newTestFollower(t *testing.T) *testFollower {
	t.Helper()
	listen := func() *raft.NetworkTransport {
		transport, err := raft.NewTCPTransport("127.0.0.1:0", nil, 3, time.Minute, io.Discard)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = transport.Close() })
		return transport
	}
	n := &Node{id: "follower", started: make(chan struct{}), voteGuard: &voteGuard{origin: datadir.Intact}}
	disk := &faultyDisk{InmemStore: raft.NewInmemStore(), troubled: make(chan struct{}, 1), resume: make(chan struct{})}
	transport := &guardedTransport{NetworkTransport: listen(), node: n, passed: make(chan raft.RPC)}
	f := &testFollower{Node: n, disk: disk, leader: listen(), transport: transport}
	n.lifetime, f.beginClosing = context.WithCancel(t.Context())

	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput = raft.ServerID(n.id), io.Discard
	stable := retryingStore{disk, n.lifetime, slog.New(slog.DiscardHandler)}
	var err error
	n.raft, err = raft.NewRaft(config, &raft.MockFSM{}, disk, stable, raft.NewInmemSnapshotStore(), transport)
	if err != nil {
		t.Fatal(err)
	}
	close(n.started)
	t.Cleanup(func() {
		close(disk.resume)
		_ = n.raft.Shutdown().Error()
	})
	if !f.acceptsHeartbeat(1) || n.raft.CurrentTerm() != 1 {
		t.Fatal("an idle follower did not take up its leader's term")
	}
	return f
}

// stall gives Raft an entry of term 1, and returns once Raft's main goroutine is stuck in writing it.
func (f *testFollower) stall() {
	request := f.request(1)
	request.Entries = []*raft.Log{{Index: 1, Term: 1}}
	f.transport.passed <- raft.RPC{Command: request, RespChan: make(chan raft.RPCResponse, 1)}
	<-f.disk.troubled
}

// request returns the leader's heartbeat of a term.
func (f *testFollower) request(term uint64) *raft.AppendEntriesRequest {
	header := raft.RPCHeader{
		ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("leader"), Addr: []byte(f.leader.LocalAddr()),
	}
	return &raft.AppendEntriesRequest{RPCHeader: header, Term: term}
}

// acceptsHeartbeat sends a heartbeat of a term, and reports whether the follower answered it with success.
func (f *testFollower) acceptsHeartbeat(term uint64) bool {
	var response raft.AppendEntriesResponse
	err := f.leader.AppendEntries(raft.ServerID(f.id), f.transport.LocalAddr(), f.request(term), &response)
	return err == nil && response.Success
}

func TestAFollowerHearsItsLeaderWhileItsDiskStalls(t *testing.T) {
	f := newTestFollower(t)
	f.stall()
	sent := time.Now()
	if !f.acceptsHeartbeat(1) {
		t.Error("the follower did not accept its leader's heartbeat")
	}
	if f.lastContact().Before(sent) {
		t.Error("the follower did not count the heartbeat as a contact with its leader")
	}
}

func TestAHeartbeatChangesNoTermWhileRaftIsBusy(t *testing.T) {
	f := newTestFollower(t)
	f.stall()
	f.beginClosing() // so that the heartbeat does not wait for the disk
	if accepted := f.acceptsHeartbeat(2); accepted || f.raft.CurrentTerm() != 1 {
		t.Errorf("while Raft was writing, its term became %d (accepted: %v)", f.raft.CurrentTerm(), accepted)
	}
}

func TestAFollowerThatCannotSaveItsTermClosesWithoutAPanic(t *testing.T) {
	f := newTestFollower(t)
	f.disk.full.Store(true)
	accepted := make(chan bool)
	go func() { accepted <- f.acceptsHeartbeat(2) }()
	<-f.disk.troubled
	f.beginClosing()
	if <-accepted {
		t.Error("the follower accepted a term that it could not save")
	}
	if err := f.raft.Shutdown().Error(); err != nil || f.raft.CurrentTerm() != 1 {
		t.Errorf("Raft ended in term %d, with the error %v", f.raft.CurrentTerm(), err)
	}
}
