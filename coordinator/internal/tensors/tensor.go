package tensors

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"sync/atomic"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/wire/chunk"
)

// blockBytes is the unit in which a tensor's file is checked as it is read. A damaged update would change the model,
// and damaged weights would convict honest workers.
const blockBytes = 16 << 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Tensor is a vector of 32-bit words, in memory or in a file. One goroutine writes it from start to end. From then on
// it is safe for concurrent use by those that hold a reference to it. It implements training.Source.
type Tensor struct {
	shelf      *Shelf
	length     int
	references atomic.Int64
	written    int // in bytes
	err        error

	values []float32 // nil if the tensor is in a file
	loan   *chunk.Loan
	file   *os.File
	sums   []uint32 // the checksum of each block of the file
}

// Retain takes another reference to a tensor of which the caller knows that one is held.
func (t *Tensor) Retain() { t.references.Add(1) }

// Release gives up one reference to the tensor.
func (t *Tensor) Release() {
	if left := t.references.Add(-1); left == 0 {
		t.shelf.takeBack(t)
	} else if left < 0 {
		panic("a tensor was released more often than it was retained")
	}
}

// Len returns the number of values in the tensor.
func (t *Tensor) Len() int { return t.length }

// Resident returns the tensor's memory, or nil if the tensor is in a file. Filling that memory writes the tensor.
func (t *Tensor) Resident() []float32 { return t.values }

// Err returns the first error from making or writing the tensor's file. It wraps ErrDisk.
func (t *Tensor) Err() error { return t.err }

func (t *Tensor) fail(err error) {
	if t.err == nil && err != nil {
		t.err = fmt.Errorf("%w: %w", ErrDisk, err)
	}
}

// Write appends bytes to the tensor. It never returns an error, so that a stream can be read to its end. Check Err
// afterwards.
func (t *Tensor) Write(p []byte) (int, error) {
	if t.values != nil {
		t.written += copy(codec.Bytes(t.values)[t.written:], p)
		return len(p), nil
	} else if t.err != nil {
		return len(p), nil
	}
	_, err := t.file.Write(p)
	t.fail(err)
	for rest := p; len(rest) > 0; {
		if t.written%blockBytes == 0 {
			t.sums = append(t.sums, 0)
		}
		n, sum := min(len(rest), blockBytes-t.written%blockBytes), &t.sums[len(t.sums)-1]
		*sum = crc32.Update(*sum, castagnoli, rest[:n])
		t.written, rest = t.written+n, rest[n:]
	}
	return len(p), nil
}

// Receive appends size bytes of chunks from a stream to the tensor, and returns their hash. recvMsg is as for
// chunk.Receive.
func (t *Tensor) Receive(size int, recvMsg func(any) error) (blob.Hash, error) {
	if t.values == nil {
		return chunk.ReceiveTo(t, size, recvMsg)
	}
	t.written += size
	return chunk.Receive(codec.Bytes(t.values)[t.written-size:t.written], size, recvMsg)
}

// Send sends the tensor in chunks. sendMsg is as for chunk.Loan.Send.
func (t *Tensor) Send(sendMsg func(any) error) error {
	if t.values == nil {
		return chunk.Stream(t.Reader(), 4*t.length, sendMsg)
	}
	return t.loan.Send(sendMsg)
}

// Reader returns a reader of the tensor's bytes.
func (t *Tensor) Reader() io.Reader { return io.NewSectionReader(t, 0, 4*int64(t.length)) }

// Read fills dst with the tensor's values from an index on.
func (t *Tensor) Read(from int, dst []float32) error {
	_, err := t.ReadAt(codec.Bytes(dst), 4*int64(from))
	return err
}

// ReadAt implements io.ReaderAt for a range within the tensor. Its errors wrap ErrDisk.
func (t *Tensor) ReadAt(p []byte, offset int64) (int, error) {
	if t.values != nil {
		return copy(p, codec.Bytes(t.values)[offset:]), nil
	} else if t.err != nil {
		return 0, t.err
	}
	for at, rest := int(offset), p; len(rest) > 0; {
		skip, n := at%blockBytes, len(rest)/blockBytes*blockBytes
		var err error
		if skip == 0 && n > 0 {
			err = t.readBlocks(rest[:n], at)
		} else { // a part of one block is wanted, and all of the block must be checked
			block := make([]byte, min(blockBytes, 4*t.length-(at-skip)))
			err = t.readBlocks(block, at-skip)
			n = copy(rest, block[skip:])
		}
		if err != nil {
			return 0, fmt.Errorf("%w: %w", ErrDisk, err)
		}
		at, rest = at+n, rest[n:]
	}
	return len(p), nil
}

// readBlocks fills p with whole blocks of the tensor's file, and checks them.
func (t *Tensor) readBlocks(p []byte, at int) error {
	if _, err := t.file.ReadAt(p, int64(at)); err != nil {
		return err
	}
	for done := 0; done < len(p); done += blockBytes {
		if crc32.Checksum(p[done:min(done+blockBytes, len(p))], castagnoli) != t.sums[(at+done)/blockBytes] {
			return fmt.Errorf("%s is damaged at byte %d", t.file.Name(), at+done)
		}
	}
	return nil
}
