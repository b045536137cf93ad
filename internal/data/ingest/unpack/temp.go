package unpack

import (
	"fmt"
	"io"
	"os"
)

// Temp returns an empty temporary file, which is removed when the source is closed.
func (s *Source) Temp() (*os.File, error) {
	file, err := os.CreateTemp("", "assay-ingest-*")
	if err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder with room for the dataset", err)
	}
	// An unlinked file disappears even if the process is killed. Windows cannot unlink an open file.
	if os.Remove(file.Name()) == nil {
		s.closers = append(s.closers, file)
	} else {
		s.closers = append(s.closers, namedTemp{file})
	}
	return file, nil
}

// TempFolder returns an empty temporary folder, which is removed when the source is closed.
func (s *Source) TempFolder() (string, error) {
	folder, err := os.MkdirTemp("", "assay-ingest-*")
	if err == nil {
		s.closers = append(s.closers, tempFolder(folder))
	}
	return folder, err
}

type tempFolder string

func (f tempFolder) Close() error { return os.RemoveAll(string(f)) }

// Adopt returns an open file under another name. The source closes the file.
func (s *Source) Adopt(name string, file *os.File) (File, error) {
	s.closers = append(s.closers, file)
	info, err := file.Stat()
	if err != nil {
		return File{}, err
	}
	s.admit(info.Size())
	return File{Name: name, size: info.Size(), source: s, home: &heap{file}}, nil
}

type namedTemp struct{ *os.File }

func (t namedTemp) Close() error {
	_ = t.File.Close() // The content no longer matters.
	return os.Remove(t.Name())
}

// Receive copies a stream that can be read only once, such as a pipe, to a temporary file. what names the bytes
// in progress reports, and size is 0 if the stream's length is unknown.
func (s *Source) Receive(name string, r io.Reader, what string, size int64) (File, error) {
	tooLarge := fmt.Errorf("the file has more than %d bytes, which is the limit", int64(MaxBytes))
	if size > MaxBytes {
		return File{}, tooLarge
	}
	temp, err := s.Temp()
	if err != nil {
		return File{}, err
	}
	w := &meter{w: temp, source: s, what: what, total: size, limit: MaxBytes + 1}
	size, err = io.Copy(w, io.LimitReader(r, MaxBytes+1))
	if size > MaxBytes {
		return File{}, tooLarge
	}
	s.admit(size)
	return File{Name: name, size: size, source: s, home: &heap{temp}}, err
}

// Scratch returns a temporary file for the unpacked content of f, and a writer that fills that file. The writer
// reports progress and enforces the source's size limit.
func (f File) Scratch() (io.ReaderAt, io.Writer, error) {
	temp, err := f.source.Temp()
	return temp, &meter{w: temp, source: f.source, what: "bytes unpacked", limit: f.source.limit}, err
}

// A meter is a writer that reports its progress, and fails on cancellation or beyond a size limit.
type meter struct {
	w                  io.Writer
	source             *Source
	what               string
	done, total, limit int64
}

func (m *meter) Write(p []byte) (int, error) {
	if err := m.source.ctx.Err(); err != nil {
		return 0, explained{err}
	} else if m.done+int64(len(p)) > m.limit {
		return 0, explained{m.source.tooLarge()}
	}
	n, err := m.w.Write(p)
	m.done += int64(n)
	m.source.progress(m.what, m.done, m.total)
	return n, err
}
