// Package chunk moves byte strings of any size over streams of small messages, so that no message passes gRPC's default
// size limit. The package depends on no particular message type.
package chunk

import (
	"bytes"
	"errors"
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
	for {
		// A message must not change once it is sent, so each chunk has a buffer of its own.
		var chunk bytes.Buffer
		chunk.Grow(Size + bytes.MinRead)
		if n, err := chunk.ReadFrom(io.LimitReader(r, Size)); err != nil || n == 0 {
			return err
		}
		if err := send(chunk.Bytes()); err != nil {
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

// Collect receives a stream's messages up to its end, and returns their data joined together. It sets no limit on the
// size, so the stream must come from a trusted sender.
func Collect[M interface{ GetData() []byte }](receive func() (M, error)) ([]byte, error) {
	var data []byte
	for {
		m, err := receive()
		if errors.Is(err, io.EOF) {
			return data, nil
		} else if err != nil {
			return nil, err
		}
		data = append(data, m.GetData()...)
	}
}
