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

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/sys/charset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// maxColumns is the limit on the columns of a table, not counting the label.
	maxColumns = 1 << 17
	// MaxRowBytes is the limit on the size of one row in a file of text.
	MaxRowBytes = 16 << 20
)

var errTooWide = fmt.Errorf("the table has more than %d columns besides its label, which is the limit", maxColumns)

// A record is one row of a file, before it is known whether the row is a title, the header or data.
type record struct {
	line  int
	cells []string
	// quoted is true if the first cell stood in quotes.
	quoted bool
	// strayQuote is true if the record has a quote that was taken for text, although it could open a cell.
	strayQuote bool
}

// A scanner splits delimited text into records. It exists because encoding/csv limits neither the size of a record
// nor the number of rows that one stray quote swallows, and cannot split at runs of spaces.
type scanner struct {
	r         *bufio.Reader
	delimiter byte // A space stands for any run of spaces and tabs.
	lines     int  // the number of lines read so far
	first     int  // the line on which the latest record began
	left      int  // the number of bytes that the current record may still take
	// quotes is the value of the quotes option. If it is nil, quotes enclose cells unless that would swallow rows.
	quotes *bool

	cells, previous []string // the cells of the latest record, and of the one before it
	spanned         []string // the lines of the latest record
	pending         []string // lines that are still to be returned, each as a record in which quotes are text
}

// openScanner returns a scanner of a file's text, and a function that closes the file.
func openScanner(file unpack.File, spec *assayv1.DatasetSpec, delimiter byte) (_ *scanner, done func(), _ error) {
	r, err := file.Open()
	if err != nil {
		return nil, nil, err
	}
	text := bufio.NewReaderSize(charset.Decode(r.Reader, spec.GetCharset()), 16<<10)
	return &scanner{r: text, delimiter: delimiter, quotes: spec.Quotes}, r.Close, nil
}

// A syntaxError is a mistake in the text of a table, as opposed to a failure to read its file.
type syntaxError struct{ error }

func (e syntaxError) Unwrap() error { return e.error }

// mistake returns a syntaxError about the latest record. what continues the words "line N".
func (s *scanner) mistake(what string, alternatives ...advice) error {
	return syntaxError{advise(fmt.Errorf("line %d %s", s.first, what), alternatives...)}
}

func (s *scanner) startRecord() { s.first, s.left, s.spanned = s.lines+1, MaxRowBytes, s.spanned[:0] }

func (s *scanner) readLine() (string, error) {
	var long []byte
	for {
		part, err := s.r.ReadSlice('\n')
		s.left -= len(part)
		if s.left < 0 {
			return "", s.mistake(fmt.Sprintf("starts a row of more than %d bytes, which is the limit", MaxRowBytes),
				closeRow)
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
		line := strings.TrimSuffix(string(part), "\n")
		if len(s.spanned) <= maxSpannedLines {
			s.spanned = append(s.spanned, line)
		}
		return line, nil
	}
}

// next returns the next record that is not an empty line, or io.EOF. The cells are valid until the next call.
func (s *scanner) next() (r record, err error) {
	if filled(s.cells) > 0 {
		s.cells, s.previous = s.previous, s.cells
	}
	for {
		if len(s.pending) > 0 {
			s.first++
			s.cells, err = s.cutAll(s.cells, s.pending[0], false)
			r, s.pending = record{line: s.first, cells: s.cells}, s.pending[1:]
		} else {
			r, err = s.readRecord()
		}
		if err != nil || r.quoted || len(r.cells) > 1 || r.cells[0] != "" {
			return r, err
		}
	}
}

// readRecord reads one line, or more if a quoted cell has line breaks.
func (s *scanner) readRecord() (record, error) {
	s.startRecord()
	line, err := s.readLine()
	if err != nil {
		return record{}, err
	}
	s.cells, err = s.cutAll(s.cells, line, s.quotes == nil || *s.quotes)
	r := record{line: s.first, quoted: strings.HasPrefix(s.trimLeft(line), `"`)}
	isSound := err == nil
	switch {
	case s.quotes != nil || isSound && len(s.spanned) == 1 || s.left < 0:
	case !isSound && !errors.As(err, new(syntaxError)), !s.swallowsRows():
	case s.delimiter == '\t': // Programs that write tabs seldom quote, so a quote is more likely to be an inch mark.
		s.cells, err = s.cutAll(s.cells, line, false)
		s.pending, r.strayQuote = s.spanned[1:], true
	case isSound:
		err = s.mistake(fmt.Sprintf("opens a quote that closes on line %d, and each of those lines could be a row",
			s.lines), quotesAreText, quotesEnclose)
	}
	r.cells = s.cells
	return r, err
}

// maxSpannedLines is the most lines of one record that are tested for being rows of their own.
const maxSpannedLines = 1 << 20

// swallowsRows reports whether each line of the latest record would be a row like the previous one if quotes were
// text. Such a line has as many cells. Unless tabs separate them, it also has no text where that row has a number.
func (s *scanner) swallowsRows() bool {
	if len(s.previous) < 2 || len(s.spanned) > maxSpannedLines {
		return false
	}
	var cells []string
	for _, line := range s.spanned {
		cells, _ = s.cutAll(cells, line, false) // A line with too many cells fails the next test.
		if line == "" {
			continue
		} else if len(cells) != len(s.previous) {
			return false
		}
		for i, cell := range cells {
			bare := strings.Trim(cell, `"`)
			if isNumber(s.previous[i]) && !isNumber(bare) && !isMissing(bare) && s.delimiter != '\t' {
				return false
			}
		}
	}
	return true
}

// cutAll splits a line into normalised cells, and reuses the memory of into. Unless quoting is set, quotes are text.
func (s *scanner) cutAll(into []string, line string, quoting bool) (cells []string, err error) {
	cells = into[:0]
	for more := true; more; {
		if len(cells) > maxColumns {
			return cells, syntaxError{LineError{s.first, errTooWide}}
		}
		var cell string
		cell, line, more, err = s.cut(line, quoting)
		cells = append(cells, Tidy(cell))
	}
	return cells, err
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
func (s *scanner) cut(line string, quoting bool) (cell, rest string, more bool, err error) {
	line = s.trimLeft(line)
	if line == "" || line[0] != '"' || !quoting {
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
				err = s.mistake("opens a quote that is never closed", closeQuote, quotesAreText)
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
		return "", "", false, s.mistake(
			fmt.Sprintf("opens a quote that runs into the middle of a cell on line %d", s.lines),
			closeQuote, quotesAreText)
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
