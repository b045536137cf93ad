package unpack

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// A File can be read any number of times, by several goroutines at once. It is small, since
// a source may have millions.
type File struct {
	Name         string // with slashes, from the top of its folder or archive
	offset, size int64
	source       *Source
	home         home
}

// A home is where a file's bytes lie.
type home interface {
	open(f File) (io.ReadCloser, error)
}

type diskPath string

func (p diskPath) open(File) (io.ReadCloser, error) { return os.Open(string(p)) }

// A diskFolder is the home of all files whose names are their paths from it.
type diskFolder struct{ path string }

func (d *diskFolder) open(f File) (io.ReadCloser, error) {
	return os.Open(filepath.Join(d.path, f.Name))
}

// A heap holds files end to end.
type heap struct{ io.ReaderAt }

func (h *heap) open(f File) (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(h, f.offset, f.size)), nil
}

// Bytes returns a file that is already in memory.
func (s *Source) Bytes(name string, data []byte) File {
	return File{Name: name, size: int64(len(data)), source: s, home: &heap{bytes.NewReader(data)}}
}

// Base returns the last part of the name, in lower case and without .gz.
func (f File) Base() string { return strings.TrimSuffix(strings.ToLower(path.Base(f.Name)), ".gz") }

// Ext returns the extension of Base, with its dot.
func (f File) Ext() string { return path.Ext(f.Base()) }

// Limit returns the most bytes that the file may unpack to.
func (f File) Limit() int64 { return f.source.limit }

// A Reader reads a file's content. It returns io.EOF only at an end that is in order, and
// has checked a compressed file's sum by then.
type Reader struct {
	*bufio.Reader
	raw     io.Closer
	gzipped bool
}

// Close cannot fail, since the file was only read.
func (r *Reader) Close() { _ = r.raw.Close() }

// OpenRaw returns the bytes as they are stored, gzipped or not.
func (f File) OpenRaw() (*Reader, error) {
	raw, err := f.home.open(f)
	if err != nil {
		return nil, err
	}
	return &Reader{Reader: bufio.NewReaderSize(&guard{raw, f.source, f.size}, int(min(max(f.size, 4<<10), 64<<10))), raw: raw}, nil
}

// Open returns the content. Whether it is gzipped is a matter of its bytes, never of its name.
func (f File) Open() (*Reader, error) {
	r, err := f.OpenRaw()
	if err != nil {
		return nil, err
	}
	if start, _ := r.Peek(3); bytes.Equal(start, []byte{0x1f, 0x8b, 8}) {
		unzipped, err := gzip.NewReader(r.Reader)
		if err != nil {
			r.Close()
			return nil, damage(err)
		}
		r.Reader, r.gzipped = bufio.NewReaderSize(&guard{unzipped, f.source, f.source.limit}, 64<<10), true
	}
	return r, nil
}

// Head returns the first few thousand bytes of the content.
func (f File) Head() ([]byte, error) {
	r, err := f.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	head, err := r.Peek(4 << 10)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return head, err
}

// RandomAccess returns the content for reading in any order, by way of a temporary copy if
// it is compressed. It lasts as long as the source, and is for one goroutine to call.
func (f File) RandomAccess() (*io.SectionReader, error) {
	r, err := f.Open()
	if err != nil {
		return nil, err
	}
	if file, ok := r.raw.(*os.File); ok && !r.gzipped {
		f.source.closers = append(f.source.closers, file)
		return io.NewSectionReader(file, 0, f.size), nil
	}
	defer r.Close()
	if h, ok := f.home.(*heap); ok && !r.gzipped {
		return io.NewSectionReader(h, f.offset, f.size), nil
	}
	temp, w, err := f.Scratch()
	if err != nil {
		return nil, err
	}
	size, err := io.Copy(w, r)
	return io.NewSectionReader(temp, 0, size), err
}

// A guard ends a stream that is cancelled or too long, and explains one that breaks.
type guard struct {
	r      io.Reader
	source *Source
	left   int64
}

func (g *guard) Read(p []byte) (int, error) {
	if err := g.source.ctx.Err(); err != nil {
		return 0, explained{err}
	}
	n, err := g.r.Read(p)
	if g.left -= int64(n); g.left < 0 {
		return 0, explained{g.source.tooLarge()}
	} else if err != nil && !errors.Is(err, io.EOF) {
		err = damage(err)
	}
	return n, err
}

// explained marks an error that needs no more words as it passes through outer readers.
type explained struct{ error }

func (e explained) Unwrap() error { return e.error }

func damage(err error) error {
	switch {
	case errors.As(err, new(explained)), errors.As(err, new(*os.PathError)):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return explained{errors.New("the file is cut off; download it again")}
	}
	return explained{fmt.Errorf("the file is damaged (%w); download it again", err)}
}
