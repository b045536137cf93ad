// Package blobstore keeps blobs in a directory, each in a file that is named by its hash. The store checks a blob
// against its hash every time that it returns the blob.
package blobstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/sys/disk"
)

// A Store is a directory of blobs. It is safe for concurrent use.
type Store struct {
	dir   string
	write func(path string, data []byte, mode fs.FileMode) error
	// evicting stops a blob from being stored or touched between Evict's check of its time and its deletion.
	evicting sync.RWMutex
}

// Open returns a durable store in dir, in which a blob has been synced to the disk when Put returns.
func Open(dir string) (*Store, error) {
	return &Store{dir: dir, write: disk.WriteFile}, os.MkdirAll(dir, 0o700)
}

// OpenCache returns a store that does not sync its writes. It is faster, and suits blobs that can be fetched again.
func OpenCache(dir string) (*Store, error) {
	return &Store{dir: dir, write: disk.WriteVolatile}, os.MkdirAll(dir, 0o700)
}

func (s *Store) path(h blob.Hash) string { return filepath.Join(s.dir, h.String()) }

// Put stores data and returns its hash. Storing a blob again repairs a damaged copy.
func (s *Store) Put(data []byte) (blob.Hash, error) {
	h := blob.Sum(data)
	s.evicting.RLock()
	defer s.evicting.RUnlock()
	return h, s.write(s.path(h), data, 0o600)
}

// Get returns the blob with the given hash. If the stored copy is damaged, Get deletes it and reports blob.ErrMissing.
func (s *Store) Get(h blob.Hash) ([]byte, error) {
	data, err := os.ReadFile(s.path(h))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: %s", blob.ErrMissing, h)
	case err != nil:
		return nil, err
	case blob.Sum(data) != h:
		return nil, errors.Join(fmt.Errorf("%w: %s was damaged", blob.ErrMissing, h), s.remove(h))
	}
	return data, nil
}

// Size returns the size in bytes of a blob's file, or 0 if the store has no such file.
func (s *Store) Size(h blob.Hash) int64 {
	if info, err := os.Stat(s.path(h)); err == nil {
		return info.Size()
	}
	return 0
}

// Used returns the time at which a blob was last stored or touched. found is false if the store has no file for the
// blob.
func (s *Store) Used(h blob.Hash) (when time.Time, found bool) {
	if info, err := os.Stat(s.path(h)); err == nil {
		return info.ModTime(), true
	}
	return when, false
}

// Touch marks a blob as used now, and reports whether the store has a file for it. Touch does not read the file.
func (s *Store) Touch(h blob.Hash) bool { return s.SetUsed(h, time.Now()) }

// SetUsed is like Touch, but records the given time as the blob's last use.
func (s *Store) SetUsed(h blob.Hash, when time.Time) bool {
	s.evicting.RLock()
	defer s.evicting.RUnlock()
	return os.Chtimes(s.path(h), when, when) == nil
}

func (s *Store) remove(h blob.Hash) error {
	if err := disk.Unlink(s.path(h)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// An Entry describes a stored blob.
type Entry struct {
	Hash blob.Hash
	Size int64
	Used time.Time // when the blob was last stored or touched
}

// List returns the store's blobs, least recently used first. It also deletes temporary files over an hour old, which
// crashes have left behind.
func (s *Store) List() ([]Entry, error) {
	files, err := os.ReadDir(s.dir)
	var entries []Entry
	for _, file := range files {
		info, statErr := file.Info()
		if statErr != nil {
			continue // The file was removed after the directory was read.
		}
		if h, parseErr := blob.ParseHash(file.Name()); parseErr == nil {
			entries = append(entries, Entry{Hash: h, Size: info.Size(), Used: info.ModTime()})
		} else if file.Name()[0] == '.' && time.Since(info.ModTime()) > time.Hour {
			err = errors.Join(err, os.Remove(filepath.Join(s.dir, file.Name())))
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return a.Used.Compare(b.Used) })
	return entries, err
}

// Evict deletes a blob that List returned, unless the blob has been used since it was listed.
func (s *Store) Evict(e Entry) error {
	s.evicting.Lock()
	defer s.evicting.Unlock()
	if info, err := os.Stat(s.path(e.Hash)); err == nil && info.ModTime().Equal(e.Used) {
		return s.remove(e.Hash)
	}
	return nil
}

// Trim deletes the least recently used blobs until the rest fit in limitBytes.
func (s *Store) Trim(limitBytes int64) (keptBytes int64, err error) {
	entries, err := s.List()
	for _, e := range slices.Backward(entries) {
		limitBytes -= e.Size
		if limitBytes < 0 {
			err = errors.Join(err, s.Evict(e))
		} else {
			keptBytes += e.Size
		}
	}
	return keptBytes, err
}
