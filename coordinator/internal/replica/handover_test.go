package replica

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// A laggardLink is a transport to a member that takes no entries. It holds each request for entries until the test
// sends on depose, and then answers with a later term.
type laggardLink struct {
	*raft.InmemTransport
	depose  chan struct{}
	holding atomic.Bool
}

func (l *laggardLink) AppendEntries(_ raft.ServerID, _ raft.ServerAddress,
	request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse,
) error {
	if len(request.Entries) == 0 {
		return errors.New("the member does not answer heartbeats")
	}
	l.holding.Store(true)
	<-l.depose
	l.holding.Store(false)
	response.Term = request.Term + 1
	return nil
}

func TestALeaderThatIsStuckInAHandoverAsksToBeRestarted(t *testing.T) {
	ctx, fail := context.WithCancelCause(t.Context())
	defer fail(nil)
	addr, transport := raft.NewInmemTransport("")
	link := &laggardLink{InmemTransport: transport, depose: make(chan struct{})}
	n := &Node{elector: &elector{timeout: 25 * time.Millisecond}, broken: fail}
	config, store, snapshots := raft.DefaultConfig(), raft.NewInmemStore(), raft.NewInmemSnapshotStore()
	config.LocalID, config.LogOutput = "leader", io.Discard
	config.HeartbeatTimeout, config.ElectionTimeout = n.elector.raftTimeout(), n.elector.raftTimeout()
	config.LeaderLeaseTimeout = n.elector.raftTimeout()
	// The leader is the only voter, so it is elected again whenever it has been deposed.
	group := raft.Configuration{Servers: []raft.Server{
		{ID: "leader", Address: addr}, {ID: "laggard", Address: "laggard", Suffrage: raft.Nonvoter},
	}}
	err := raft.BootstrapCluster(config, store, store, snapshots, link, group)
	if err != nil {
		t.Fatal(err)
	}
	if n.raft, err = raft.NewRaft(config, &raft.MockFSM{}, store, store, snapshots, link); err != nil {
		t.Fatal(err)
	}
	defer n.raft.Shutdown()
	defer close(link.depose)

	jobtest.Eventually(t, "a leader", link.holding.Load)
	handOver := func() { _ = n.raft.LeadershipTransferToServer("laggard", "laggard").Error() } // it times out
	handOver()
	if !n.applyEarlierEntries(ctx) {
		t.Fatalf("a handover that timed out kept the leader from its office: %v", context.Cause(ctx))
	}
	// A second attempt is stuck only if its goroutine has started before the leader is deposed, so the test repeats.
	for ctx.Err() == nil {
		term := n.raft.CurrentTerm()
		handOver()
		link.depose <- struct{}{}
		jobtest.Eventually(t, "the next term", func() bool {
			return n.raft.CurrentTerm() > term && n.Leads() && link.holding.Load()
		})
		if n.applyEarlierEntries(ctx) {
			handOver()
		}
	}
	if why := context.Cause(ctx); !errors.Is(why, errStuckHandover) {
		t.Errorf("the leader stopped with the error %v", why)
	}
}
