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
// segment while the device works on another. The ring has a twin in the device's memory, so that a batch can cross the
// bus while the device still computes the last.
const segments, segmentBytes = 16, 4 << 20

// A queue is the stream on which all of a device's work runs, in order.
type queue struct {
	stream cu.Stream
	// inbound is a second stream, which only copies from the ring to its twin. arrived follows its last copy.
	inbound cu.Stream
	arrived cu.Event

	pinned []byte
	twin   cu.DevicePtr
	// flag is a word of device memory through which a kernel reports a finding.
	flag cu.DevicePtr
	// copied holds, for each segment, the event that follows the last use of that segment or of its twin.
	copied        [segments]cu.Event
	segment, used int // the current segment, and the number of its bytes that are taken
}

// A staging is a piece of the ring, together with the same piece of its twin.
type staging struct {
	host   []byte
	device cu.DevicePtr
}

func newQueue() (q *queue, err error) {
	q = new(queue)
	for _, stream := range []*cu.Stream{&q.stream, &q.inbound} {
		if *stream, err = cu.MakeStream(cu.NonBlocking); err != nil {
			return nil, err
		}
	}
	q.arrived, err = cu.MakeEvent(cu.DisableTiming)
	for i := 0; i < segments && err == nil; i++ {
		q.copied[i], err = cu.MakeEvent(cu.BlockingSyncEvent | cu.DisableTiming)
	}
	if err == nil {
		q.twin, err = cu.MemAlloc(segments*segmentBytes + 4)
		q.flag = q.twin + segments*segmentBytes
	}
	if err == nil {
		q.pinned, err = driverapi.AllocatePinned(segments * segmentBytes)
	}
	return q, err
}

func (q *queue) close() error {
	err := errors.Join(cu.MemFree(q.twin), q.stream.Destroy(), q.inbound.Destroy(), cu.DestroyEvent(&q.arrived),
		cu.MemFreeHost(unsafe.Pointer(&q.pinned[0])))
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
func (q *queue) take(size int) (s staging, err error) {
	const alignment = 256
	if q.used+size > segmentBytes {
		q.segment, q.used = (q.segment+1)%segments, 0
		err = await(q.copied[q.segment])
	}
	offset := q.segment*segmentBytes + q.used
	q.used += roundUp(size, alignment)
	return staging{q.pinned[offset:][:size], q.twin + cu.DevicePtr(offset)}, err
}

// upload queues a copy of data to the device. The caller may change data as soon as upload returns.
func (q *queue) upload(to cu.DevicePtr, data []byte) error {
	for piece := range slices.Chunk(data, segmentBytes) {
		s, err := q.take(len(piece))
		if err != nil {
			return err
		}
		copyInParallel(s.host, piece)
		if err := errors.Join(q.send(to, s), q.copied[q.segment].Record(q.stream)); err != nil {
			return err
		}
		to += cu.DevicePtr(len(piece))
	}
	return nil
}

// send queues a copy from a piece of the ring. Earlier work may still read the destination, so a large piece first
// crosses the bus into the twin, beside that work, and only the quick copy within the device waits for its turn.
func (q *queue) send(to cu.DevicePtr, s staging) error {
	const leastOverlapped = 64 << 10 // a smaller piece crosses the bus in less time than a second copy takes to start
	from, size := unsafe.Pointer(&s.host[0]), int64(len(s.host))
	if size < leastOverlapped {
		return cu.MemcpyHtoDAsync(to, from, size, q.stream)
	}
	return errors.Join(cu.MemcpyHtoDAsync(s.device, from, size, q.inbound), q.arrived.Record(q.inbound),
		q.stream.Wait(q.arrived, 0), cu.MemcpyDtoDAsync(to, s.device, size, q.stream))
}

// download copies device memory to data. It waits for all the queued work, and fails if any of that work failed.
func (q *queue) download(data []byte, from cu.DevicePtr) error {
	return q.receive(data, segmentBytes, func(number int, _ staging) (cu.DevicePtr, error) {
		return from + cu.DevicePtr(number*segmentBytes), nil
	})
}

// receive is like download for data that comes in pieces of pieceBytes, which must fit in a segment. source returns
// the address of the piece with a given number. It may queue work that writes the piece to the staging's twin.
func (q *queue) receive(data []byte, pieceBytes int, source func(number int, s staging) (cu.DevicePtr, error)) error {
	type transfer struct {
		piece, host []byte
		copied      cu.Event
	}
	number := 0
	for batch := range slices.Chunk(data, segments/2*pieceBytes) {
		var pending []transfer
		for piece := range slices.Chunk(batch, pieceBytes) {
			s, err := q.take(len(piece))
			if err != nil {
				return err
			}
			from, err := source(number, s)
			if err != nil {
				return err
			}
			err = cu.MemcpyDtoHAsync(unsafe.Pointer(&s.host[0]), from, int64(len(piece)), q.stream)
			if err := errors.Join(err, q.copied[q.segment].Record(q.stream)); err != nil {
				return err
			}
			pending, number = append(pending, transfer{piece, s.host, q.copied[q.segment]}), number+1
		}
		for _, t := range pending {
			if err := await(t.copied); err != nil {
				return err
			}
			copyInParallel(t.piece, t.host)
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
