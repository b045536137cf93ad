package table

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// These errors are about one row of a file of text.
var (
	ErrRowTooLarge = advise(fmt.Errorf("the row has more than %d bytes, which is the limit", MaxRowBytes), closeRow)
	ErrNotUTF8     = advise(errors.New("the text is not UTF-8"), saveAsUTF8, setCharset)
)

// A RowLimit is a reader that fails once one row has taken more than MaxRowBytes from it.
type RowLimit struct {
	Reader io.Reader
	taken  int
}

// StartRow starts the count afresh. It must be called before each row.
func (l *RowLimit) StartRow() { l.taken = 0 }

func (l *RowLimit) Read(p []byte) (int, error) {
	if l.taken >= MaxRowBytes {
		return 0, ErrRowTooLarge
	}
	n, err := l.Reader.Read(p[:min(len(p), MaxRowBytes-l.taken)])
	l.taken += n
	return n, err
}

// A LineError is a mistake on one line of a file.
type LineError struct {
	Line int
	Err  error
}

func (e LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e LineError) Unwrap() error { return e.Err }

// EachObject calls visit with each of the JSON objects that follow one another, as in JSON Lines, or that stand in a
// list. A mistake in the text is a LineError, and an error from visit is returned unchanged. The object's bytes are
// reused after visit returns.
func EachObject(text io.Reader, visit func(line int, object []byte) error) error {
	limit := &RowLimit{Reader: text}
	buffered := bufio.NewReaderSize(limit, 64<<10)
	start, err := buffered.Peek(4096)
	if err != nil && !errors.Is(err, io.EOF) {
		return LineError{1, err}
	}
	isList := bytes.HasPrefix(bytes.TrimSpace(start), []byte("["))
	lines := &lineFinder{line: 1}
	decoder := json.NewDecoder(io.TeeReader(buffered, &lines.unread))
	if isList {
		_, _ = decoder.Token() // This is the bracket that Peek has seen.
	}
	var raw json.RawMessage
	for decoder.More() {
		limit.StartRow()
		from := decoder.InputOffset()
		err := decoder.Decode(&raw)
		line := lines.lineOfValueAt(from)
		if err := checkObject(raw, err); err != nil {
			return LineError{line, err}
		} else if err := visit(line, raw); err != nil {
			return err
		}
	}
	if err := checkEnd(decoder, isList); err != nil {
		return LineError{lines.lineOfValueAt(decoder.InputOffset()), err}
	}
	return nil
}

// checkObject returns an error unless a value was decoded without one, and is an object in UTF-8.
func checkObject(raw []byte, err error) error {
	_, isSyntax := errors.AsType[*json.SyntaxError](err)
	switch {
	case isSyntax && (strings.Contains(err.Error(), "'N'") || strings.Contains(err.Error(), "'I'")):
		return advise(fmt.Errorf("the row is not valid JSON: %w", err), nullForNaN) // Python writes those words.
	case isSyntax || errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the row is not valid JSON: %w", err)
	case err != nil:
		return err
	case !utf8.Valid(raw): // Package json would silently replace the bad bytes.
		return ErrNotUTF8
	case raw[0] != '{':
		return advise(errors.New("the row must be an object"), objectRows)
	}
	return nil
}

// checkEnd returns an error unless the input ends where the decoder has found no more rows.
func checkEnd(decoder *json.Decoder, isList bool) error {
	if isList {
		if _, err := decoder.Token(); err != nil {
			return fmt.Errorf("the list of rows is never closed, so the file may be cut off: %w", err)
		}
	}
	switch _, err := decoder.Token(); {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return err
	}
	return advise(errors.New("more follows the list of rows"), objectRows)
}

// A lineFinder turns offsets in a stream into line numbers. The offsets must be asked for in order.
type lineFinder struct {
	unread bytes.Buffer // the stream from offset on, as far as it has been read
	offset int64
	line   int // the line that offset is on
}

// lineOfValueAt returns the line of the first byte from an offset on that is not white space or a comma.
func (f *lineFinder) lineOfValueAt(offset int64) int {
	f.line += bytes.Count(f.unread.Next(int(offset-f.offset)), []byte("\n"))
	f.offset = offset
	line := f.line
	for _, b := range f.unread.Bytes() {
		if strings.IndexByte(" \t\n,", b) < 0 {
			break
		} else if b == '\n' {
			line++
		}
	}
	return line
}
