// Package tensors keeps a leader's weights, updates and checkpoints for as long as anything refers to them.
//
// Each job has a shelf, which keeps tensors in memory up to a fixed allowance. All other tensors are files, which are
// written and read a chunk at a time. So a job's memory depends neither on its slots nor on its open audits.
package tensors

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/wire/chunk"
)

const (
	// MostResident is the largest allowance of a shelf, in bytes.
	MostResident = 128 << 20
	// LargestResident is the size of the largest tensor that is kept in memory. A larger one would crowd out the rest.
	LargestResident = MostResident / 4
	// tinyBytes is the size up to which a tensor is always in memory, since its file would cost as much.
	tinyBytes = 4 << 10
)

// ErrDisk marks the errors that come from the leader's own disk, and not from the peer that sends a tensor.
var ErrDisk = errors.New("the leader cannot keep a tensor on its disk")

// A Store is a directory of bounded size for the tensors that are not in memory. It is safe for concurrent use.
type Store struct {
	dir        string
	limitBytes int64
	deleting   sync.WaitGroup

	mu    sync.Mutex
	files map[*os.File]int64 // the size of each open file
	used  int64
}

// Open returns a store that keeps at most limitBytes in an existing directory.
func Open(dir string, limitBytes int64) *Store {
	return &Store{dir: dir, limitBytes: limitBytes, files: map[*os.File]int64{}}
}

// Used returns the bytes of the store's files.
func (s *Store) Used() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used
}

// Close deletes all of the store's files, whatever still refers to them.
func (s *Store) Close() {
	s.mu.Lock()
	for file := range s.files {
		s.forget(file)
	}
	s.mu.Unlock()
	s.deleting.Wait()
}

func (s *Store) create(bytes int64) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used+bytes > s.limitBytes {
		return nil, fmt.Errorf("%d MiB are in use, and --spill-disk is %d", s.used>>20, s.limitBytes>>20)
	}
	file, err := os.CreateTemp(s.dir, "tensor-*")
	if err == nil {
		s.files[file], s.used = bytes, s.used+bytes
	}
	return file, err
}

// forget deletes a file on another goroutine, since that takes long for a large one. The caller holds the store's lock.
func (s *Store) forget(file *os.File) {
	bytes, open := s.files[file]
	if !open {
		return
	}
	delete(s.files, file)
	s.used -= bytes
	// If this fails, the file goes when the coordinator next starts.
	s.deleting.Go(func() { _, _ = file.Close(), os.Remove(file.Name()) })
}

// A Shelf makes the tensors of one job. It is safe for concurrent use.
type Shelf struct {
	store     *Store
	allowance int

	mu sync.Mutex
	// resident is the bytes of the tensors in memory, including the spares.
	resident int
	spares   [][]float32 // the memory of released tensors, the oldest first
}

// NewShelf returns a shelf that keeps at most this many bytes of tensors in memory.
func (s *Store) NewShelf(allowance int64) *Shelf {
	return &Shelf{store: s, allowance: int(min(allowance, MostResident))}
}

// Create returns a tensor of n values that is yet to be written, and gives the caller one reference to it. If the
// tensor's file cannot be made, the tensor's Err says so.
func (s *Shelf) Create(n int) *Tensor {
	t := &Tensor{shelf: s, length: n}
	t.references.Store(1)
	if 4*n <= tinyBytes {
		t.values = make([]float32, n)
	} else if t.values = s.allocate(n); t.values == nil {
		file, err := s.store.create(4 * int64(n))
		t.file = file
		t.fail(err)
	}
	t.loan = chunk.Lend(codec.Bytes(t.values))
	return t
}

// allocate returns memory for n values, which may hold old values. It returns nil if the allowance has no room.
func (s *Shelf) allocate(n int) []float32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The newest spare is the likeliest to be in the CPU's cache.
	for i, spare := range slices.Backward(s.spares) {
		if len(spare) == n {
			s.spares = slices.Delete(s.spares, i, i+1)
			return spare
		}
	}
	inUse := s.resident
	for _, spare := range s.spares {
		inUse -= 4 * len(spare)
	}
	if 4*n > LargestResident || inUse+4*n > s.allowance {
		return nil
	}
	for s.resident += 4 * n; s.resident > s.allowance; s.spares = slices.Delete(s.spares, 0, 1) {
		s.resident -= 4 * len(s.spares[0])
	}
	return kernel.NewValues(n)
}

// Trim frees the memory that the shelf keeps for later tensors.
func (s *Shelf) Trim() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, spare := range s.spares {
		s.resident -= 4 * len(spare)
	}
	s.spares = nil
}

// takeBack frees a tensor to which nothing refers any more.
func (s *Shelf) takeBack(t *Tensor) {
	if t.file != nil {
		s.store.mu.Lock()
		defer s.store.mu.Unlock()
		s.store.forget(t.file)
	} else if 4*len(t.values) > tinyBytes {
		s.mu.Lock()
		defer s.mu.Unlock()
		if t.loan.Returned() {
			s.spares = append(s.spares, t.values)
		} else { // a stream still reads the memory, so it is left to the garbage collector
			s.resident -= 4 * len(t.values)
		}
	}
	t.values, t.loan = nil, nil // a task may point to the tensor for long
}
