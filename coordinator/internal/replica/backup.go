package replica

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/disk"
	"github.com/assay/assay/internal/usage"
)

// restoredFile marks a directory from the end of Restore until a node has made a Raft snapshot of it.
const restoredFile = "RESTORED"

// BackUp writes the state, and returns the blobs that it names. They are kept for Grace at least.
func (n *Node) BackUp(ctx context.Context, w io.Writer) ([]blob.Hash, error) {
	s, err := n.State.Snapshot()
	if err != nil {
		return nil, err
	}
	defer s.Release()
	named, err := n.Blobs.named(ctx, s.View)
	if err != nil {
		return nil, err
	}
	for hash := range named {
		n.Blobs.Local.Touch(hash)
	}
	return slices.SortedFunc(maps.Keys(named), func(a, b blob.Hash) int { return bytes.Compare(a[:], b[:]) }), s.Save(w)
}

// Restore fills a directory that no node has used with a state that BackUp wrote, and its blobs.
func Restore(dir string, from *blob.Store, saved blob.Hash, blobs []blob.Hash) error {
	if _, err := os.Stat(filepath.Join(dir, logFile)); err == nil {
		return usage.Errorf("%s has a coordinator's data; restore into an empty directory", dir)
	}
	to, err := blob.Open(filepath.Join(dir, blobsDir))
	if err != nil {
		return err
	}
	read := func(hash blob.Hash, use func(io.Reader) error) error {
		r, err := from.Open(hash)
		if err != nil {
			return fmt.Errorf("the backup is not whole: %w", err)
		}
		return errors.Join(use(r), r.Close())
	}
	// With the mark and without a state, a node refuses to start. So one that is cut off leaves nothing that passes for a cluster.
	if err := errors.Join(disk.WriteFile(filepath.Join(dir, restoredFile), nil, 0o644), os.RemoveAll(filepath.Join(dir, stateFile))); err != nil {
		return err
	}
	for _, hash := range blobs {
		if err := read(hash, func(r io.Reader) error { _, err := to.PutFrom(r); return err }); err != nil {
			return err
		}
	}
	store, err := state.Open(filepath.Join(dir, stateFile))
	if err != nil {
		return err
	}
	return errors.Join(read(saved, store.Restore), store.Close())
}

func restored(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, restoredFile))
	return err == nil
}

// resume makes a restored state the start of the group's history. Its term and index come from the clock, and so lie
// beyond any that the lost cluster had: postings are keyed by index, and a survivor's log must not pass for newer.
func (n *Node) resume(dir string, group raft.Configuration, stable raft.StableStore, snapshots raft.SnapshotStore, transport raft.Transport) error {
	if !restored(dir) {
		return nil
	}
	var applied uint64
	if err := n.State.View(func(tx *state.Tx) { applied = tx.Applied() }); err != nil {
		return err
	} else if applied == 0 {
		return fmt.Errorf("the restore into %s did not finish; empty it, and run assay restore again", dir)
	}
	const entriesPerSecond = 1 << 16 // more than any group commits
	now := time.Now()
	term := uint64(now.Unix())
	index := max(term*entriesPerSecond, applied+1)
	if _, err := n.State.Apply(index, &replicapb.Command{Time: timestamppb.New(now), Kind: &replicapb.Command_Restored{Restored: new(replicapb.Restored)}}); err != nil {
		return err
	}
	s, err := n.State.Snapshot()
	if err != nil {
		return err
	}
	defer s.Release()
	sink, err := snapshots.Create(raft.SnapshotVersionMax, index, term, group, index, transport)
	if err != nil {
		return err
	} else if err := errors.Join(snapshot{s}.Persist(sink), stable.SetUint64([]byte("CurrentTerm"), term)); err != nil {
		return err
	}
	return disk.Remove(filepath.Join(dir, restoredFile))
}
