package chunk

import (
	"sync"

	"google.golang.org/grpc/mem"
)

// frameBytes is the size of an HTTP/2 data frame, which is the unit in which the bytes of tensors arrive.
const frameBytes = 16 << 10

// Frames is a pool of buffers for gRPC. Unlike gRPC's default pool, it does not zero a buffer for a whole HTTP/2 frame,
// since the transport is about to overwrite that buffer.
type Frames struct{}

var frames = sync.Pool{New: func() any { return new(make([]byte, frameBytes)) }}

// Get returns a buffer of size bytes, which may hold old data if it is for a whole frame. It implements mem.BufferPool.
func (Frames) Get(size int) *[]byte {
	if size != frameBytes {
		return mem.DefaultBufferPool().Get(size)
	}
	return frames.Get().(*[]byte)
}

// Put returns a buffer to the pool that it came from. It implements mem.BufferPool.
func (Frames) Put(buffer *[]byte) {
	if len(*buffer) != frameBytes || cap(*buffer) != frameBytes {
		mem.DefaultBufferPool().Put(buffer)
		return
	}
	frames.Put(buffer)
}
