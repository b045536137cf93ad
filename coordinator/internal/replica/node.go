// Package replica is one coordinator's share of the replicated whole: its Raft node
// and its copies of the blobs. It is the only package that knows hashicorp/raft.
// Tensors must never enter the log; a blob is durable on a majority before any entry
// names it.
package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	bolt "go.etcd.io/bbolt"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/s3"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/pause"
)

// A leader is missed after one to three times this long, and an election that
// splits the vote takes as long again. That fits a failover into 3 seconds.
const electionTimeout = 400 * time.Millisecond

const maxEntryBytes = 512 << 10

// What a node keeps in its directory, beside Raft's snapshots.
const logFile, stateFile, blobsDir = "raft.db", "state.db", "blobs"

// ErrNotLeader means that this coordinator does not lead, or has ceased to. A command
// that meets it may or may not have been applied.
var ErrNotLeader = errors.New("the leader has changed")

// Config describes a node.
type Config struct {
	ID  string
	Dir string
	// Peers is addresses by id, this node's among them. With an empty directory they are the group, unless
	// the node is joining one. Later they only override the addresses in the log.
	Peers   map[string]string
	Joining bool
	// Bucket, unless nil, holds the blobs, and CacheBytes bounds the local copies.
	Bucket     *s3.Bucket
	CacheBytes int64
	Port       *Port
	// Broken is told, perhaps often, why the node must be closed.
	Broken func(error)
	Log    *slog.Logger
}

// A Node is one member of the Raft group.
type Node struct {
	State *state.Store
	Blobs *Blobs
	// LeaderChanged is notified when Leader may give another answer.
	LeaderChanged pause.Signal

	id       string
	raft     *raft.Raft
	roster   *roster
	changing sync.Mutex // held for a whole change of the group
	log      *slog.Logger
	closers  []func() error
}

// Open starts a node. With an empty directory it forms the group with the other
// members, whichever starts first.
func Open(c Config) (_ *Node, err error) {
	n := &Node{id: c.ID, log: c.Log, roster: &roster{given: c.Peers, tls: c.Port.clientTLS, conns: map[string]*grpc.ClientConn{}}}
	n.closers = append(n.closers, n.roster.close)
	defer func() {
		if err != nil {
			err = errors.Join(err, n.Close())
		}
	}()
	if n.State, err = state.Open(filepath.Join(c.Dir, stateFile)); err != nil {
		return nil, err
	}
	n.closers = append(n.closers, n.State.Close)
	if n.Blobs, err = openBlobs(n, c); err != nil {
		return nil, err
	}
	n.closers = append(n.closers, n.Blobs.close)
	return n, n.startRaft(c)
}

func (n *Node) startRaft(c Config) error {
	logger := raftLogger(c.Log)
	store, err := raftboltdb.New(raftboltdb.Options{
		Path:        filepath.Join(c.Dir, logFile),
		BoltOptions: &bolt.Options{Timeout: time.Second, NoFreelistSync: true},
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, store.Close)
	const cachedEntries, keptSnapshots = 512, 2
	logs, logsErr := raft.NewLogCache(cachedEntries, gapless{store})
	snapshots, snapshotsErr := raft.NewFileSnapshotStoreWithLogger(c.Dir, keptSnapshots, logger)
	if err := errors.Join(logsErr, snapshotsErr, n.checkOwner(store, c.Dir)); err != nil {
		return err
	}
	transport := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: c.Port.raftSide(), ServerAddressProvider: n.roster, Logger: logger, MaxPool: 3, Timeout: 5 * time.Second,
	})
	n.closers = append(n.closers, transport.Close)

	config := raft.DefaultConfig()
	config.LocalID, config.Logger = raft.ServerID(c.ID), logger
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = electionTimeout, electionTimeout, electionTimeout
	if !c.Joining || restored(c.Dir) {
		group := firstGroup(c.Peers)
		if err := n.resume(c.Dir, group, store, snapshots, transport); err != nil {
			return err
		}
		if err := raft.BootstrapCluster(config, logs, store, snapshots, transport, group); err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
			return err
		}
	}
	lifetime, end := context.WithCancel(context.Background())
	n.closers = append(n.closers, func() error { end(); return nil }) // if Raft does not start
	if n.raft, err = raft.NewRaft(config, &machine{node: n, broken: c.Broken}, logs, patient{store, lifetime, c.Log}, snapshots, transport); err != nil {
		return err
	}
	n.closers = append(n.closers, func() error { end(); return n.raft.Shutdown().Error() })
	// The filter is the observer: it runs on every event, and lets none through.
	n.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		switch o.Data.(type) {
		case raft.LeaderObservation, raft.RaftState: // a leader that steps down sends the first before its state changes
			n.LeaderChanged.Notify()
		}
		return false
	}))
	return nil
}

// checkOwner keeps a directory from being started as another member, where its votes would count twice.
func (n *Node) checkOwner(store *raftboltdb.BoltStore, dir string) error {
	key := []byte("assay/group")
	stored, err := store.Get(key)
	owner, _, _ := strings.Cut(string(stored), " of ") // the ids of its first group may follow
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return store.Set(key, []byte(n.id))
	} else if err == nil && owner != n.id {
		return fmt.Errorf("%s belongs to coordinator %s, not %s; start it with the id that it had, or use another directory", dir, owner, n.id)
	}
	return err
}

// Close stops the node.
func (n *Node) Close() (err error) {
	for _, closeOne := range slices.Backward(n.closers) {
		err = errors.Join(err, closeOne())
	}
	return err
}

// VerifyLeader confirms with a majority that what was just read was current.
func (n *Node) VerifyLeader() error { return committed(n.raft.VerifyLeader()) }

// committed waits for a majority's answer.
func committed(f raft.Future) error {
	if err := f.Error(); err != nil {
		return fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	return nil
}

// Apply stamps a command with the time, commits it, and returns what the state
// machine made of it.
func (n *Node) Apply(c *replicapb.Command) (subject string, err error) {
	c.Time = timestamppb.Now()
	entry, err := proto.Marshal(c)
	if err != nil {
		return "", err
	} else if len(entry) > maxEntryBytes {
		return "", fmt.Errorf("a command of %d bytes is too large for the log", len(entry))
	}
	future := n.raft.Apply(entry, 0)
	if err := committed(future); err != nil {
		return "", err
	}
	r := future.Response().(result)
	return r.subject, r.err
}

// Lead calls lead each time that this node becomes the leader and has applied all
// earlier entries, with a context that ends with that leadership. Two calls never
// overlap. It returns when ctx ends.
func (n *Node) Lead(ctx context.Context, lead func(ctx context.Context, term uint64)) {
	leading := func() bool { return n.raft.State() == raft.Leader }
	for n.LeaderChanged.Until(ctx, leading) == nil && ctx.Err() == nil {
		term := n.raft.CurrentTerm()
		if n.raft.Barrier(0).Error() != nil {
			continue
		}
		termCtx, end := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() {
			defer end()
			_ = n.LeaderChanged.Until(termCtx, func() bool { return !leading() || n.raft.CurrentTerm() != term })
		})
		lead(termCtx, term)
		end()
		watcher.Wait()
	}
}

// current reports whether this node's state is the group's, give or take a moment.
func (n *Node) current() bool {
	inTouch := n.raft.State() == raft.Leader || time.Since(n.raft.LastContact()) < electionTimeout
	return inTouch && n.raft.AppliedIndex() == n.raft.LastIndex()
}
