package replica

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

// These are what a node keeps in its directory, beside Raft's snapshots.
const logFile, stateFile, blobsDir = "raft.db", "state.db", "blobs"

const keptSnapshots = 2

// These keys are in the log's file, beside Raft's own.
const (
	ownerKey  = "assay/group"
	originKey = "assay/origin"
	stampKey  = "assay/stamp"
)

// A directory is the open files of a coordinator's data directory.
type directory struct {
	path      string
	state     *state.Store
	log       *raftboltdb.BoltStore
	snapshots raft.SnapshotStore
}

// openDirectory opens the files, or creates them. It refuses a file that is damaged, and names the remedy.
func openDirectory(path string, logger hclog.Logger) (_ *directory, err error) {
	d := &directory{path: path}
	d.state, err = state.Open(filepath.Join(path, stateFile))
	if _, damaged := errors.AsType[*boltfile.Damage](err); damaged {
		return nil, fmt.Errorf("%w; move that file away and start again, which rebuilds it from the log", err)
	} else if err != nil {
		return nil, err
	}
	if err := d.openLog(); err != nil {
		return nil, errors.Join(err, d.state.Close())
	}
	d.snapshots, err = raft.NewFileSnapshotStoreWithLogger(path, keptSnapshots, logger)
	if err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

func (d *directory) close() error { return errors.Join(d.log.Close(), d.state.Close()) }

func (d *directory) openLog() error {
	path := filepath.Join(d.path, logFile)
	err := checkLogFile(path)
	if _, damaged := errors.AsType[*boltfile.Damage](err); damaged {
		return d.lostLog(err)
	} else if err != nil {
		return err
	}
	d.log, err = openLogFile(path, false)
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
	err = eachEntry(log, 0, func(entry *raft.Log) error {
		_, err := commandOf(entry)
		return err
	})
	if err != nil {
		err = &boltfile.Damage{Path: path, Cause: err}
	}
	return errors.Join(err, log.Close())
}

// eachEntry visits the entries of a log that come after an index, in their order.
func eachEntry(log raft.LogStore, after uint64, visit func(*raft.Log) error) error {
	first, firstErr := log.FirstIndex()
	last, lastErr := log.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil {
		return err
	}
	for index := max(first, after+1); index <= last; index++ {
		var entry raft.Log
		err := log.GetLog(index, &entry)
		if err == nil && (entry.Index != index || entry.Term == 0) {
			err = errors.New("it has lost its index or term")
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

// commandOf returns the command in an entry, or nil for one of Raft's own entries.
func commandOf(entry *raft.Log) (*replicapb.Command, error) {
	if entry.Type != raft.LogCommand {
		return nil, nil
	}
	command := new(replicapb.Command)
	return command, proto.Unmarshal(entry.Data, command)
}

// lostLog adds the remedy to the reason why the log cannot be used.
func (d *directory) lostLog(reason error) error {
	return fmt.Errorf("%w; if a majority of the other coordinators is sound, empty %s and they will fill it; "+
		"otherwise go on from its state with: assay recover --data-dir %[2]s", reason, d.path)
}

// setting returns what is stored under a key in the log's file, or nothing.
func (d *directory) setting(key string) (string, error) {
	value, err := d.log.Get([]byte(key))
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return "", nil
	}
	return string(value), err
}

func (d *directory) set(key, value string) error { return d.log.Set([]byte(key), []byte(value)) }

// claim keeps a directory from being started as another member, where its votes would count twice.
func (d *directory) claim(id string) error {
	stored, err := d.setting(ownerKey)
	owner, _, _ := strings.Cut(stored, " of ") // the ids of its first group may follow
	if err != nil || owner == id {
		return err
	} else if owner != "" {
		return fmt.Errorf("%s belongs to coordinator %s, not %s; start it with the id that it had, or use another directory",
			d.path, owner, id)
	}
	return d.set(ownerKey, id)
}

func positionOf(s *state.Store) (position *replicapb.Position, err error) {
	err = s.View(func(tx *state.Tx) { position = tx.Position() })
	return position, err
}

// newestSnapshot returns the description of the newest snapshot, which is blank if there is none.
func (d *directory) newestSnapshot() (*raft.SnapshotMeta, error) {
	snapshots, err := d.snapshots.List()
	if len(snapshots) == 0 {
		return new(raft.SnapshotMeta), err
	}
	return snapshots[0], err
}

// checkAgreement refuses a directory whose log, snapshots and state are not of one history. Raft would give new
// commands the indexes of old ones, and the state would skip them.
func (d *directory) checkAgreement() error {
	position, positionErr := positionOf(d.state)
	snapshot, snapshotErr := d.newestSnapshot()
	owner, ownerErr := d.setting(ownerKey)
	first, firstErr := d.log.FirstIndex()
	last, lastErr := d.log.LastIndex()
	if err := errors.Join(positionErr, snapshotErr, ownerErr, firstErr, lastErr); err != nil {
		return err
	}
	path := filepath.Join(d.path, logFile)
	switch {
	case owner == "" && position.GetApplied()+snapshot.Index > 0:
		return d.lostLog(fmt.Errorf("%s is empty, although the directory has been used", path))
	case position.GetApplied() > max(last, snapshot.Index):
		return d.lostLog(fmt.Errorf("%s ends at entry %d, and %s has applied entry %d",
			path, last, stateFile, position.GetApplied()))
	case first > snapshot.Index+1:
		return d.lostLog(fmt.Errorf("%s begins at entry %d, and the snapshot of the entries before that is gone",
			path, first))
	}
	return d.checkEpoch(position.GetEpoch())
}

// checkEpoch refuses a state whose epoch began with another command than the log has at that index.
func (d *directory) checkEpoch(epoch *replicapb.Epoch) error {
	var entry raft.Log
	err := d.log.GetLog(epoch.GetIndex(), &entry)
	if errors.Is(err, raft.ErrLogNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	command, err := commandOf(&entry)
	if err == nil && command.GetTime().AsTime().UnixNano() != epoch.GetTime() {
		return fmt.Errorf("%s is of another history than the log beside it; move that file away and start again, "+
			"which rebuilds it from the log", filepath.Join(d.path, stateFile))
	}
	return err
}
