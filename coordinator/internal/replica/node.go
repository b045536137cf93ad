// Package replica is one coordinator's share of the replicated whole: its Raft node
// and its copies of the blobs. It is the only package that knows hashicorp/raft.
// Tensors must never enter the log; a blob is durable on a majority before any entry
// names it.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/coordinator/internal/datadir"
	"github.com/assay/assay/coordinator/internal/port"
	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/s3"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/sys/wait"
)

// A leader is missed after one to three times this long, and an election that
// splits the vote takes as long again. That fits a failover into 3 seconds.
const electionTimeout = 400 * time.Millisecond

const maxEntryBytes = 512 << 10

// Config describes a node.
type Config struct {
	ID  string
	Dir string
	// Peers is addresses by id, this node's among them. If all of them have empty directories they found the group,
	// unless the node is joining one. Later they only override the addresses in the log.
	Peers   map[string]string
	Joining bool
	// Bucket, unless nil, holds the blobs, and CacheBytes bounds the local copies.
	Bucket     *s3.Bucket
	CacheBytes int64
	Port       *port.Port
	Times      Times
	// Broken is told, perhaps often, why the node must be closed.
	Broken func(error)
	Log    *slog.Logger
}

// Times are lengths of time that tests change. Zero stands for the usual one.
type Times struct{ Grace, UpkeepInterval, StartPatience time.Duration }

// A Node is one member of the Raft group.
type Node struct {
	State *state.Store
	Blobs *blobs.Store
	// LeaderChanged is notified when Leader may give another answer.
	LeaderChanged wait.Signal

	id        string
	joining   bool
	directory *datadir.Dir
	port      *port.Port
	raft      *raft.Raft
	started   chan struct{} // closed once raft is set
	franchise *franchise
	roster    *roster
	changing  sync.Mutex // held for a whole change of the group
	sums      sumList
	broken    func(error)
	log       *slog.Logger

	// The node's own goroutines end with its lifetime.
	lifetime   context.Context
	background sync.WaitGroup
	closers    []func() error
}

// Open starts a node. With an empty directory it founds the group if all the other members have one too, and
// otherwise waits for a leader to bring it up to date.
func Open(c Config) (_ *Node, err error) {
	n := &Node{id: c.ID, joining: c.Joining, port: c.Port, started: make(chan struct{}), broken: c.Broken, log: c.Log}
	n.roster = &roster{given: c.Peers, tls: c.Port.ClientTLS(), conns: map[string]*grpc.ClientConn{}}
	c.Port.SetJudge(portJudge{n})
	n.closers = append(n.closers, n.roster.close)
	defer func() {
		if err != nil {
			err = errors.Join(err, n.Close())
		}
	}()
	logger := raftLogger(c.Log)
	n.directory, err = datadir.Open(c.Dir, logger)
	if err != nil {
		return nil, err
	}
	n.State = n.directory.State
	n.closers = append(n.closers, n.directory.Close)
	if !datadir.Restored(c.Dir) {
		if err := n.directory.CheckAgreement(); err != nil {
			return nil, err
		}
	}
	if err := n.directory.Claim(c.ID); err != nil {
		return nil, err
	}
	n.Blobs, err = blobs.Open(blobs.Config{
		Dir: filepath.Join(c.Dir, datadir.BlobsDir), Group: n, State: n.State, Bucket: c.Bucket, CacheBytes: c.CacheBytes,
		Grace: c.Times.Grace, UpkeepInterval: c.Times.UpkeepInterval, Log: c.Log,
	})
	if err != nil {
		return nil, err
	}
	n.closers = append(n.closers, n.Blobs.Close)
	return n, n.startRaft(logger, cmp.Or(c.Times.StartPatience, startPatience))
}

func (n *Node) startRaft(logger hclog.Logger, patience time.Duration) error {
	var end context.CancelFunc
	n.lifetime, end = context.WithCancel(context.Background())
	transport := &guardedTransport{node: n, passed: make(chan raft.RPC)}
	transport.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: raftLayer{n.port.Raft(), n}, ServerAddressProvider: n.roster, Logger: logger,
		MaxPool: 3, Timeout: 5 * time.Second,
	})
	n.closers = append(n.closers, func() (err error) {
		end()
		if n.raft != nil {
			err = n.raft.Shutdown().Error()
		}
		n.background.Wait()
		return errors.Join(err, transport.Close())
	})
	if err := n.resume(transport); err != nil {
		return err
	}
	origin, err := n.directory.Examine()
	if err != nil {
		return err
	} else if origin == datadir.Copied {
		n.log.Warn("the data directory is a copy; if it is an old one, later writes are kept only by coordinators "+
			"that still have them", "dir", n.directory.Path)
	}
	n.franchise = &franchise{
		self: n.id, directory: n.directory, log: n.log, patientUntil: time.Now().Add(patience), origin: origin,
		met: map[string]*replicapb.Greeting{}, reported: map[refusal]time.Time{},
	}

	const cachedEntries = 512
	logs, err := raft.NewLogCache(cachedEntries, gapless{n.directory.Log})
	if err != nil {
		return err
	}
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = raft.ServerID(n.id), logger
	config.HeartbeatTimeout, config.ElectionTimeout = electionTimeout, electionTimeout
	config.LeaderLeaseTimeout = electionTimeout
	stable := loneVote{patient{n.directory.Log, n.lifetime, n.log}, n}
	n.raft, err = raft.NewRaft(config, &machine{node: n}, logs, stable, n.directory.Snapshots, transport)
	if err != nil {
		return err
	}
	close(n.started)
	// The filter is the observer: it runs on every event, and lets none through.
	n.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		switch o.Data.(type) {
		case raft.LeaderObservation, raft.RaftState: // a leader that steps down sends the first before its state changes
			n.LeaderChanged.Notify()
		}
		return false
	}))
	n.background.Go(func() { transport.serve(n.lifetime) })
	n.background.Go(func() { n.watchGroup(n.lifetime) })
	return nil
}

// applied returns the index of the last command in the state.
func (n *Node) applied() (index uint64, err error) {
	err = n.State.View(func(tx *state.Tx) { index = tx.Applied() })
	return index, err
}

// upgraded reports whether every coordinator is known to run a release after the first.
func (n *Node) upgraded() (upgraded bool) {
	err := n.State.View(func(tx *state.Tx) { upgraded = tx.Version() > 1 })
	return upgraded && err == nil
}

// Close stops the node.
func (n *Node) Close() (err error) {
	for _, closeOne := range slices.Backward(n.closers) {
		err = errors.Join(err, closeOne())
	}
	return err
}

// Leads reports whether this node believes that it is the leader.
func (n *Node) Leads() bool { return n.raft.State() == raft.Leader }

// VerifyLeader confirms with a majority that what was just read was current.
func (n *Node) VerifyLeader() error { return committed(n.raft.VerifyLeader()) }

// committed waits for a majority's answer.
func committed(f raft.Future) error {
	if err := f.Error(); err != nil {
		return fmt.Errorf("%w: %w", raftgroup.ErrNotLeader, err)
	}
	return nil
}

// Apply stamps a command with the time, commits it, and returns what the state
// machine made of it.
func (n *Node) Apply(c *replicapb.Command) (subject string, err error) {
	_, subject, err = n.commit(c, nil)
	return subject, err
}

// commit is Apply for a log entry with an extension. It returns the entry's index too.
func (n *Node) commit(c *replicapb.Command, extension []byte) (index uint64, subject string, err error) {
	c.Time = timestamppb.Now()
	entry, err := proto.Marshal(c)
	if err != nil {
		return 0, "", err
	} else if len(entry) > maxEntryBytes {
		return 0, "", fmt.Errorf("a command of %d bytes is too large for the log", len(entry))
	}
	future := n.raft.ApplyLog(raft.Log{Data: entry, Extensions: extension}, 0)
	if err := committed(future); err != nil {
		return 0, "", err
	}
	r := future.Response().(result)
	if r.skipped {
		r.err = n.directory.LostLog(fmt.Errorf("a new command has index %d, which the state has passed", future.Index()))
		n.broken(r.err)
	}
	return future.Index(), r.subject, r.err
}

// Lead calls lead each time that this node becomes the leader and has applied all
// earlier entries, with a context that ends with that leadership. Two calls never
// overlap. It returns when ctx ends.
func (n *Node) Lead(ctx context.Context, lead func(ctx context.Context, term uint64)) {
	for n.LeaderChanged.Until(ctx, n.Leads) == nil && ctx.Err() == nil {
		term := n.raft.CurrentTerm()
		if n.raft.Barrier(0).Error() != nil {
			continue
		}
		if err := n.franchise.settle(); err != nil {
			n.broken(err)
			return
		}
		termCtx, end := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() {
			defer end()
			_ = n.LeaderChanged.Until(termCtx, func() bool { return !n.Leads() || n.raft.CurrentTerm() != term })
		})
		watcher.Go(func() { n.retireFormerMembers(termCtx) })
		lead(termCtx, term)
		end()
		watcher.Wait()
	}
}

// UpToDate reports whether this node's state is the group's, give or take a moment.
func (n *Node) UpToDate() bool {
	inTouch := n.Leads() || time.Since(n.raft.LastContact()) < electionTimeout
	return inTouch && n.franchise.isSettled() && n.hasAppliedLog()
}

// hasAppliedLog reports whether the state has the last command of the log. Raft's own applied index counts the
// commands that it has only handed over.
func (n *Node) hasAppliedLog() bool {
	applied, err := n.applied()
	for index := n.raft.LastIndex(); err == nil && index > applied; index-- {
		var entry raft.Log
		err = n.directory.Log.GetLog(index, &entry)
		if err == nil && entry.Type == raft.LogCommand {
			return false
		}
	}
	return err == nil || errors.Is(err, raft.ErrLogNotFound) // the rest is in a snapshot, which the state has taken
}
