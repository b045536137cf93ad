// Package tensorfile maps safetensors files from a disk and streams them to it, so that a model of any size is read or
// written without being held in memory.
//
// A safetensors file consists of the length of a JSON header, the header, and then the bytes of the tensors.
package tensorfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/edsrzf/mmap-go"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/sys/disk"
)

const (
	metadataKey    = "__metadata__"
	lengthBytes    = 8
	maxHeaderBytes = 100 << 20 // the format's own limit
)

// An Entry describes one tensor of a file.
type Entry struct {
	Name    string
	Element codec.Element
	Shape   graph.Shape
}

// A Tensor is an Entry with its bytes, which are read-only and stay valid until their File is closed.
type Tensor struct {
	Entry
	Data []byte
}

// Floats returns the tensor's values as float32.
func (t Tensor) Floats() []float32 {
	values, size := make([]float32, t.Shape.Size()), t.Element.Bytes()
	for i := range values {
		values[i] = float32(t.Element.Read(t.Data[i*size:]))
	}
	return values
}

// A headerEntry is a tensor as a file's header writes it.
type headerEntry struct {
	Element codec.Element `json:"dtype"`
	Shape   graph.Shape   `json:"shape"`
	Offsets [2]int        `json:"data_offsets"`
}

// A File is a safetensors file that is mapped into memory.
type File struct {
	Path string
	// Info describes the file as it was when it was mapped.
	Info     os.FileInfo
	Metadata map[string]string
	// Tensors are sorted by their names.
	Tensors []Tensor

	mapped mmap.MMap
}

// Open maps a safetensors file, and checks its header. The file may come from an untrusted source.
func Open(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // The mapping outlives the file, which was only read.
	f := &File{Path: path}
	f.Info, err = file.Stat()
	if err != nil {
		return nil, err
	}
	if !f.Info.Mode().IsRegular() || f.Info.Size() < lengthBytes {
		return nil, fmt.Errorf("%s is not a safetensors file", path)
	}
	f.mapped, err = mmap.Map(file, mmap.RDONLY, 0)
	if err != nil {
		return nil, fmt.Errorf("mapping %s into memory: %w", path, err)
	}
	if err := f.parse(); err != nil {
		f.Close()
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return f, nil
}

// parse reads the header of the mapped file. Its error reads as a predicate of the file's path.
func (f *File) parse() error {
	if bytes.HasPrefix(f.mapped, []byte("version https://git-lfs")) {
		return errors.New("is only a pointer of Git LFS; run git lfs pull in its folder")
	}
	var header map[string]json.RawMessage
	size, rest := binary.LittleEndian.Uint64(f.mapped), []byte(f.mapped[lengthBytes:])
	if size > uint64(min(len(rest), maxHeaderBytes)) || json.Unmarshal(rest[:size], &header) != nil {
		return errors.New("is not a safetensors file")
	}
	_ = json.Unmarshal(header[metadataKey], &f.Metadata) // A file need not have any.
	delete(header, metadataKey)
	body := rest[size:]
	for _, name := range slices.Sorted(maps.Keys(header)) {
		var e headerEntry
		if json.Unmarshal(header[name], &e) != nil || e.Offsets[0] < 0 || e.Offsets[0] > e.Offsets[1] {
			return fmt.Errorf("has a damaged entry for %.100q", name)
		}
		wanted := float64(e.Element.Bytes()) // This is a float, so that the product cannot wrap around.
		for _, n := range e.Shape {
			wanted *= float64(n)
		}
		switch {
		case e.Element.Bytes() == 0:
			return fmt.Errorf("has %.100q in the type %.20q, which is not supported", name, e.Element)
		case e.Offsets[1] > len(body):
			return fmt.Errorf("is cut off within %.100q; copy or download it again", name)
		case wanted != float64(e.Offsets[1]-e.Offsets[0]) || slices.Min(append(graph.Shape{0}, e.Shape...)) < 0:
			return fmt.Errorf("has %.100q with a shape that does not match its size", name)
		}
		data := body[e.Offsets[0]:e.Offsets[1]:e.Offsets[1]]
		f.Tensors = append(f.Tensors, Tensor{Entry{name, e.Element, e.Shape}, data})
	}
	return nil
}

// Find returns the tensor that has this name, and reports whether the file has one.
func (f *File) Find(name string) (Tensor, bool) {
	i := slices.IndexFunc(f.Tensors, func(t Tensor) bool { return t.Name == name })
	if i < 0 {
		return Tensor{}, false
	}
	return f.Tensors[i], true
}

// Bytes returns the whole file. The bytes are read-only, and stay valid until the File is closed.
func (f *File) Bytes() []byte { return f.mapped }

// Close unmaps the file.
func (f *File) Close() { _ = f.mapped.Unmap() } // Nothing was written, so nothing can be lost.

// Write replaces the file at path atomically with the listed tensors. It calls data for the bytes of one tensor at a
// time, and is done with those bytes before its next call.
func Write(path string, entries []Entry, metadata map[string]string, data func(i int) ([]byte, error)) error {
	members, offset := map[string]any{metadataKey: metadata}, 0
	for _, e := range entries {
		end := offset + e.Element.Bytes()*e.Shape.Size()
		members[e.Name], offset = headerEntry{e.Element, append(graph.Shape{}, e.Shape...), [2]int{offset, end}}, end
	}
	header, err := json.Marshal(members)
	if err != nil {
		return err
	}
	for len(header)%lengthBytes != 0 { // The padding lets a reader map the tensors in place.
		header = append(header, ' ')
	}
	return disk.WriteStream(path, 0o644, func(file io.Writer) error {
		w := bufio.NewWriter(file) // Its Flush reports any failure.
		_, _ = w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...))
		for i := range entries {
			stored, err := data(i)
			if err == nil {
				_, err = w.Write(stored)
			}
			if err != nil {
				return err
			}
		}
		return w.Flush()
	})
}
