package npy

import (
	"errors"
	"fmt"
	"io"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// blockBytes limits the size of the block of rows that is gathered at once from an array in Fortran order.
var blockBytes = 32 << 20

// An Array is an .npy file whose header has been read.
type Array struct {
	header
	Name string
	file unpack.File
}

// Open reads the header of an .npy file.
func Open(file unpack.File) (*Array, error) {
	a := &Array{Name: file.Name, file: file}
	r, err := file.Open()
	if err == nil {
		defer r.Close()
		a.header, err = readHeader(r)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name, err)
	}
	return a, nil
}

// Describe returns the array's element type and shape, for use in a message.
func (a *Array) Describe() string { return fmt.Sprint(a.Type, " ", a.Shape) }

// Values returns the number of values in a row.
func (a *Array) Values() int { return (&dataset.Layout{Shape: a.Shape[1:]}).Inputs() }

// Rows reads an array one row at a time, along its first axis.
type Rows struct {
	*Array
	Read   int // the number of rows read so far
	stream *unpack.Reader
	// An array in Fortran order uses these fields in place of stream.
	content *io.SectionReader
	places  []int // for each run of values in the file, its position within a row
	block   []byte
	pending []byte // the rows of block that Next has not yet returned
}

// Rows returns a reader that starts at the array's first row. The caller must close the reader.
func (a *Array) Rows() (*Rows, error) {
	if a.Shape[0] > dataset.MaxRows || a.Values() > dataset.MaxRowValues || a.Values()*a.size > 8*dataset.MaxRowValues {
		return nil, fmt.Errorf("%s claims the shape %v, and the limits are %d rows of %d values",
			a.Name, a.Shape, dataset.MaxRows, dataset.MaxRowValues)
	}
	r := &Rows{Array: a}
	var err error
	if !a.fortran {
		r.block = make([]byte, a.Values()*a.size)
		r.stream, err = a.file.Open()
		if err == nil {
			_, _ = r.stream.Discard(int(a.start)) // If this fails, Next reports the same error.
		}
	} else {
		r.content, err = a.file.RandomAccess()
	}
	if a.fortran && err == nil {
		if want := a.start + int64(a.Shape[0])*int64(a.Values()*a.size); r.content.Size() != want {
			return nil, fmt.Errorf("%s has %d bytes, and its header promises %d; save or download it again",
				a.Name, r.content.Size(), want)
		}
		r.places = places(a.Shape[1:])
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", a.Name, err)
	}
	return r, nil
}

// Close releases the file.
func (r *Rows) Close() {
	if r.stream != nil {
		r.stream.Close()
	}
}

// Next returns the bytes of the next row in C order, with the last axis changing fastest. The bytes are valid until
// the next call.
func (r *Rows) Next() ([]byte, error) {
	if r.fortran {
		return r.nextGathered()
	}
	_, err := io.ReadFull(r.stream, r.block)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fmt.Errorf("%s is cut off: its header promises %d rows, and it ends after %d; "+
			"save or download it again", r.Name, r.Shape[0], r.Read)
	}
	r.Read++
	if err == nil && r.Read == r.Shape[0] { // Reading past the last row makes an archive verify its checksum.
		_, err = r.stream.ReadByte()
		if err == nil {
			return nil, fmt.Errorf("%s goes on after the %d rows that its header promises", r.Name, r.Read)
		} else if errors.Is(err, io.EOF) {
			err = nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.Name, err)
	}
	return r.block, nil
}

// places lists the C-order positions within a row, in the order in which a Fortran array stores them.
func places(shape []int) []int {
	all, stride := []int{0}, (&dataset.Layout{Shape: shape}).Inputs()
	for _, n := range shape {
		stride /= n
		for i, known := len(all), len(all); i < n*known; i++ {
			all = append(all, all[i-known]+stride)
		}
	}
	return all
}

// nextGathered returns the next row of an array in Fortran order. Such a file holds the first value of every row,
// then the second value of every row, and so on.
func (r *Rows) nextGathered() ([]byte, error) {
	rowBytes := len(r.places) * r.size
	if len(r.pending) == 0 {
		rows := min(max(blockBytes/rowBytes, 1), r.Shape[0]-r.Read)
		if r.block == nil {
			r.block = make([]byte, rows*rowBytes)
		}
		run := make([]byte, rows*r.size)
		for k, place := range r.places {
			offset := r.start + (int64(k)*int64(r.Shape[0])+int64(r.Read))*int64(r.size)
			if _, err := r.content.ReadAt(run, offset); err != nil {
				return nil, fmt.Errorf("%s: %w", r.Name, err)
			}
			for i := range rows {
				copy(r.block[i*rowBytes+place*r.size:][:r.size], run[i*r.size:])
			}
		}
		r.pending = r.block[:rows*rowBytes]
	}
	row := r.pending[:rowBytes]
	r.pending = r.pending[rowBytes:]
	r.Read++
	return row, nil
}

// Floats converts a row that Next returned to float32 values. A value that is NaN or infinite is an error.
func (r *Rows) Floats(dst []float32, row []byte) error {
	for i := range dst {
		dst[i] = float32(r.Number(row, i))
		if dst[i]-dst[i] != 0 {
			return fmt.Errorf("%s: value %d of row %d is %v as a float32; replace it, or drop the row",
				r.Name, i+1, r.Read, dst[i])
		}
	}
	return nil
}
