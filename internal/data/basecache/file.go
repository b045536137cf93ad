package basecache

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/pretrained"
)

// parallelChunks is how many chunks one load checks or fetches at once.
const parallelChunks = 3

// layOut returns where each of a base's tensors starts in the base's file, and the size of that file. Every tensor
// starts on a cache line.
func layOut(m *pretrained.Manifest) (offsets []int64, size int64) {
	const alignment = 64
	for _, t := range m.Tensors {
		offsets = append(offsets, size)
		size += int64(t.Bytes()+alignment-1) / alignment * alignment
	}
	return offsets, size
}

var buffers = sync.Pool{New: func() any { return new([pretrained.ChunkBytes]byte) }}

// fill makes a file hold every chunk of a base, and returns how many chunks it had to fetch. The file is not synced,
// since the next load checks it again.
func fill(ctx context.Context, file *os.File, m *pretrained.Manifest, fetch dataset.Fetch) (int, error) {
	offsets, size := layOut(m)
	before, err := file.Stat()
	if err == nil && before.Size() != size {
		err = file.Truncate(size)
	}
	if err != nil {
		return 0, err
	}

	var fetched atomic.Int64
	work, working := errgroup.WithContext(ctx)
	work.SetLimit(parallelChunks)
	for i, t := range m.Tensors {
		for n, hash := range t.Chunks {
			at, length := offsets[i]+int64(n)*pretrained.ChunkBytes, t.ChunkSize(n)
			work.Go(func() error {
				if err := working.Err(); err != nil || at < before.Size() && holds(file, at, length, hash) {
					return err
				}
				data, err := fetch(hash)
				if err != nil {
					return fmt.Errorf("fetching a chunk of the base: %w", err)
				} else if len(data) != length {
					return fmt.Errorf("chunk %s has %d bytes, and its tensor needs %d", hash, len(data), length)
				} else if _, err := file.WriteAt(data, at); err != nil {
					return err
				} else if !holds(file, at, length, hash) {
					return fmt.Errorf("chunk %s is damaged as soon as it is written to %s", hash, file.Name())
				}
				fetched.Add(1)
				return nil
			})
		}
	}
	err = work.Wait()
	return int(fetched.Load()), err
}

// holds reports whether a range of a file has this hash. It reads the file and not a mapping of it, because a bad
// sector would end the process if it were read through a mapping.
func holds(file *os.File, at int64, length int, hash blob.Hash) bool {
	buffer := buffers.Get().(*[pretrained.ChunkBytes]byte)
	defer buffers.Put(buffer)
	_, err := file.ReadAt(buffer[:length], at)
	return err == nil && blob.Sum(buffer[:length]) == hash
}
