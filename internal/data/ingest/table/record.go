package table

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Limits on a delimited file.
const (
	maxColumns   = 1 << 17
	maxLineBytes = 16 << 20
)

// A scanner splits text into records. encoding/csv would bound neither a record's size nor
// the rows that one stray quote swallows, and cannot split at runs of spaces.
type scanner struct {
	r         *bufio.Reader
	delimiter byte // a space stands for any run of spaces and tabs
	lines     int  // read so far
	first     int  // the line on which the latest record began
	left      int  // the bytes that this record may still take
	cells     []string
}

// A syntaxError is a fault of the text, as opposed to one of the file that holds it.
type syntaxError struct{ error }

func (s *scanner) errorf(format string, args ...any) error {
	return syntaxError{fmt.Errorf("line %d "+format, append([]any{s.first}, args...)...)}
}

func (s *scanner) readLine() (string, error) {
	var long []byte
	for {
		part, err := s.r.ReadSlice('\n')
		if s.left -= len(part); s.left < 0 {
			return "", s.errorf("starts a row of more than %d bytes, which is the limit; look for a quote that is never closed", maxLineBytes)
		}
		if full := errors.Is(err, bufio.ErrBufferFull); full || long != nil {
			if long = append(long, part...); full {
				continue
			}
			part = long
		}
		if err != nil && (len(part) == 0 || !errors.Is(err, io.EOF)) {
			return "", err
		}
		s.lines++
		return strings.TrimSuffix(string(part), "\n"), nil
	}
}

// next returns the cells of the next record that has anything in it, or io.EOF. The slice
// lasts until the next call.
func (s *scanner) next() ([]string, error) {
	for {
		s.first, s.left, s.cells = s.lines+1, maxLineBytes, s.cells[:0]
		line, err := s.readLine()
		for more := err == nil; more; {
			var cell string
			if cell, line, more, err = s.cut(line); len(s.cells) > maxColumns {
				return nil, s.errorf("has more than %d cells, which is the limit", maxColumns)
			}
			s.cells = append(s.cells, tidy(cell))
		}
		if err != nil {
			return nil, err
		} else if filled(s.cells) > 0 {
			return s.cells, nil
		}
	}
}

func (s *scanner) trimLeft(text string) string {
	for text != "" && (text[0] == ' ' || text[0] == '\t' && s.delimiter != '\t') {
		text = text[1:]
	}
	return text
}

// split takes a cell without quotes off the line.
func (s *scanner) split(line string) (cell, rest string, more bool) {
	for i := range len(line) {
		if line[i] == s.delimiter || line[i] == '\t' && s.delimiter == ' ' {
			rest = s.trimLeft(line[i+1:])
			return line[:i], rest, s.delimiter != ' ' || rest != ""
		}
	}
	return line, "", false
}

// cut takes a cell off the line, and reads on if its quotes hold line breaks.
func (s *scanner) cut(line string) (cell, rest string, more bool, err error) {
	if line = s.trimLeft(line); line == "" || line[0] != '"' {
		cell, rest, more = s.split(line)
		return cell, rest, more, nil
	}
	var quoted strings.Builder
	startedOn := s.lines
	for rest = line[1:]; ; {
		text, after, found := strings.Cut(rest, `"`)
		quoted.WriteString(text)
		if !found {
			quoted.WriteByte('\n')
			if rest, err = s.readLine(); errors.Is(err, io.EOF) {
				err = s.errorf("opens a quote that is never closed; close it, or remove it")
			}
			if err != nil {
				return "", "", false, err
			}
		} else if rest, found = strings.CutPrefix(after, `"`); found {
			quoted.WriteByte('"')
		} else {
			break
		}
	}
	if s.delimiter != ' ' {
		rest = s.trimLeft(rest)
	}
	if tail, rest, more := s.split(rest); tail == "" {
		return quoted.String(), rest, more, nil
	} else if s.lines != startedOn {
		return "", "", false, s.errorf("opens a quote that runs into the middle of a cell on line %d; close it, or remove it", s.lines)
	}
	cell, rest, more = s.split(line) // the quotes are part of the text, as in: "Best" buy
	return cell, rest, more, nil
}

// tidy gives a cell one spelling: single plain spaces between its words, and composed accents.
func tidy(cell string) string {
	for i := range len(cell) {
		if b := cell[i]; b <= ' ' || b >= utf8.RuneSelf {
			isSpace := func(r rune) bool { return r <= ' ' || unicode.IsSpace(r) || r == '\ufeff' }
			return norm.NFC.String(strings.Join(strings.FieldsFunc(cell, isSpace), " "))
		}
	}
	return cell
}

func filled(cells []string) (n int) {
	for _, cell := range cells {
		if cell != "" {
			n++
		}
	}
	return n
}
