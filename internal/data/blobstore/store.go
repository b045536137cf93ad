// Package blobstore keeps byte strings in a directory, each under its own hash. It
// never hands out bytes that it has not just checked against that hash.
package blobstore

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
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
	dir      string
	write    func(path string, data []byte, mode fs.FileMode) error
	evicting sync.RWMutex // keeps a use from slipping in between Evict's look and its deed
}

// Open returns a store in which a blob is on the disk when Put returns.
func Open(dir string) (*Store, error) {
	return &Store{dir: dir, write: disk.WriteFile}, os.MkdirAll(dir, 0o700)
}

// OpenCache returns a faster store, for blobs that can be had again.
func OpenCache(dir string) (*Store, error) {
	return &Store{dir: dir, write: disk.WriteVolatile}, os.MkdirAll(dir, 0o700)
}

func (s *Store) path(h blob.Hash) string { return filepath.Join(s.dir, h.String()) }

// Put stores data. Storing a blob again mends a damaged copy.
func (s *Store) Put(data []byte) (blob.Hash, error) {
	h := blob.Sum(data)
	s.evicting.RLock()
	defer s.evicting.RUnlock()
	return h, s.write(s.path(h), data, 0o600)
}

// Get returns a blob. It deletes a damaged one, which is then missing.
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

// Open is Get for a blob of any size. It reads the file once to check it, and then hands it out.
func (s *Store) Open(h blob.Hash) (io.ReadCloser, error) {
	file, err := os.Open(s.path(h))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s", blob.ErrMissing, h)
	} else if err != nil {
		return nil, err
	}
	got, err := blob.SumOf(file)
	if err == nil && got != h {
		err = errors.Join(fmt.Errorf("%w: %s was damaged", blob.ErrMissing, h), s.remove(h))
	} else if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// PutFrom is Put for a blob of any size, which is on the disk when it returns.
func (s *Store) PutFrom(r io.Reader) (h blob.Hash, err error) {
	// Until it has been read, it has no name. List clears away what a crash leaves of it.
	arriving := filepath.Join(s.dir, ".arriving-"+rand.Text())
	if err := disk.WriteStream(arriving, 0o600, func(w io.Writer) (err error) {
		h, err = blob.SumOf(io.TeeReader(r, w))
		return err
	}); err != nil {
		return h, err
	}
	s.evicting.RLock()
	defer s.evicting.RUnlock()
	return h, disk.Rename(arriving, s.path(h))
}

// Size returns the length of a blob's file, or 0 without one.
func (s *Store) Size(h blob.Hash) int64 {
	if info, err := os.Stat(s.path(h)); err == nil {
		return info.Size()
	}
	return 0
}

// Used returns when a blob was last stored or touched, if the store has a file for it.
func (s *Store) Used(h blob.Hash) (when time.Time, found bool) {
	if info, err := os.Stat(s.path(h)); err == nil {
		return info.ModTime(), true
	}
	return when, false
}

// Touch reports whether the store has a file for the blob, without reading it,
// and counts that as a use.
func (s *Store) Touch(h blob.Hash) bool { return s.SetUsed(h, time.Now()) }

// SetUsed is Touch as of another time.
func (s *Store) SetUsed(h blob.Hash, when time.Time) bool {
	s.evicting.RLock()
	defer s.evicting.RUnlock()
	return os.Chtimes(s.path(h), when, when) == nil
}

func (s *Store) remove(h blob.Hash) error {
	if err := os.Remove(s.path(h)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// An Entry describes a stored blob.
type Entry struct {
	Hash blob.Hash
	Size int64
	Used time.Time // when it was last stored or touched
}

// List returns the store's blobs, the least recently used first. On its way it
// deletes what crashes have left of unfinished writes.
func (s *Store) List() ([]Entry, error) {
	files, err := os.ReadDir(s.dir)
	var entries []Entry
	for _, file := range files {
		info, statErr := file.Info()
		if statErr != nil {
			continue // removed since the directory was read
		}
		if h, parseErr := blob.ParseHash(file.Name()); parseErr == nil {
			entries = append(entries, Entry{h, info.Size(), info.ModTime()})
		} else if file.Name()[0] == '.' && time.Since(info.ModTime()) > time.Hour {
			err = errors.Join(err, os.Remove(filepath.Join(s.dir, file.Name())))
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return a.Used.Compare(b.Used) })
	return entries, err
}

// Evict deletes a listed blob, unless it has been used since.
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
		if limitBytes -= e.Size; limitBytes < 0 {
			err = errors.Join(err, s.Evict(e))
		} else {
			keptBytes += e.Size
		}
	}
	return keptBytes, err
}
