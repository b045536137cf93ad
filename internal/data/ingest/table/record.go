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

// These limit the number of cells and of bytes in one record of a delimited file.
const (
	maxColumns   = 1 << 17
	maxLineBytes = 16 << 20
)

// A scanner splits delimited text into records. It exists because encoding/csv limits neither the size of a record
// nor the number of rows that one stray quote swallows, and cannot split at runs of spaces.
type scanner struct {
	r         *bufio.Reader
	delimiter byte // A space stands for any run of spaces and tabs.
	lines     int  // the number of lines read so far
	first     int  // the line on which the latest record began
	left      int  // the number of bytes that the current record may still take
	cells     []string
}

// A syntaxError is a mistake in the text of a table, as opposed to a failure to read its file.
type syntaxError struct{ error }

func (s *scanner) errorf(format string, args ...any) error {
	return syntaxError{fmt.Errorf("line %d "+format, append([]any{s.first}, args...)...)}
}

func (s *scanner) readLine() (string, error) {
	var long []byte
	for {
		part, err := s.r.ReadSlice('\n')
		s.left -= len(part)
		if s.left < 0 {
			return "", s.errorf("starts a row of more than %d bytes, which is the limit; "+
				"look for a quote that is never closed", maxLineBytes)
		}
		if full := errors.Is(err, bufio.ErrBufferFull); full || long != nil {
			long = append(long, part...)
			if full {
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

// next returns the cells of the next record that is not blank, or io.EOF. The slice is valid until the next call.
func (s *scanner) next() ([]string, error) {
	for {
		s.first, s.left, s.cells = s.lines+1, maxLineBytes, s.cells[:0]
		line, err := s.readLine()
		for more := err == nil; more; {
			var cell string
			cell, line, more, err = s.cut(line)
			if len(s.cells) > maxColumns {
				return nil, s.errorf("has more than %d cells, which is the limit", maxColumns)
			}
			s.cells = append(s.cells, Tidy(cell))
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

// split removes the first cell from a line, ignoring quotes. more reports whether another cell follows.
func (s *scanner) split(line string) (cell, rest string, more bool) {
	for i := range len(line) {
		if line[i] == s.delimiter || line[i] == '\t' && s.delimiter == ' ' {
			rest = s.trimLeft(line[i+1:])
			return line[:i], rest, s.delimiter != ' ' || rest != ""
		}
	}
	return line, "", false
}

// cut removes the first cell from a line. If that cell is quoted and contains line breaks, cut reads further lines.
func (s *scanner) cut(line string) (cell, rest string, more bool, err error) {
	line = s.trimLeft(line)
	if line == "" || line[0] != '"' {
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
			rest, err = s.readLine()
			if errors.Is(err, io.EOF) {
				err = s.errorf("opens a quote that is never closed; close it, or remove it")
			}
			if err != nil {
				return "", "", false, err
			}
			continue
		}
		rest, found = strings.CutPrefix(after, `"`)
		if !found {
			break
		}
		quoted.WriteByte('"') // A doubled quote stands for one.
	}
	if s.delimiter != ' ' {
		rest = s.trimLeft(rest)
	}
	if tail, rest, more := s.split(rest); tail == "" {
		return quoted.String(), rest, more, nil
	} else if s.lines != startedOn {
		return "", "", false, s.errorf("opens a quote that runs into the middle of a cell on line %d; "+
			"close it, or remove it", s.lines)
	}
	cell, rest, more = s.split(line) // The quotes are part of the text, as in: "Best" buy
	return cell, rest, more, nil
}

// Tidy normalises a cell: it trims the ends, leaves single plain spaces between words, and composes accents (NFC).
func Tidy(cell string) string {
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
