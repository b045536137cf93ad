package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/coordinator/internal/boltfile"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
)

// restoredFile marks a directory that Restore or Recover has prepared, until a coordinator has made a Raft snapshot of
// its state.
const restoredFile = "RESTORED"

// Restore fills an unused data directory from a backup. The store from holds the backup: the state, under the hash
// saved, and the blobs.
func Restore(dir string, from *blobstore.Store, saved blob.Hash, blobs []blob.Hash) error {
	// What an earlier restore has left may be replaced.
	if exists(filepath.Join(dir, logFile)) || exists(filepath.Join(dir, stateFile)) && !Restored(dir) {
		return usererr.Errorf("%s has a coordinator's data; restore into an empty directory", dir)
	}
	to, err := blobstore.Open(filepath.Join(dir, BlobsDir))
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
	// A coordinator refuses to start with the mark and without a state. So a restore that is cut off leaves nothing
	// that could be mistaken for a cluster.
	markErr := disk.WriteFile(filepath.Join(dir, restoredFile), nil, 0o644)
	if err := errors.Join(markErr, os.RemoveAll(filepath.Join(dir, stateFile))); err != nil {
		return err
	}
	const parallelBlobs = 16 // each copy mostly waits for its sync
	var copies errgroup.Group
	copies.SetLimit(parallelBlobs)
	for _, hash := range blobs {
		copies.Go(func() error { return read(hash, func(r io.Reader) error { _, err := to.PutFrom(r); return err }) })
	}
	if err := copies.Wait(); err != nil {
		return err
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

// Restored reports whether Restore or Recover has prepared a directory, and no coordinator has started on it since.
func Restored(dir string) bool { return exists(filepath.Join(dir, restoredFile)) }

// Used reports whether a directory has a coordinator's data, or may have some that this process cannot see.
func Used(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, stateFile))
	return err == nil || errors.Is(err, fs.ErrPermission)
}

// Recover makes the state in a data directory the start of a new history, as if the directory had been restored from a
// backup of itself. It applies the commands that only the log has, and sets a damaged log aside.
func Recover(dir string) (err error) {
	path := filepath.Join(dir, logFile)
	if _, damaged := errors.AsType[*boltfile.Damage](checkLogFile(path)); damaged {
		if err := disk.Rename(path, path+".damaged"); err != nil {
			return err
		}
	}
	d, err := Open(dir, hclog.NewNullLogger())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	if err := d.applyAll(); err != nil {
		return err
	}
	position, err := d.State.Position()
	if err != nil {
		return err
	} else if position.GetClusterId() == "" {
		return usererr.Errorf("%s holds no cluster; recover another coordinator's directory, or run assay restore", dir)
	}
	return disk.WriteFile(filepath.Join(dir, restoredFile), nil, 0o644)
}

// applyAll applies the newest snapshot to the state, and then the log's entries, unless a gap lies before them.
func (d *Dir) applyAll() error {
	newest, err := d.NewestSnapshot()
	if err == nil && newest.Index > 0 {
		var saved io.ReadCloser
		_, saved, err = d.Snapshots.Open(newest.ID)
		if err == nil {
			err = errors.Join(d.State.Restore(saved), saved.Close())
		}
	}
	position, positionErr := d.State.Position()
	first, firstErr := d.Log.FirstIndex()
	if err := errors.Join(err, positionErr, firstErr, d.checkEpoch(position.GetEpoch())); err != nil {
		return err
	}
	reached := max(position.GetApplied(), newest.Index)
	if first > reached+1 {
		return nil
	}
	return EachEntry(d.Log, reached, func(entry *raft.Log) error {
		command, err := CommandOf(entry)
		if err == nil && command != nil {
			_, err = d.State.Apply(entry.Index, command)
		}
		if _, rejected := errors.AsType[*state.Rejection](err); rejected {
			return nil
		}
		return err
	})
}

// FinishRestore turns a restored directory into an ordinary one, once its state is in a Raft snapshot. It deletes the
// old log, which ends at lastIndex, and stores the term in which the new history begins.
func (d *Dir) FinishRestore(term, lastIndex uint64) error {
	err := errors.Join(d.Log.DeleteRange(0, lastIndex), d.Log.SetUint64([]byte("CurrentTerm"), term),
		d.MarkIntact(), d.set(stampKey, ""))
	if err != nil {
		return err
	}
	return disk.Remove(filepath.Join(d.Path, restoredFile))
}
