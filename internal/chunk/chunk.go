// Package chunk moves byte strings of any size over streams of small messages, so
// that gRPC's default message limit always holds. It knows no message type.
package chunk

import (
	"errors"
	"fmt"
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

// Receive reads chunks that add up to exactly size bytes, into dst unless it is empty.
func Receive(dst []byte, size int, receive func() ([]byte, error)) error {
	for at := 0; at < size; {
		chunk, err := receive()
		if err != nil {
			return err
		}
		if len(chunk) == 0 || len(chunk) > size-at {
			return fmt.Errorf("got a chunk of %d bytes with %d to go", len(chunk), size-at)
		}
		if len(dst) > 0 {
			copy(dst[at:], chunk)
		}
		at += len(chunk)
	}
	return nil
}

// ErrTooLong is Collect's error for a stream that passes its limit.
var ErrTooLong = errors.New("the stream is too long")

// Collect joins the data of a stream's messages, up to its end.
func Collect[M interface{ GetData() []byte }](receive func() (M, error), limitBytes int) ([]byte, error) {
	var data []byte
	for {
		m, err := receive()
		switch {
		case errors.Is(err, io.EOF):
			return data, nil
		case err != nil:
			return nil, err
		case len(data)+len(m.GetData()) > limitBytes:
			return nil, fmt.Errorf("%w: the limit is %d bytes", ErrTooLong, limitBytes)
		}
		data = append(data, m.GetData()...)
	}
}
