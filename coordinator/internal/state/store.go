// Package state is the state machine that Raft replicates: accounts, peers, jobs,
// datasets, sealed segments, verdicts and the ledger, in one bbolt file.
//
// The state machine is pure. It must never read a clock or a random source, range over a map where order matters, or
// hold a tensor. Each command changes the records, the ledger and the applied index in one transaction, or changes only
// the index.
package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/assay/assay/coordinator/internal/boltfile"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/ledger"
)

// A Store is the state on disk. It is safe for concurrent use.
type Store struct {
	path    string
	scratch bool
	mu      sync.RWMutex // held for writing only while the file is swapped
	db      *bolt.DB
	// tracker is nil until Track is called.
	tracker atomic.Pointer[Tracker]
}

// Open opens the state file at path, or creates it. It returns a *boltfile.Damage if the file is damaged.
func Open(path string) (*Store, error) {
	if err := boltfile.Check(path, checkRecord); err != nil {
		return nil, err
	}
	s := &Store{path: path}
	return s, s.open()
}

// OpenScratch creates a state file that is never synced to the disk, and so is only fit for a simulation.
func OpenScratch(path string) (*Store, error) {
	s := &Store{path: path, scratch: true}
	return s, s.open()
}

func (s *Store) open() (err error) {
	options := &bolt.Options{Timeout: time.Second, NoFreelistSync: true, NoSync: s.scratch, NoGrowSync: s.scratch}
	if runtime.GOOS != "windows" { // on Windows the file would be as large as its mapping
		// A snapshot's open reader would block a writer that has to grow the mapping.
		options.InitialMmapSize = 1 << 30
	}
	s.db, err = bolt.Open(s.path, 0o600, options)
	if err != nil {
		return fmt.Errorf("open %s: %w", s.path, err)
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		for _, name := range buckets {
			if _, err := tx.CreateBucketIfNotExists([]byte(name)); err != nil {
				return err
			}
		}
		_, err := ledger.Open(tx)
		return err
	})
}

// Close closes the file.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.db.Close()
}

// View calls read on a consistent view of the state.
func (s *Store) View(read func(tx *Tx)) error { return s.transact((*bolt.DB).View, read) }

func (s *Store) transact(begin func(*bolt.DB, func(*bolt.Tx) error) error, body func(tx *Tx)) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return begin(s.db, func(raw *bolt.Tx) error { return visit(raw, body) })
}

func visit(raw *bolt.Tx, body func(tx *Tx)) error {
	book, err := ledger.Open(raw)
	if err != nil {
		return err
	}
	tx := &Tx{raw: raw, Book: book}
	body(tx)
	return tx.err
}

// Apply applies the log entry at index, and returns its subject: the id of a new job or
// secret, or the piconero that were moved. An entry that was applied before is skipped: Raft replays
// its log after a restart, and the ledger must not pay twice.
//
// A *Rejection is the command's own outcome, and is the same on every coordinator. After any other error, this
// coordinator must not go on.
func (s *Store) Apply(index uint64, c *replicapb.Command) (subject string, err error) {
	err = s.advance(index, func(tx *Tx) {
		subject = tx.apply(c)
		tx.noteTerm(c)
	})
	if _, rejected := errors.AsType[*Rejection](err); rejected {
		if failure := s.advance(index, func(*Tx) {}); failure != nil {
			return "", failure
		}
	}
	return subject, err
}

// advance makes a change and records its index in one transaction, unless the state has passed that index.
func (s *Store) advance(index uint64, change func(tx *Tx)) error {
	var written map[string][]Record
	err := s.transact((*bolt.DB).Update, func(tx *Tx) {
		tx.index = index
		if index > tx.Applied() {
			change(tx)
			tx.putRaw(metaBucket, appliedKey, binary.BigEndian.AppendUint64(nil, index))
			written = tx.writtenByAccount()
		}
	})
	if err == nil {
		s.tracker.Load().note(written)
	}
	return err
}

// A Snapshot is the state at one moment. The caller must call Release when it is done.
type Snapshot struct{ tx *bolt.Tx }

// Snapshot captures the present state. Later commands do not show in the snapshot.
func (s *Store) Snapshot() (*Snapshot, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	tx, err := s.db.Begin(false)
	return &Snapshot{tx}, err
}

// Save writes the applied index, then the database file.
func (s *Snapshot) Save(w io.Writer) error {
	if err := binary.Write(w, binary.BigEndian, (&Tx{raw: s.tx}).Applied()); err != nil {
		return err
	}
	_, err := s.tx.WriteTo(w)
	return err
}

// View calls read on the state as it was when the snapshot was taken.
func (s *Snapshot) View(read func(tx *Tx)) error { return visit(s.tx, read) }

// Release ends the snapshot.
func (s *Snapshot) Release() { _ = s.tx.Rollback() } // fails only if it has ended already

// Restore replaces the state by a saved snapshot, unless the state is already at least as new as the snapshot.
func (s *Store) Restore(r io.Reader) error {
	var incoming, applied uint64
	err := errors.Join(binary.Read(r, binary.BigEndian, &incoming), s.View(func(tx *Tx) { applied = tx.Applied() }))
	if err != nil || incoming <= applied {
		return err
	}
	file, err := os.OpenFile(s.path+".incoming", os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, r)
	err = errors.Join(err, file.Sync(), file.Close())
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.db.Close(), os.Rename(file.Name(), s.path), s.open())
}

// Dir returns the directory that holds the state file.
func (s *Store) Dir() string { return filepath.Dir(s.path) }
