// Package chunk moves byte strings of any size over streams of small messages, so that no message passes gRPC's default
// size limit. The package depends on no particular message type.
package chunk

import (
	"bytes"
	"io"
	"slices"
)

// Size is the length of a full chunk, in bytes.
const Size = 512 << 10

// Send splits data into chunks, and calls send with each chunk in order.
func Send(data []byte, send func(chunk []byte) error) error {
	for chunk := range slices.Chunk(data, Size) {
		if err := send(chunk); err != nil {
			return err
		}
	}
	return nil
}

// SendFrom reads r to its end, and calls send with each chunk in order.
func SendFrom(r io.Reader, send func(chunk []byte) error) error {
	room := int64(Size)
	if sized, ok := r.(interface{ Size() int64 }); ok {
		room = min(room, sized.Size())
	}
	for {
		// A message must not change once it is sent, so each chunk has a buffer of its own.
		var chunk bytes.Buffer
		chunk.Grow(int(room) + bytes.MinRead)
		n, err := chunk.ReadFrom(io.LimitReader(r, Size))
		if err != nil || n == 0 {
			return err
		}
		if err := send(chunk.Bytes()); err != nil || n < Size {
			return err
		}
	}
}

// A Reader is an io.Reader over the chunks that Next returns. The first error from Next ends the data.
type Reader struct {
	Next func() ([]byte, error)
	rest []byte
}

// Read implements io.Reader. It calls Next once the previous chunk has been read.
func (r *Reader) Read(p []byte) (n int, err error) {
	for len(r.rest) == 0 {
		r.rest, err = r.Next()
		if err != nil {
			return 0, err
		}
	}
	n = copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
