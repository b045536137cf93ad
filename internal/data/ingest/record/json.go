package record

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"unicode/utf8"
)

// eachJSON reads JSON objects that follow one another, as in JSON Lines, or that stand in a list.
func eachJSON(file string, text io.Reader, visit func(Record) error) error {
	limit := &rowLimit{r: text}
	limit.startRow()
	buffered := bufio.NewReaderSize(limit, 64<<10)
	start, err := buffered.Peek(4096)
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", file, err)
	}
	start = bytes.TrimSpace(start)
	isList := bytes.HasPrefix(start, []byte("["))
	if len(start) > 0 && !isList && start[0] != '{' {
		return fmt.Errorf("%s starts with %.20q, and must be JSON Lines, a JSON list, Parquet, "+
			"or a table whose name ends in .csv or .tsv; save it as UTF-8, "+
			`and put prose in rows such as {"text": "..."}`, file, start)
	}
	lines := &lineFinder{line: 1}
	decoder := json.NewDecoder(io.TeeReader(buffered, &lines.unread))
	if isList {
		_, _ = decoder.Token() // This is the bracket that Peek has seen.
	}
	for decoder.More() {
		limit.startRow()
		from := decoder.InputOffset()
		var raw json.RawMessage
		err := decoder.Decode(&raw)
		r := Record{Place: place(file, lines.lineOfValueAt(from))}
		if err == nil {
			r.Fields, err = fieldsOf(raw)
		} else if _, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax ||
			errors.Is(err, io.ErrUnexpectedEOF) {
			err = fmt.Errorf("the row is not valid JSON: %w", err)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", r.Place, err)
		} else if err := visit(r); err != nil {
			return err
		}
	}
	if err := checkEnd(decoder, isList); err != nil {
		return fmt.Errorf("%s: %w", place(file, lines.lineOfValueAt(decoder.InputOffset())), err)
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
	return errors.New(
		`more follows the list of rows; each line of JSON Lines must be an object, such as {"text": "..."}`)
}

// fieldsOf returns the members of a JSON object, without those that are null.
func fieldsOf(raw json.RawMessage) (fields map[string]json.RawMessage, err error) {
	if !utf8.Valid(raw) { // Package json would silently replace the bad bytes.
		return nil, errNotUTF8
	} else if raw[0] != '{' {
		return nil, errors.New(`the row must be an object, such as {"messages": [...]} or {"text": "..."}`)
	}
	err = json.Unmarshal(raw, &fields)
	maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	return fields, err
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
