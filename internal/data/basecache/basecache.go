// Package basecache keeps the bases of pretrained models in a directory of bounded size, and maps them into memory.
//
// Each base is one file, which is named by the hash of the base's manifest. Every load checks the file's chunks against
// the manifest, and fetches those that are missing or damaged. So a download that was cut off goes on where it stopped,
// and a disk that has decayed changes no result.
package basecache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sync/semaphore"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/pretrained"
)

// ErrNoRoom means that a base does not fit in the cache beside the bases that are in use, or that the disk is full.
var ErrNoRoom = errors.New("there is no room for the base")

// A Cache is a directory of bases. It is safe for concurrent use, but only one process may use the directory.
type Cache struct {
	dir        string
	limitBytes int64

	mu    sync.Mutex
	inUse map[blob.Hash]*entry
}

// An entry is a base that is being loaded, or that has a lease.
type entry struct {
	bytes int64
	users int // guarded by the cache's lock

	// loading lets one caller at a time fill the file and map it.
	loading *semaphore.Weighted
	mapping mmap.MMap
}

// Open opens or creates the cache in dir, and deletes the least recently used bases until the rest fit in limitBytes.
func Open(dir string, limitBytes int64) (*Cache, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	c := &Cache{dir: dir, limitBytes: limitBytes, inUse: map[blob.Hash]*entry{}}
	return c, c.evict(limitBytes, nil)
}

func (c *Cache) path(id blob.Hash) string { return filepath.Join(c.dir, id.String()) }

// Fits reports whether the cache can hold a base when it holds no other.
func (c *Cache) Fits(m *pretrained.Manifest) bool {
	_, size := layOut(m)
	return size <= c.limitBytes
}

// A Lease keeps a base mapped, and keeps its file from being evicted, until Close is called.
type Lease struct {
	Base *graph.Base
	// Path is the base's file, which another process may Map for as long as the lease lasts.
	Path string
	// Fetched is the number of chunks that the load had to fetch.
	Fetched int

	release func() error
}

// Close ends the lease. Nothing may read the base's tensors afterwards. Further calls do nothing.
func (l *Lease) Close() error { return l.release() }

// Load returns a lease on the base that a manifest describes. It checks every chunk, even of a base that is in use
// already, and gets the missing and the damaged chunks from fetch, which it calls from several goroutines.
func (c *Cache) Load(ctx context.Context, m *pretrained.Manifest, fetch dataset.Fetch) (*Lease, error) {
	id := m.Hash()
	_, size := layOut(m)
	e, err := c.reserve(id, size)
	if err != nil {
		return nil, err
	}
	lease := &Lease{Path: c.path(id), release: sync.OnceValue(func() error { return c.release(id, e) })}
	if err := e.loading.Acquire(ctx, 1); err != nil {
		return nil, errors.Join(err, lease.Close())
	}
	lease.Fetched, err = e.load(ctx, c.path(id), m, fetch)
	if errors.Is(err, syscall.ENOSPC) && e.mapping == nil {
		// The part that was fetched is given up, so that the rest of the program can still write to the disk.
		err = errors.Join(fmt.Errorf("%w: the disk is full", ErrNoRoom), os.Remove(c.path(id)))
	}
	mapping := e.mapping
	e.loading.Release(1)
	if err != nil {
		return nil, errors.Join(err, lease.Close())
	}
	lease.Base = baseIn(mapping, m)
	return lease, nil
}

// Map maps the file of a base on which another process holds a lease. The mapping lasts until the process ends.
func Map(path string, m *pretrained.Manifest) (*graph.Base, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	mapping, err := mmap.Map(file, mmap.RDONLY, 0)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	return baseIn(mapping, m), nil
}

// baseIn returns the base whose file has this content.
func baseIn(mapping []byte, m *pretrained.Manifest) *graph.Base {
	base := &graph.Base{ID: m.Hash()}
	offsets, _ := layOut(m)
	for i, t := range m.Tensors {
		base.Tensors = append(base.Tensors, slices.Clip(mapping[offsets[i]:][:t.Bytes()]))
	}
	return base
}

// load completes the base's file, and maps the file unless it is mapped already.
func (e *entry) load(ctx context.Context, path string, m *pretrained.Manifest, fetch dataset.Fetch,
) (fetched int, err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	fetched, err = fill(ctx, file, m, fetch)
	if err == nil && e.mapping == nil {
		e.mapping, err = mmap.Map(file, mmap.RDONLY, 0)
	}
	return fetched, errors.Join(err, file.Close())
}

// reserve counts one more user of a base. For the first user, it makes room for the base's file.
func (c *Cache) reserve(id blob.Hash, size int64) (*entry, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.inUse[id]; e != nil {
		e.users++
		return e, nil
	}
	busy := c.bytesInUse()
	switch {
	case size > c.limitBytes:
		return nil, fmt.Errorf("%w: it has %d MiB, and --base-cache is %d",
			ErrNoRoom, mebibytes(size), c.limitBytes>>20)
	case busy+size > c.limitBytes:
		return nil, fmt.Errorf("%w: it has %d MiB, other jobs use %d, and --base-cache is %d",
			ErrNoRoom, mebibytes(size), mebibytes(busy), c.limitBytes>>20)
	}
	e := &entry{bytes: size, users: 1, loading: semaphore.NewWeighted(1)}
	c.inUse[id] = e
	if err := c.evict(c.limitBytes-busy-size, nil); err != nil {
		delete(c.inUse, id)
		return nil, err
	}
	return e, nil
}

func mebibytes(bytes int64) int64 { return (bytes + 1<<20 - 1) >> 20 }

// release counts one user of a base fewer. After the last user, it unmaps the base and notes the time of that use.
func (c *Cache) release(id blob.Hash, e *entry) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users--
	if e.users > 0 {
		return nil
	}
	delete(c.inUse, id)
	if e.mapping == nil {
		return nil
	}
	return errors.Join(e.mapping.Unmap(), os.Chtimes(c.path(id), time.Now(), time.Now()))
}

// BytesInUse returns the total size of the bases that are being loaded or have a lease.
func (c *Cache) BytesInUse() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytesInUse()
}

func (c *Cache) bytesInUse() (total int64) {
	for _, e := range c.inUse {
		total += e.bytes
	}
	return total
}

// Prune deletes the bases that are not in use, and for whose manifest's hash obsolete reports true.
func (c *Cache) Prune(obsolete func(blob.Hash) bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.evict(c.limitBytes, obsolete)
}

// evict deletes the least recently used of the bases that are not in use, until the rest of them fit in roomBytes. It
// also deletes the obsolete ones, unless that function is nil.
func (c *Cache) evict(roomBytes int64, obsolete func(blob.Hash) bool) error {
	entries, err := os.ReadDir(c.dir)
	var idle []fs.FileInfo
	for _, file := range entries {
		id, nameErr := blob.ParseHash(file.Name())
		info, statErr := file.Info()
		switch {
		case nameErr != nil || statErr != nil || c.inUse[id] != nil:
		case obsolete != nil && obsolete(id):
			err = errors.Join(err, os.Remove(c.path(id)))
		default:
			idle = append(idle, info)
		}
	}
	slices.SortFunc(idle, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range idle {
		if info.Size() <= roomBytes {
			roomBytes -= info.Size()
		} else {
			err = errors.Join(err, os.Remove(filepath.Join(c.dir, info.Name())))
		}
	}
	return err
}
