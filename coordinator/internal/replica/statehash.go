package replica

import (
	"context"
	"slices"
	"sync"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
)

// hashMark, as the extension of a log entry, has every node hash its own state once it has applied that entry. So the
// nodes' states can be compared as of one index while the cluster goes on.
const hashMark = "sum"

// keptStateHashes is how many state hashes a node keeps, and so how many ledger checks can be under way at once.
const keptStateHashes = 8

// A stateHash holds the hash of each kind of record in the state, as of one log index. It is complete once done is
// closed.
type stateHash struct {
	index  uint64
	cancel context.CancelFunc
	done   chan struct{}
	hashes map[string][]byte
	err    error
}

// A stateHashList holds a node's latest state hashes.
type stateHashList struct {
	// applying is held from before a marked log entry is applied until its state hash is in the list.
	applying sync.Mutex
	latest   []*stateHash
}

// beginStateHash takes a snapshot of the state, which must have just applied the entry at index, and hashes the
// snapshot in the background. The caller holds stateHashes.applying.
func (n *Node) beginStateHash(index uint64) {
	ctx, cancel := context.WithCancel(n.lifetime)
	s := &stateHash{index: index, cancel: cancel, done: make(chan struct{})}
	var snapshot *state.Snapshot
	snapshot, s.err = n.State.Snapshot()
	n.background.Go(func() {
		defer close(s.done)
		defer cancel()
		if s.err == nil {
			defer snapshot.Release()
			s.hashes, s.err = snapshot.Sums(ctx)
		}
	})
	n.stateHashes.latest = append(n.stateHashes.latest, s)
	if len(n.stateHashes.latest) > keptStateHashes {
		n.stateHashes.latest[0].cancel()
		n.stateHashes.latest = slices.Delete(n.stateHashes.latest, 0, 1)
	}
}

// find returns the state hash for a log index, or nil if the list has none.
func (l *stateHashList) find(index uint64) *stateHash {
	l.applying.Lock()
	defer l.applying.Unlock()
	for _, s := range l.latest {
		if s.index == index {
			return s
		}
	}
	return nil
}

// stateHashAt waits for the hashes of the state as of a log index. It returns nil if the node has passed that index
// without hashing its state.
func (n *Node) stateHashAt(ctx context.Context, index uint64) (map[string][]byte, error) {
	s := n.stateHashes.find(index)
	if s == nil {
		return nil, nil
	}
	select {
	case <-s.done:
		return s.hashes, s.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// SumUp has every coordinator hash its own state as of one log entry. It returns that entry's index and this node's
// hashes. While the cluster's upgrade is unfinished, it does nothing and returns index 0.
func (n *Node) SumUp(ctx context.Context) (index uint64, hashes map[string][]byte, err error) {
	if !n.upgraded() {
		return 0, nil, nil
	}
	tick := &replicapb.Command{Kind: &replicapb.Command_Tick{Tick: new(replicapb.Tick)}}
	index, _, err = n.commit(tick, []byte(hashMark))
	if err != nil {
		return 0, nil, err
	}
	hashes, err = n.stateHashAt(ctx, index)
	return index, hashes, err
}
