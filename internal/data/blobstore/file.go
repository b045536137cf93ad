package blobstore

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/sys/disk"
)

// A File is an open blob, which has been checked against its hash. The caller must close it.
type File struct {
	*io.SectionReader
	file *os.File
}

// Close closes the blob's file.
func (f *File) Close() error { return f.file.Close() }

// Open is like Get, but returns a reader, so the blob need not fit in memory. Open first reads the whole file once to
// check its hash.
func (s *Store) Open(h blob.Hash) (*File, error) {
	file, err := disk.OpenShared(s.path(h))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s", blob.ErrMissing, h)
	} else if err != nil {
		return nil, err
	}
	hasher := blob.NewHasher()
	size, err := io.Copy(hasher, file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	} else if hasher.Hash() != h {
		return nil, errors.Join(fmt.Errorf("%w: %s was damaged", blob.ErrMissing, h), file.Close(), s.remove(h))
	}
	return &File{SectionReader: io.NewSectionReader(file, 0, size), file: file}, nil
}

// Check returns nil if the store has a sound copy of a blob. Like Get, it deletes a damaged copy.
func (s *Store) Check(h blob.Hash) error {
	file, err := s.Open(h)
	if err != nil {
		return err
	}
	return file.Close()
}

// PutFrom is like Put, but streams the blob from r. The blob is synced to the disk when PutFrom returns, even in a
// cache.
func (s *Store) PutFrom(r io.Reader) (blob.Hash, error) {
	return s.PutWith(func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	})
}

// PutWith is like PutFrom, but the blob is whatever the write function writes. If that function fails, nothing is
// stored.
func (s *Store) PutWith(write func(io.Writer) error) (blob.Hash, error) { return s.put(nil, write) }

// ErrWrongHash means that the bytes which arrived for a blob are not that blob.
var ErrWrongHash = errors.New("the blob arrived damaged")

// PutAs is like PutWith, but stores nothing and returns ErrWrongHash unless the blob has the given hash.
func (s *Store) PutAs(h blob.Hash, write func(io.Writer) error) error {
	_, err := s.put(&h, write)
	return err
}

// put stores what write writes. want, unless nil, is the hash that it must have.
func (s *Store) put(want *blob.Hash, write func(io.Writer) error) (blob.Hash, error) {
	// The hash is unknown until the end, so the blob starts under a temporary name. If a crash leaves that file
	// behind, List deletes it.
	arriving := filepath.Join(s.dir, ".arriving-"+rand.Text())
	file, err := os.OpenFile(arriving, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return blob.Hash{}, err
	}
	hasher := blob.NewHasher()
	err = write(io.MultiWriter(disk.Paced(file), hasher))
	if err == nil && want != nil && hasher.Hash() != *want {
		err = fmt.Errorf("%w: %s", ErrWrongHash, want)
	} else if err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = s.moveIn(arriving, hasher.Hash())
	}
	if err != nil {
		_ = os.Remove(arriving) // the file is gone already if only the sync of its new name failed
	}
	return hasher.Hash(), err
}

// Adopt turns a finished file into a blob without copying it: it hashes the file, syncs it, and moves it into the
// store. The file must be on the store's file system, and nothing may write to it afterwards.
func (s *Store) Adopt(path string) (blob.Hash, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0) // Windows syncs only a file that is open for writing.
	if err != nil {
		return blob.Hash{}, err
	}
	h, err := blob.SumOf(file)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return h, err
	}
	return h, s.moveIn(path, h)
}

// moveIn gives a synced file the name of its hash, and marks the blob as used now.
func (s *Store) moveIn(path string, h blob.Hash) error {
	s.evicting.RLock()
	defer s.evicting.RUnlock()
	if err := os.Chtimes(path, time.Time{}, time.Now()); err != nil {
		return err
	}
	return disk.Rename(path, s.path(h))
}
