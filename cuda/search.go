//go:build cuda

package cuda

import (
	"encoding/binary"
	"errors"

	"gorgonia.org/cu"

	"github.com/assay/assay/cuda/internal/launch"
	"github.com/assay/assay/internal/engine/blob"
)

// Search implements pow.Searcher.
func (d *device) Search(seed blob.Hash, target, first uint64, count uint32) (distance uint32, err error) {
	// Launch enough threads to fill the device. Each thread then strides through the nonces.
	const threadsPerMultiprocessor, maxBlocksPerMultiprocessor = 2048, 32
	threads := d.config.ThreadsPerBlock
	blocks := d.multiprocessors * min(threadsPerMultiprocessor/threads, maxBlocksPerMultiprocessor)
	found := binary.LittleEndian.AppendUint32(nil, count)
	err = d.do(func() error {
		at, err := cu.MemAlloc(int64(len(found)))
		if err != nil {
			return err
		}
		defer func() { _ = cu.MemFree(at) }()
		description := launch.Describe(launch.Search{First: first, Target: target, Seed: seed, Found: uint64(at)})
		l := launch.Launch{Kernel: "search", Blocks: blocks, Threads: threads, Description: description}
		return errors.Join(d.queue.upload(at, found), d.module.Launch(l, d.queue.stream), d.queue.download(found, at))
	})
	return binary.LittleEndian.Uint32(found), err
}
