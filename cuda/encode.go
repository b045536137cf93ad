//go:build cuda

package cuda

import (
	"errors"
	"fmt"

	"gorgonia.org/cu"

	"github.com/assay/assay/cuda/internal/launch"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/training"
)

var _ training.EncodingProgram = (*program)(nil)

// ReadEncoded implements training.EncodingProgram. It encodes a stretch at a time into the queue's ring, so it needs no
// memory of its own.
func (p *program) ReadEncoded(f codec.UpdateFormat, size int, words []float32) (finite bool, err error) {
	if err := p.plan.CheckRange(graph.Place{Space: graph.Result}, size); err != nil {
		return false, err
	} else if len(words) != f.Size(size) {
		return false, fmt.Errorf("%d values take %d words, and there is room for %d", size, f.Size(size), len(words))
	}
	q, stretch := p.queue, launch.EncodingUnit
	for !p.shortLaunches && 4*f.Size(2*stretch) <= segmentBytes {
		stretch *= 2
	}
	encode := func(number int, s staging) (cu.DevicePtr, error) {
		first := number * stretch
		l, err := launch.Encode(f, launch.Stretch{
			Values: uint64(p.address(graph.Place{Space: graph.Result, Offset: first})),
			Words:  uint64(s.device), NotFinite: uint64(q.flag), First: first, Size: min(stretch, size-first),
		})
		if err != nil {
			return 0, err
		}
		return s.device, p.module.Launch(l, q.stream)
	}
	notFinite := make([]byte, 4)
	err = p.do(func() error {
		return errors.Join(cu.MemsetD32Async(q.flag, 0, 1, q.stream),
			q.receive(codec.Bytes(words), 4*f.Size(stretch), encode), q.download(notFinite, q.flag))
	})
	return notFinite[0] == 0, err
}
