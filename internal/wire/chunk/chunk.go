// Package chunk moves byte strings of any size over streams of small messages, so
// that gRPC's default message limit always holds. It knows no message type.
package chunk

import (
	"errors"
	"io"
	"slices"
)

// Size is the length of a full chunk.
const Size = 512 << 10

// Send passes data to send, a chunk at a time.
func Send(data []byte, send func(chunk []byte) error) error {
	for chunk := range slices.Chunk(data, Size) {
		if err := send(chunk); err != nil {
			return err
		}
	}
	return nil
}

// SendFrom is Send for what r holds.
func SendFrom(r io.Reader, send func(chunk []byte) error) error {
	for {
		// A message must not change once it is sent, so each has a buffer of its own.
		chunk, err := io.ReadAll(io.LimitReader(r, Size))
		if err != nil || len(chunk) == 0 {
			return err
		} else if err := send(chunk); err != nil {
			return err
		}
	}
}

// A Reader reads the chunks that Next returns, up to its first error.
type Reader struct {
	Next func() ([]byte, error)
	rest []byte
}

func (r *Reader) Read(p []byte) (n int, err error) {
	for len(r.rest) == 0 {
		if r.rest, err = r.Next(); err != nil {
			return 0, err
		}
	}
	n = copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// Collect joins the data of a trusted stream's messages, up to its end.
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
