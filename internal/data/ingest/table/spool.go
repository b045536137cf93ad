package table

import (
	"bufio"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/data/ingest/unpack"
)

// A spool is a temporary file of normalised cells. A format that is slow to parse is parsed only once, into the spool,
// and each pass over the table reads the spool. All the files of a table share one spool.
type spool struct {
	content     io.ReaderAt
	w           *bufio.Writer
	start, size int64 // the offsets of the section that is being written
	err         error
}

// spoolFor returns the table's spool, and creates it the first time.
func (o *opener) spoolFor(file unpack.File) (*spool, error) {
	if o.spool == nil {
		content, w, err := file.Scratch()
		if err != nil {
			return nil, err
		}
		o.spool = &spool{content: content, w: bufio.NewWriterSize(w, 256<<10)}
	}
	o.spool.start = o.spool.size
	return o.spool, nil
}

// write appends text to the spool. After a failure, s.err is set and nothing more is written.
func (s *spool) write(text string) {
	_, s.err = s.w.WriteString(text)
	s.size += int64(len(text))
}

// writeRow appends a row and its position, as one line. Normalised cells have neither tabs nor line breaks.
func (s *spool) writeRow(at int, cells []string) error {
	s.write(strconv.Itoa(at))
	for _, cell := range cells {
		s.write("\t")
		s.write(cell)
	}
	s.write("\n")
	return s.err
}

// A section is a part of a spool.
type section struct {
	content      io.ReaderAt
	offset, size int64
}

// endSection returns what has been written since the last section ended.
func (s *spool) endSection() (section, error) {
	written := section{s.content, s.start, s.size - s.start}
	s.start = s.size
	return written, s.w.Flush()
}

// reader returns a reader of the section, with a buffer of at most the given size.
func (s section) reader(bufferBytes int) *bufio.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(s.content, s.offset, s.size), int(min(s.size, int64(bufferBytes))))
}

// eachRow calls visit with each row that writeRow wrote to the section, padded with empty cells to the given width.
func (s section) eachRow(width int, visit func(at int, cells []string) error) error {
	r, cells := s.reader(64<<10), make([]string, width)
	for {
		line, err := r.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		position, rest, _ := strings.Cut(line[:len(line)-1], "\t")
		for i := range cells {
			cells[i], rest, _ = strings.Cut(rest, "\t")
		}
		at, _ := strconv.Atoi(position) // writeRow wrote a number.
		if err := visit(at, cells); err != nil {
			return err
		}
	}
}
