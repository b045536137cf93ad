package replica

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/assay/assay/coordinator/internal/boltfile"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
)

// restoredFile marks a directory from the end of Restore or Recover until a node has made a Raft snapshot of it.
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
func Restore(dir string, from *blobstore.Store, saved blob.Hash, blobs []blob.Hash) error {
	// What an earlier restore has left may be replaced.
	if exists(filepath.Join(dir, logFile)) || exists(filepath.Join(dir, stateFile)) && !restored(dir) {
		return usererr.Errorf("%s has a coordinator's data; restore into an empty directory", dir)
	}
	to, err := blobstore.Open(filepath.Join(dir, blobsDir))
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

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func restored(dir string) bool { return exists(filepath.Join(dir, restoredFile)) }

// Used reports whether a directory has a coordinator's data, or may have some that this process cannot see.
func Used(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, stateFile))
	return err == nil || errors.Is(err, fs.ErrPermission)
}

// Recover makes what a directory holds the start of a new history, as if it had been restored from a backup of
// itself. It takes in the commands that only the log has, and sets a damaged log aside.
func Recover(dir string) (err error) {
	path := filepath.Join(dir, logFile)
	if _, damaged := errors.AsType[*boltfile.Damage](checkLogFile(path)); damaged {
		if err := disk.Rename(path, path+".damaged"); err != nil {
			return err
		}
	}
	d, err := openDirectory(dir, hclog.NewNullLogger())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.close()) }()
	if err := d.applyAll(); err != nil {
		return err
	}
	position, err := positionOf(d.state)
	if err != nil {
		return err
	} else if position.GetClusterId() == "" {
		return usererr.Errorf("%s holds no cluster; recover another coordinator's directory, or run assay restore", dir)
	}
	return disk.WriteFile(filepath.Join(dir, restoredFile), nil, 0o644)
}

// applyAll brings the state up to the end of the log, as far as the log follows on from it.
func (d *directory) applyAll() error {
	newest, err := d.newestSnapshot()
	if err == nil && newest.Index > 0 {
		var saved io.ReadCloser
		_, saved, err = d.snapshots.Open(newest.ID)
		if err == nil {
			err = errors.Join(d.state.Restore(saved), saved.Close())
		}
	}
	position, positionErr := positionOf(d.state)
	first, firstErr := d.log.FirstIndex()
	if err := errors.Join(err, positionErr, firstErr, d.checkEpoch(position.GetEpoch())); err != nil {
		return err
	}
	reached := max(position.GetApplied(), newest.Index)
	if first > reached+1 {
		return nil
	}
	return eachEntry(d.log, reached, func(entry *raft.Log) error {
		command, err := commandOf(entry)
		if err == nil && command != nil {
			_, err = d.state.Apply(entry.Index, command)
		}
		if _, rejected := errors.AsType[*state.Rejection](err); rejected {
			return nil
		}
		return err
	})
}

// resume makes a restored state the start of the group's history. Its term and index come from the clock, and so lie
// beyond any that the lost cluster had: postings are keyed by index, and a survivor's log must not pass for newer.
func (n *Node) resume(transport raft.Transport) error {
	d := n.directory
	if !restored(d.path) {
		return nil
	}
	applied, appliedErr := n.applied()
	last, lastErr := d.log.LastIndex()
	if err := errors.Join(appliedErr, lastErr); err != nil {
		return err
	} else if applied == 0 {
		return fmt.Errorf("the restore into %s did not finish; empty it, and run assay restore again", d.path)
	}
	const entriesPerSecond = 1 << 16 // more than any group commits
	now := time.Now()
	term := uint64(now.Unix())
	index := max(term*entriesPerSecond, applied+1, last+1)
	if err := n.State.BeginHistory(index, now); err != nil {
		return err
	}
	earlier, err := d.newestSnapshot()
	if err != nil {
		return err
	}
	term = max(term, earlier.Term+1) // snapshots are ordered by their terms
	if err := n.saveSnapshot(logEnd{term, index}, transport); err != nil {
		return err
	}
	err = errors.Join(d.log.DeleteRange(0, last), d.log.SetUint64([]byte("CurrentTerm"), term),
		d.set(originKey, string(intact)), d.set(stampKey, ""))
	if err != nil {
		return err
	}
	return disk.Remove(filepath.Join(d.path, restoredFile))
}

// saveSnapshot stores the state as a snapshot at this point of the log, with the node's peers as the group.
func (n *Node) saveSnapshot(at logEnd, transport raft.Transport) error {
	s, err := n.State.Snapshot()
	if err != nil {
		return err
	}
	defer s.Release()
	group := firstGroup(n.roster.given)
	sink, err := n.directory.snapshots.Create(raft.SnapshotVersionMax, at.index, at.term, group, at.index, transport)
	if err != nil {
		return err
	}
	return snapshot{s}.Persist(sink)
}
