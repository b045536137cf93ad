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

// A File is one file of a source. It can be read any number of times, by several goroutines at once. The struct is
// kept small, because a source may have millions of files.
type File struct {
	Name         string // the slash-separated path from the top of the folder or archive
	offset, size int64
	source       *Source
	home         home
}

// A home is the storage that holds a file's bytes: a path on disk, a zip entry, or a range of a larger file.
type home interface {
	open(f File) (io.ReadCloser, error)
}

type diskPath string

func (p diskPath) open(File) (io.ReadCloser, error) { return os.Open(string(p)) }

// A diskFolder is the home shared by the files of a folder on disk. Each file's Name is its path within that folder.
type diskFolder struct{ path string }

func (d *diskFolder) open(f File) (io.ReadCloser, error) {
	return os.Open(filepath.Join(d.path, f.Name))
}

// A heap is the home of files that are stored end to end in one reader.
type heap struct{ io.ReaderAt }

func (h *heap) open(f File) (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(h, f.offset, f.size)), nil
}

// Renamed returns a File with the same content under another name.
func (f File) Renamed(name string) File {
	f.home, f.Name = alias{f}, name
	return f
}

// An alias is the home of a file that stands for another.
type alias struct{ original File }

func (a alias) open(File) (io.ReadCloser, error) { return a.original.home.open(a.original) }

// Bytes returns a File whose content is data.
func (s *Source) Bytes(name string, data []byte) File {
	return File{Name: name, size: int64(len(data)), source: s, home: &heap{bytes.NewReader(data)}}
}

// Base returns the last element of the file's name, in lower case and without a .gz suffix.
func (f File) Base() string { return strings.TrimSuffix(strings.ToLower(path.Base(f.Name)), ".gz") }

// Ext returns the extension of Base, with its dot.
func (f File) Ext() string { return path.Ext(f.Base()) }

// Size returns the number of bytes that the file has as it is stored.
func (f File) Size() int64 { return f.size }

// Limit returns the most bytes that the file may unpack to.
func (f File) Limit() int64 { return f.source.limit }

// A Reader reads a file's content. It returns io.EOF only at the true end of an undamaged file, after verifying the
// checksum of a compressed file.
type Reader struct {
	*bufio.Reader
	raw     io.Closer
	gzipped bool
}

// Close releases the file. It returns no error, because the file was only read.
func (r *Reader) Close() { _ = r.raw.Close() }

// OpenRaw returns a reader of the file's bytes as they are stored, without decompressing gzip.
func (f File) OpenRaw() (*Reader, error) {
	raw, err := f.home.open(f)
	if err != nil {
		return nil, err
	}
	bufferBytes := int(min(max(f.size, 4<<10), 64<<10))
	return &Reader{Reader: bufio.NewReaderSize(&guard{raw, f.source, f.size}, bufferBytes), raw: raw}, nil
}

// Open returns a reader of the file's content, and decompresses gzip. Gzip is recognised by its magic bytes, never by
// the file's name.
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

// Head returns up to the first 4 KiB of the file's content.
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

// RandomAccess returns the file's content for reading at any offset. A compressed file is first unpacked to a
// temporary file. The result is valid until the source is closed. RandomAccess is not safe for concurrent use.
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

// A guard is a reader that fails on cancellation or beyond a size limit, and rewords read errors for the user.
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
	g.left -= int64(n)
	if g.left < 0 {
		return 0, explained{g.source.tooLarge()}
	} else if err != nil && !errors.Is(err, io.EOF) {
		err = damage(err)
	}
	return n, err
}

// explained marks an error that is already worded for the user, so that outer readers pass it on unchanged.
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
