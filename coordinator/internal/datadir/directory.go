// Package datadir manages a coordinator's data directory: the Raft log, its snapshots, and the state. It checks that
// these files are sound and belong together, tells whether the directory is new or a copy, and fills it from a backup.
package datadir

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/boltfile"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
)

// BlobsDir is the folder of a data directory that holds the blobs.
const BlobsDir = "blobs"

// These are the files of a data directory that hold the Raft log and the state.
const logFile, stateFile = "raft.db", "state.db"

// keptSnapshots is how many Raft snapshots a data directory keeps.
const keptSnapshots = 2

// These keys are stored in the Raft log's file, beside Raft's own keys. They hold the id of the directory's
// coordinator, the directory's Origin, and the change time of stampFile.
const (
	ownerKey  = "assay/group"
	originKey = "assay/origin"
	stampKey  = "assay/stamp"
)

// A Dir holds the open files of a coordinator's data directory.
type Dir struct {
	Path      string
	State     *state.Store
	Log       *raftboltdb.BoltStore
	Snapshots raft.SnapshotStore
}

// Open opens the files of a data directory, or creates them. For a damaged file, it returns an error that names the
// remedy.
func Open(path string, logger hclog.Logger) (_ *Dir, err error) {
	d := &Dir{Path: path}
	d.State, err = state.Open(filepath.Join(path, stateFile))
	if _, damaged := errors.AsType[*boltfile.Damage](err); damaged {
		return nil, fmt.Errorf("%w; move that file away and start again, which rebuilds it from the log", err)
	} else if err != nil {
		return nil, err
	}
	if err := d.openLog(); err != nil {
		return nil, errors.Join(err, d.State.Close())
	}
	d.Snapshots, err = raft.NewFileSnapshotStoreWithLogger(path, keptSnapshots, logger)
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Close closes the log and the state.
func (d *Dir) Close() error { return errors.Join(d.Log.Close(), d.State.Close()) }

// openLog checks the Raft log's file for damage, and opens it.
func (d *Dir) openLog() error {
	path := filepath.Join(d.Path, logFile)
	err := checkLogFile(path)
	if _, damaged := errors.AsType[*boltfile.Damage](err); damaged {
		return d.LostLog(err)
	} else if err != nil {
		return err
	}
	d.Log, err = openLogFile(path, false)
	return err
}

func openLogFile(path string, readOnly bool) (*raftboltdb.BoltStore, error) {
	options := &bolt.Options{Timeout: time.Second, NoFreelistSync: true, ReadOnly: readOnly}
	return raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: options})
}

// checkLogFile returns a *boltfile.Damage unless every page and every entry of the log can be read.
func checkLogFile(path string) error {
	hasEntries := false
	err := boltfile.Check(path, func(bucket string, _ []byte) error {
		hasEntries = hasEntries || bucket == "logs"
		return nil
	})
	if err != nil || !hasEntries {
		return err
	}
	log, err := openLogFile(path, true)
	if err != nil {
		return err
	}
	err = EachEntry(log, 0, func(entry *raft.Log) error {
		_, err := CommandOf(entry)
		return err
	})
	if err != nil {
		err = &boltfile.Damage{Path: path, Cause: err}
	}
	return errors.Join(err, log.Close())
}

// EachEntry calls visit, in order, for each entry of a Raft log whose index is above after.
func EachEntry(log raft.LogStore, after uint64, visit func(*raft.Log) error) error {
	first, firstErr := log.FirstIndex()
	last, lastErr := log.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil {
		return err
	}
	for index := max(first, after+1); index <= last; index++ {
		var entry raft.Log
		err := log.GetLog(index, &entry)
		if err == nil && (entry.Index != index || entry.Term == 0) {
			err = fmt.Errorf("the entry is damaged: it has index %d and term %d", entry.Index, entry.Term)
		}
		if err == nil {
			err = visit(&entry)
		}
		if err != nil {
			return fmt.Errorf("log entry %d: %w", index, err)
		}
	}
	return nil
}

// CommandOf returns the command in a log entry, or nil if the entry is one of Raft's own.
func CommandOf(entry *raft.Log) (*replicapb.Command, error) {
	if entry.Type != raft.LogCommand {
		return nil, nil
	}
	command := new(replicapb.Command)
	return command, proto.Unmarshal(entry.Data, command)
}

// LostLog takes the reason why the Raft log cannot be used, and returns an error that also names the remedy.
func (d *Dir) LostLog(reason error) error {
	return fmt.Errorf("%w; if a majority of the other coordinators is sound, empty %s and they will fill it; "+
		"otherwise go on from its state with: assay recover --data-dir %[2]s", reason, d.Path)
}

// setting returns the value that is stored under a key in the Raft log's file, or "" if there is none.
func (d *Dir) setting(key string) (string, error) {
	value, err := d.Log.Get([]byte(key))
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return "", nil
	}
	return string(value), err
}

// set stores a value under a key in the Raft log's file.
func (d *Dir) set(key, value string) error { return d.Log.Set([]byte(key), []byte(value)) }

// Claim records that the directory belongs to the coordinator with this id. It fails if the directory belongs to
// another coordinator, whose votes would then count twice.
func (d *Dir) Claim(id string) error {
	stored, err := d.setting(ownerKey)
	owner, _, _ := strings.Cut(stored, " of ") // the ids of the first Raft group may follow the owner's id
	if err != nil || owner == id {
		return err
	} else if owner != "" {
		return fmt.Errorf("%s belongs to coordinator %s, not %s; "+
			"start it with the id that it had, or use another directory", d.Path, owner, id)
	}
	return d.set(ownerKey, id)
}

// NewestSnapshot returns the metadata of the newest Raft snapshot, or zero metadata if there is no snapshot.
func (d *Dir) NewestSnapshot() (*raft.SnapshotMeta, error) {
	snapshots, err := d.Snapshots.List()
	if len(snapshots) == 0 {
		return new(raft.SnapshotMeta), err
	}
	return snapshots[0], err
}

// CheckAgreement returns an error if the directory's log, snapshots and state are not of one history. Raft would then
// give new commands the indexes of old commands, and the state would skip them.
func (d *Dir) CheckAgreement() error {
	position, positionErr := d.State.Position()
	snapshot, snapshotErr := d.NewestSnapshot()
	owner, ownerErr := d.setting(ownerKey)
	first, firstErr := d.Log.FirstIndex()
	last, lastErr := d.Log.LastIndex()
	if err := errors.Join(positionErr, snapshotErr, ownerErr, firstErr, lastErr); err != nil {
		return err
	}
	path := filepath.Join(d.Path, logFile)
	switch {
	case owner == "" && position.GetApplied()+snapshot.Index > 0:
		return d.LostLog(fmt.Errorf("%s is empty, although the directory has been used", path))
	case position.GetApplied() > max(last, snapshot.Index):
		return d.LostLog(fmt.Errorf("%s ends at entry %d, and %s has applied entry %d",
			path, last, stateFile, position.GetApplied()))
	case first > snapshot.Index+1:
		return d.LostLog(fmt.Errorf("%s begins at entry %d, and the snapshot of the entries before that is gone",
			path, first))
	}
	return d.checkEpoch(position.GetEpoch())
}

// checkEpoch returns an error if the state's epoch began with a different command than the log has at that index.
func (d *Dir) checkEpoch(epoch *replicapb.Epoch) error {
	var entry raft.Log
	err := d.Log.GetLog(epoch.GetIndex(), &entry)
	if errors.Is(err, raft.ErrLogNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	command, err := CommandOf(&entry)
	if err == nil && command.GetTime().AsTime().UnixNano() != epoch.GetTime() {
		return fmt.Errorf("%s is of another history than the log beside it; move that file away and start again, "+
			"which rebuilds it from the log", filepath.Join(d.Path, stateFile))
	}
	return err
}
