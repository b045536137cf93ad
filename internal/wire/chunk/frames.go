package chunk

import (
	"sync"

	"google.golang.org/grpc/mem"
)

// frameBytes is the size of HTTP/2's frames, in which tensors arrive.
const frameBytes = 16 << 10

// Frames is gRPC's pool of buffers, but does not clear one for a whole frame, which the transport is
// about to fill.
type Frames struct{}

var frames = sync.Pool{New: func() any { return new(make([]byte, frameBytes)) }}

// Get implements mem.BufferPool.
func (Frames) Get(size int) *[]byte {
	if size != frameBytes {
		return mem.DefaultBufferPool().Get(size)
	}
	return frames.Get().(*[]byte)
}

// Put implements mem.BufferPool.
func (Frames) Put(buffer *[]byte) {
	if len(*buffer) != frameBytes || cap(*buffer) != frameBytes {
		mem.DefaultBufferPool().Put(buffer)
		return
	}
	frames.Put(buffer)
}
