//go:build cuda

package cuda

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/assay/assay/cuda/internal/driverapi"
)

// Copies between the host and a device pass through a ring of segments of pinned memory. The host fills or empties one
// segment while the device works on another, and a batch can wait in the ring while the device still computes the last.
const segments, segmentBytes = 16, 4 << 20

// A queue is the stream on which all of a device's work runs, in order.
type queue struct {
	stream cu.Stream
	pinned []byte
	// copied holds, for each segment, the event that follows the last copy to or from that segment.
	copied        [segments]cu.Event
	segment, used int // the current segment, and the number of its bytes that are taken
}

func newQueue() (q *queue, err error) {
	q = new(queue)
	q.stream, err = cu.MakeStream(cu.NonBlocking)
	for i := 0; i < segments && err == nil; i++ {
		q.copied[i], err = cu.MakeEvent(cu.BlockingSyncEvent | cu.DisableTiming)
	}
	if err == nil {
		q.pinned, err = driverapi.AllocatePinned(segments * segmentBytes)
	}
	return q, err
}

func (q *queue) close() error {
	err := errors.Join(q.stream.Destroy(), cu.MemFreeHost(unsafe.Pointer(&q.pinned[0])))
	for i := range q.copied {
		err = errors.Join(err, cu.DestroyEvent(&q.copied[i]))
	}
	return err
}

// await waits for an event. It polls at first, because waking a thread takes longer than a short wait. Then it blocks,
// so that a long wait does not occupy a core.
func await(event cu.Event) error {
	const polling = 200 * time.Microsecond
	for began := time.Now(); time.Since(began) < polling; {
		if err := event.Query(); !errors.Is(err, cu.NotReady) {
			return err
		}
	}
	return event.Synchronize()
}

// take returns size bytes of the current segment. If they do not fit, it first moves on to the next segment.
func (q *queue) take(size int) (staging []byte, err error) {
	const alignment = 256
	if q.used+size > segmentBytes {
		q.segment, q.used = (q.segment+1)%segments, 0
		err = await(q.copied[q.segment])
	}
	staging = q.pinned[q.segment*segmentBytes+q.used:][:size]
	q.used += (size + alignment - 1) / alignment * alignment
	return staging, err
}

// upload queues a copy of data to the device. The caller may change data as soon as upload returns.
func (q *queue) upload(to cu.DevicePtr, data []byte) error {
	for piece := range slices.Chunk(data, segmentBytes) {
		staging, err := q.take(len(piece))
		if err != nil {
			return err
		}
		copyInParallel(staging, piece)
		err = cu.MemcpyHtoDAsync(to, unsafe.Pointer(&staging[0]), int64(len(piece)), q.stream)
		if err := errors.Join(err, q.copied[q.segment].Record(q.stream)); err != nil {
			return err
		}
		to += cu.DevicePtr(len(piece))
	}
	return nil
}

// download copies device memory to data. It waits for all the queued work, and fails if any of that work failed.
func (q *queue) download(data []byte, from cu.DevicePtr) error {
	type transfer struct {
		piece, staging []byte
		copied         cu.Event
	}
	for batch := range slices.Chunk(data, segments/2*segmentBytes) {
		var pending []transfer
		for piece := range slices.Chunk(batch, segmentBytes) {
			staging, err := q.take(len(piece))
			if err != nil {
				return err
			}
			err = cu.MemcpyDtoHAsync(unsafe.Pointer(&staging[0]), from, int64(len(piece)), q.stream)
			if err := errors.Join(err, q.copied[q.segment].Record(q.stream)); err != nil {
				return err
			}
			pending = append(pending, transfer{piece, staging, q.copied[q.segment]})
			from += cu.DevicePtr(len(piece))
		}
		for _, t := range pending {
			if err := await(t.copied); err != nil {
				return err
			}
			copyInParallel(t.piece, t.staging)
		}
	}
	return nil
}

// copyInParallel copies from to to on several cores, since one core moves far less than the bus to a GPU does.
func copyInParallel(to, from []byte) {
	const leastEach, mostCores = 512 << 10, 6
	cores := min(len(from)/leastEach, mostCores, runtime.GOMAXPROCS(0))
	var others sync.WaitGroup
	for ; cores > 1; cores-- {
		part, rest := from[:len(from)/cores], to
		others.Go(func() { copy(rest, part) })
		to, from = to[len(part):], from[len(part):]
	}
	copy(to, from)
	others.Wait()
}

// finish waits for all the queued work.
func (q *queue) finish() error {
	if err := q.copied[q.segment].Record(q.stream); err != nil {
		return err
	}
	return await(q.copied[q.segment])
}
