package replica

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/assay/assay/coordinator/internal/datadir"
	"github.com/assay/assay/internal/engine/blob"
)

// BackUp writes a snapshot of the state to w, and returns the blobs that the snapshot refers to. Those blobs are kept
// for at least blobs.Grace.
func (n *Node) BackUp(ctx context.Context, w io.Writer) ([]blob.Hash, error) {
	s, err := n.State.Snapshot()
	if err != nil {
		return nil, err
	}
	defer s.Release()
	named, err := n.Blobs.Referenced(ctx, s.View)
	if err != nil {
		return nil, err
	}
	for hash := range named {
		n.Blobs.Local.Touch(hash)
	}
	return slices.SortedFunc(maps.Keys(named), func(a, b blob.Hash) int { return bytes.Compare(a[:], b[:]) }), s.Save(w)
}

// resume makes a restored state the start of the group's history. It does nothing for a directory that was not
// restored. The new term and index come from the clock, and so lie beyond any that the lost cluster had. That is needed
// because postings are keyed by index, and because a surviving coordinator's log must not look newer.
func (n *Node) resume(transport raft.Transport) error {
	d := n.directory
	if !datadir.Restored(d.Path) {
		return nil
	}
	applied, appliedErr := n.applied()
	last, lastErr := d.Log.LastIndex()
	if err := errors.Join(appliedErr, lastErr); err != nil {
		return err
	} else if applied == 0 {
		return fmt.Errorf("the restore into %s did not finish; empty it, and run assay restore again", d.Path)
	}
	const entriesPerSecond = 1 << 16 // more than any group commits
	now := time.Now()
	term := uint64(now.Unix())
	index := max(term*entriesPerSecond, applied+1, last+1)
	if err := n.State.BeginHistory(index, now); err != nil {
		return err
	}
	earlier, err := d.NewestSnapshot()
	if err != nil {
		return err
	}
	term = max(term, earlier.Term+1) // snapshots are ordered by their terms
	if err := n.saveSnapshot(logEnd{term, index}, transport); err != nil {
		return err
	}
	return d.FinishRestore(term, last)
}

// saveSnapshot stores the state as a Raft snapshot at this point of the log, with the configured peers as the group.
func (n *Node) saveSnapshot(at logEnd, transport raft.Transport) error {
	s, err := n.State.Snapshot()
	if err != nil {
		return err
	}
	defer s.Release()
	group := firstGroup(n.addressBook.given)
	sink, err := n.directory.Snapshots.Create(raft.SnapshotVersionMax, at.index, at.term, group, at.index, transport)
	if err != nil {
		return err
	}
	return snapshot{s}.Persist(sink)
}
