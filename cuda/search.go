//go:build cuda

package cuda

import (
	"encoding/binary"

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
	l := launch.Launch{Kernel: "search", Blocks: blocks, Threads: threads}
	description, _ := binary.Append(nil, binary.LittleEndian, struct { // a struct of a fixed size cannot fail
		First, Target uint64
		Seed          blob.Hash
		Found, _      uint32
	}{First: first, Target: target, Seed: seed, Found: count})
	err = d.do(func() error {
		at, err := cu.MemAlloc(int64(len(description)))
		if err != nil {
			return err
		}
		defer func() { _ = cu.MemFree(at) }()
		if err := copyIn(at, description); err != nil {
			return err
		}
		if err := d.launch(l, at); err != nil {
			return err
		}
		return copyOut(description, at)
	})
	return binary.LittleEndian.Uint32(description[len(description)-8:]), err
}
