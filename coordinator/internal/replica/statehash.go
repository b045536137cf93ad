package replica

import (
	"context"
	"slices"
	"sync"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
)

// sumMark, as the extension of a log entry, has every node sum up its own state once it has applied that entry. So
// they can be compared as of one index while the cluster goes on.
const sumMark = "sum"

// keptSums is how many checks can be under way at once.
const keptSums = 8

// A sum is the hashes of the state at one index, which may still be in the making.
type sum struct {
	index  uint64
	cancel context.CancelFunc
	done   chan struct{}
	hashes map[string][]byte
	err    error
}

// A sumList holds a node's latest sums.
type sumList struct {
	// applying is held from before a marked entry is applied until its sum is in the list.
	applying sync.Mutex
	latest   []*sum
}

// beginSum captures the state, which must have just applied the entry at index, and hashes it in the background.
// It is called with the lock of the sums held.
func (n *Node) beginSum(index uint64) {
	ctx, cancel := context.WithCancel(n.lifetime)
	s := &sum{index: index, cancel: cancel, done: make(chan struct{})}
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
	n.sums.latest = append(n.sums.latest, s)
	if len(n.sums.latest) > keptSums {
		n.sums.latest[0].cancel()
		n.sums.latest = slices.Delete(n.sums.latest, 0, 1)
	}
}

func (l *sumList) find(index uint64) *sum {
	l.applying.Lock()
	defer l.applying.Unlock()
	for _, s := range l.latest {
		if s.index == index {
			return s
		}
	}
	return nil
}

// sumAt waits for the hashes of the state at an index. They are nil if the node has passed that index without them.
func (n *Node) sumAt(ctx context.Context, index uint64) (map[string][]byte, error) {
	s := n.sums.find(index)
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

// SumUp has every coordinator sum up its own state as of one log entry. It returns that entry's index and this node's
// hashes. While the cluster's upgrade is unfinished it does nothing, and returns index 0.
func (n *Node) SumUp(ctx context.Context) (index uint64, hashes map[string][]byte, err error) {
	if !n.upgraded() {
		return 0, nil, nil
	}
	tick := &replicapb.Command{Kind: &replicapb.Command_Tick{Tick: new(replicapb.Tick)}}
	index, _, err = n.commit(tick, []byte(sumMark))
	if err != nil {
		return 0, nil, err
	}
	hashes, err = n.sumAt(ctx, index)
	return index, hashes, err
}
