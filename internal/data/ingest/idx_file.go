package ingest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// These are codes for the value type of an IDX file. The file holds two zero bytes, one byte for the value type, one
// byte for the number of dimensions, each dimension as a uint32, and then the values. All numbers are big-endian.
const (
	idxByte   = 0x08
	idxFloat  = 0x0d
	idxDouble = 0x0e
)

var idxKinds = map[byte]struct {
	name   string
	size   int
	decode func([]byte) float32
}{
	idxByte:  {"uint8", 1, func(b []byte) float32 { return float32(b[0]) }},
	0x09:     {"int8", 1, func(b []byte) float32 { return float32(int8(b[0])) }},
	0x0b:     {"int16", 2, func(b []byte) float32 { return float32(int16(binary.BigEndian.Uint16(b))) }},
	0x0c:     {"int32", 4, func(b []byte) float32 { return float32(int32(binary.BigEndian.Uint32(b))) }},
	idxFloat: {"float32", 4, func(b []byte) float32 { return math.Float32frombits(binary.BigEndian.Uint32(b)) }},
	idxDouble: {"float64", 8, func(b []byte) float32 {
		return float32(math.Float64frombits(binary.BigEndian.Uint64(b)))
	}},
}

type idxFile struct {
	name   string
	file   unpack.File
	r      *unpack.Reader // valid only while the file is open
	kind   byte
	rows   int
	shape  []int // the shape of one row
	read   int   // the number of rows read so far
	buffer []byte
}

func (f *idxFile) values() int      { return (&dataset.Layout{Shape: f.shape}).Inputs() }
func (f *idxFile) describe() string { return fmt.Sprint(idxKinds[f.kind].name, " ", f.shape) }

func isIDX(head []byte) bool {
	return len(head) >= 4 && head[0] == 0 && head[1] == 0 && idxKinds[head[2]].size != 0 && head[3] != 0
}

// open opens the file and reads its header. If open succeeds, the caller must close f.r.
func (f *idxFile) open() (err error) {
	f.r, err = f.file.Open()
	if err == nil {
		err = f.readHeader()
		if err != nil {
			f.r.Close()
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	return nil
}

func (f *idxFile) readHeader() error {
	start, err := f.r.Peek(512)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	} else if !isIDX(start) {
		return fmt.Errorf("not an IDX file: it looks like %s", resemblance(start, ""))
	}
	f.kind = start[2]
	header := make([]uint32, 1+int(start[3]))
	if err := binary.Read(f.r, binary.BigEndian, header); err != nil {
		return errors.New("the file is cut off inside its header; download it again")
	}
	if header[1] == 0 || header[1] > dataset.MaxRows {
		return fmt.Errorf("the header claims %d rows, and a file must have 1 to %d", header[1], dataset.MaxRows)
	}
	f.rows, f.shape = int(header[1]), nil
	for _, d := range header[2:] {
		f.shape = append(f.shape, int(d))
		if d == 0 || f.values() > dataset.MaxRowValues {
			return fmt.Errorf("the header claims rows of shape %v, and a row must have 1 to %d values",
				header[2:], dataset.MaxRowValues)
		}
	}
	return nil
}

// next reads the file's next row into dst, in the given storage type.
func (f *idxFile) next(dst []byte, storage dataset.Storage) error {
	kind, raw := idxKinds[f.kind], dst
	if storage == dataset.Float32 {
		if f.buffer == nil {
			f.buffer = make([]byte, f.values()*kind.size)
		}
		raw = f.buffer
	}
	if _, err := io.ReadFull(f.r, raw); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s is cut off: its header promises %d rows, and it ends after %d; download it again",
			f.name, f.rows, f.read)
	} else if err != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	f.read++
	for i := 0; storage == dataset.Float32 && i < len(dst)/4; i++ {
		value := kind.decode(raw[i*kind.size:])
		if v := float64(value); math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Errorf("%s: value %d of row %d is %v as a float32; replace it, or drop the row",
				f.name, i+1, f.read, v)
		}
		setFloat(dst, i, value)
	}
	if f.read < f.rows {
		return nil
	}
	// Reading to the end of the file finds trailing data, and also makes gzip verify its checksum.
	if _, err := f.r.ReadByte(); err == nil {
		return fmt.Errorf("%s goes on after the %d rows that its header promises", f.name, f.rows)
	} else if !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	return nil
}
