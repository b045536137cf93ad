//go:build cuda

package cuda

import (
	"fmt"

	"gorgonia.org/cu"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/node/gpu"
)

// checkRoom returns an error unless the device has need bytes free, within its owner's limit.
func (d *device) checkRoom(need int64) error {
	free, _, err := cu.MemInfo()
	if err != nil {
		return err
	}
	// The memory limit is checked against the same reading that pauses the worker. slackBytes allows for the rounding
	// of each allocation.
	const slackBytes = 32 << 20
	why := ""
	if d.config.MaxMemoryMiB > 0 {
		if used := d.Read().UsedBytes; used != nil {
			if allowed := max(int64(d.config.MaxMemoryMiB)<<20-int64(*used)-slackBytes, 0); allowed < free {
				free, why = allowed, " under --cuda.max-memory"
			}
		}
	}
	if need > free {
		return fmt.Errorf("%w: the task takes %d MiB, and %d are free%s",
			gpu.ErrMemory, (need+1<<20-1)>>20, free>>20, why)
	}
	return nil
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }

// A base is the device's copy of a graph.Base, which all the programs that read it share.
type base struct {
	memory  cu.DevicePtr
	offsets []int // where each tensor starts, in bytes
	users   int
}

// layOut returns where each of a base's tensors starts in one allocation, and the size of that allocation.
func layOut(b *graph.Base) (offsets []int, size int) {
	const alignment = 256
	for _, tensor := range b.Tensors {
		offsets, size = append(offsets, size), size+roundUp(len(tensor), alignment)
	}
	return offsets, size
}

// missingBytes returns the memory that holdBase would have to allocate.
func (d *device) missingBytes(b *graph.Base) int {
	if d.bases[b.ID] != nil {
		return 0
	}
	_, size := layOut(b)
	return size
}

// holdBase returns the device's copy of a base, which it uploads if no other program holds it. The caller must call
// releaseBase when it no longer needs the copy.
func (d *device) holdBase(b *graph.Base) (held *base, err error) {
	held = d.bases[b.ID]
	if held != nil {
		held.users++
		return held, nil
	}
	offsets, size := layOut(b)
	held = &base{offsets: offsets, users: 1}
	held.memory, err = cu.MemAlloc(int64(size))
	if err != nil {
		return nil, err
	}
	for i, tensor := range b.Tensors {
		if err := d.queue.upload(held.memory+cu.DevicePtr(offsets[i]), tensor); err != nil {
			_ = cu.MemFree(held.memory)
			return nil, err
		}
	}
	d.bases[b.ID] = held
	return held, nil
}

func (d *device) releaseBase(b *graph.Base) {
	held := d.bases[b.ID]
	held.users--
	if held.users == 0 {
		delete(d.bases, b.ID)
		_ = cu.MemFree(held.memory) // an error means that the device is broken, and then there is nothing to free
	}
}
