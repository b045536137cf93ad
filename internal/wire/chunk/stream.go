package chunk

import (
	"fmt"
	"io"
	"sync"

	"github.com/assay/assay/internal/engine/blob"
)

// This file moves tensors that are not in memory. Their chunks pass through buffers that are used again and again.

var chunkBuffers = sync.Pool{New: func() any { return new(make([]byte, Size)) }}

// chunkPool is the buffer pool to which gRPC returns the chunks that Stream has sent.
type chunkPool struct{}

func (chunkPool) Get(size int) *[]byte {
	buffer := chunkBuffers.Get().(*[]byte)
	*buffer = (*buffer)[:size]
	return buffer
}

func (chunkPool) Put(buffer *[]byte) { chunkBuffers.Put(buffer) }

// Stream is like Loan.Send, but reads size bytes from r, a chunk at a time.
func Stream(r io.Reader, size int, sendMsg func(any) error) error {
	for left := size; left > 0; left -= Size {
		buffer := chunkPool{}.Get(min(left, Size))
		if _, err := io.ReadFull(r, *buffer); err != nil {
			return err
		} else if err := sendMsg(outgoing{data: *buffer, pooled: buffer}); err != nil {
			return err
		}
	}
	return nil
}

// ReceiveTo is like Receive, but writes the chunks to w. No chunk may be longer than Size.
func ReceiveTo(w io.Writer, size int, recvMsg func(any) error) (blob.Hash, error) {
	hasher, buffer := blob.NewHasher(), chunkPool{}.Get(Size)
	defer chunkPool{}.Put(buffer)
	for left := size; left > 0; {
		in := incoming{room: *buffer}
		if err := recvMsg(&in); err != nil {
			return blob.Hash{}, err
		} else if in.size == 0 || in.size > min(left, Size) {
			return blob.Hash{}, fmt.Errorf("got a chunk of %d bytes for a tensor that lacks %d bytes", in.size, left)
		}
		if _, err := io.MultiWriter(hasher, w).Write((*buffer)[:in.size]); err != nil {
			return blob.Hash{}, err
		}
		left -= in.size
	}
	return hasher.Hash(), nil
}
