// Package replica runs one coordinator's member of the Raft group, on hashicorp/raft. It commits commands to the state
// machine, changes the group's members, and keeps a coordinator that has lost data from voting.
//
// Tensors must never enter the Raft log. They are blobs, which package blobs makes durable before any log entry refers
// to them.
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
	"sync/atomic"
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

// maxEntryBytes bounds the size of one command in the Raft log.
const maxEntryBytes = 512 << 10

// Config describes a Node.
type Config struct {
	// ID is the coordinator's id, and Dir is its data directory.
	ID  string
	Dir string
	// Peers has the coordinators' addresses by id, including this node's. If all of them have empty data directories,
	// they found the group, unless Joining is set. Later, these addresses only override the addresses in the log.
	Peers   map[string]string
	Joining bool
	// Bucket, unless nil, is the S3 bucket that holds the blobs. CacheBytes then bounds the size of the local copies.
	Bucket     *s3.Bucket
	CacheBytes int64
	Port       *port.Port
	// ElectionTimeout is how long a leader may be silent. Zero stands for DefaultElectionTimeout.
	ElectionTimeout time.Duration
	Times           Times
	// Broken is called, perhaps many times, with an error after which the node must be closed.
	Broken func(error)
	Log    *slog.Logger
}

// Times are durations that tests shorten. Zero stands for the default.
type Times struct{ Grace, UpkeepInterval, StartPatience time.Duration }

// A Node is one member of the Raft group.
type Node struct {
	State *state.Store
	Blobs *blobs.Store
	// LeaderChanged is notified whenever the result of Leader may have changed.
	LeaderChanged wait.Signal
	// Dashboard is the URL at which users reach this coordinator's dashboard, or "".
	// It is set before any call is served.
	Dashboard string

	id          string
	joining     bool
	directory   *datadir.Dir
	port        *port.Port
	raft        *raft.Raft
	started     chan struct{} // closed once raft is set
	voteGuard   *voteGuard
	elector     *elector
	timedLog    *timedLog
	addressBook *addressBook
	changing    sync.Mutex // held for a whole change of the group
	stateHashes stateHashList
	broken      func(error)
	log         *slog.Logger

	confirmations confirmations
	// answeredHeartbeat is when the node last answered a heartbeat in Raft's place, or nil if it never has.
	answeredHeartbeat atomic.Pointer[time.Time]
	// committedAtStart is the first commit index that a leader has told this node, or 0 before that.
	committedAtStart atomic.Uint64
	caughtUp         atomic.Bool

	// lifetime ends when the node is closed, which stops the goroutines that background counts.
	lifetime   context.Context
	background sync.WaitGroup
	closers    []func() error
}

// Open starts a node. If its data directory is empty, the node founds the group when all the other members have empty
// directories too. Otherwise it waits for a leader to bring it up to date.
func Open(c Config) (_ *Node, err error) {
	n := &Node{id: c.ID, joining: c.Joining, port: c.Port, started: make(chan struct{}), broken: c.Broken, log: c.Log}
	n.addressBook = &addressBook{given: c.Peers, tls: c.Port.ClientTLS(), conns: map[string]*grpc.ClientConn{}}
	n.elector = &elector{timeout: cmp.Or(c.ElectionTimeout, DefaultElectionTimeout), asking: map[string]int{}}
	c.Port.SetJudge(portJudge{n})
	n.closers = append(n.closers, n.addressBook.close)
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
		Dir: filepath.Join(c.Dir, datadir.BlobsDir), Group: n, State: n.State,
		Bucket: c.Bucket, CacheBytes: c.CacheBytes,
		Grace: c.Times.Grace, UpkeepInterval: c.Times.UpkeepInterval, Log: c.Log,
	})
	if err != nil {
		return nil, err
	}
	n.closers = append(n.closers, n.Blobs.Close)
	return n, n.startRaft(logger, cmp.Or(c.Times.StartPatience, startPatience))
}

// startRaft starts Raft and the node's goroutines. patience is how long an intact node waits for all other members
// before a majority is enough.
func (n *Node) startRaft(logger hclog.Logger, patience time.Duration) error {
	var end context.CancelFunc
	n.lifetime, end = context.WithCancel(context.Background())
	transport := &guardedTransport{node: n, passed: make(chan raft.RPC), candidacies: make(chan candidacy)}
	transport.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: raftLayer{n.port.Raft(), n}, ServerAddressProvider: n.addressBook, Logger: logger,
		MaxPool: 3, Timeout: max(5*time.Second, n.elector.raftTimeout()),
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
	n.voteGuard = &voteGuard{
		self: n.id, directory: n.directory, log: n.log, patientUntil: time.Now().Add(patience), origin: origin,
		met: map[string]*replicapb.Greeting{}, reported: map[refusal]time.Time{},
	}

	const cachedEntries = 512
	n.timedLog = &timedLog{LogStore: n.directory.Log}
	logs, err := raft.NewLogCache(cachedEntries, monotonicLog{n.timedLog})
	if err != nil {
		return err
	}
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = raft.ServerID(n.id), logger
	config.HeartbeatTimeout, config.ElectionTimeout = n.elector.raftTimeout(), n.elector.raftTimeout()
	config.LeaderLeaseTimeout = n.elector.raftTimeout()
	stable := selfVoteGuard{retryingStore{n.directory.Log, n.lifetime, n.log}, n}
	n.raft, err = raft.NewRaft(config, &machine{node: n}, logs, stable, n.directory.Snapshots, transport)
	if err != nil {
		return err
	}
	close(n.started)
	// The filter does the observer's work: it runs on every event, and lets none through.
	n.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if change, ok := o.Data.(raft.LeaderObservation); ok && change.LeaderID != "" {
			n.elector.concluded()
		}
		switch o.Data.(type) {
		// A leader that steps down sends a LeaderObservation before its state changes, so both events count.
		case raft.LeaderObservation, raft.RaftState:
			n.LeaderChanged.Notify()
		}
		return false
	}))
	n.background.Go(func() { transport.serve(n.lifetime) })
	n.background.Go(func() { n.watchGroup(n.lifetime) })
	n.background.Go(func() { n.watchLeader(n.lifetime, transport) })
	return nil
}

// applied returns the log index of the last command that the state has applied.
func (n *Node) applied() (index uint64, err error) {
	err = n.State.View(func(tx *state.Tx) { index = tx.Applied() })
	return index, err
}

// upgraded reports whether the cluster's version is above 1, so that no coordinator runs the first release any more.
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

// committed waits for a Raft operation to finish, and reports any failure as raftgroup.ErrNotLeader.
func committed(f raft.Future) error {
	if err := f.Error(); err != nil {
		return fmt.Errorf("%w: %w", raftgroup.ErrNotLeader, err)
	}
	return nil
}

// Apply stamps a command with the time and commits it through Raft. It returns the state machine's result, which
// state.Store.Apply describes.
func (n *Node) Apply(c *replicapb.Command) (subject string, err error) {
	_, subject, err = n.commit(c, nil)
	return subject, err
}

// commit is like Apply, but also attaches an extension to the log entry, and returns the entry's index.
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
		r.err = n.directory.LostLog(
			fmt.Errorf("a new command has index %d, which the state has passed", future.Index()))
		n.broken(r.err)
	}
	return future.Index(), r.subject, r.err
}

// Lead calls lead each time that this node has become the leader and has applied all earlier entries. The context of
// that call ends with the leadership, and two calls never overlap. Lead returns when ctx ends.
func (n *Node) Lead(ctx context.Context, lead func(ctx context.Context, term uint64)) {
	for n.LeaderChanged.Until(ctx, n.Leads) == nil && ctx.Err() == nil {
		term := n.raft.CurrentTerm()
		if !n.applyEarlierEntries(ctx) {
			continue
		}
		if err := n.voteGuard.settle(); err != nil {
			n.broken(err)
			return
		}
		n.caughtUp.Store(true)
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

// UpToDate reports whether this node's state is at most a moment behind the leader's.
func (n *Node) UpToDate() bool {
	inTouch := n.Leads() || time.Since(n.lastContact()) < 2*n.elector.suspicion()
	return inTouch && n.voteGuard.isSettled() && n.hasApplied(n.raft.LastIndex())
}

// CaughtUp reports whether this node has applied all that the group had committed when the node came up. Unlike
// UpToDate, it then stays true, however busy the group is.
func (n *Node) CaughtUp() bool {
	goal := n.committedAtStart.Load()
	if !n.caughtUp.Load() && goal > 0 && n.raft.AppliedIndex() >= goal && n.hasApplied(goal) {
		n.caughtUp.Store(true)
	}
	return n.caughtUp.Load()
}

// hasApplied reports whether the state has applied the log's commands up to the index last. Raft's own applied index
// cannot tell, because it also counts commands that Raft has only queued for the state machine.
func (n *Node) hasApplied(last uint64) bool {
	applied, err := n.applied()
	for index := last; err == nil && index > applied; index-- {
		var entry raft.Log
		err = n.directory.Log.GetLog(index, &entry)
		if err == nil && entry.Type == raft.LogCommand {
			return false
		}
	}
	return err == nil || errors.Is(err, raft.ErrLogNotFound) // earlier entries are in a snapshot that the state has
}
