package table

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/sys/charset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// The delimiter and the header of a file are chosen from a sample of its first records, within these limits.
const (
	sampleRecords = 200
	sampleBytes   = 4 << 20
)

// Delimiter returns the byte that a value of the delimiter option stands for. ok is false for an invalid value.
func Delimiter(option string) (delimiter byte, ok bool) {
	switch {
	case option == "tab" || option == `\t`:
		return '\t', true
	case option == "space":
		return ' ', true
	case len(option) != 1 || strings.ContainsAny(option, "\"\r\n"):
		return 0, false
	}
	return option[0], true
}

// scan calls visit with each record of a delimited file, and stops at the first error. If visit returns io.EOF, scan
// stops and returns nil.
func scan(file unpack.File, spec *assayv1.DatasetSpec, delimiter byte,
	visit func(line int, cells []string) error) error {
	r, err := file.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	s := &scanner{r: bufio.NewReaderSize(charset.Decode(r.Reader, spec.GetCharset()), 64<<10), delimiter: delimiter}
	for err == nil && s.lines < int(spec.GetSkipLines()) {
		s.left = maxLineBytes
		_, err = s.readLine()
	}
	for err == nil {
		var cells []string
		cells, err = s.next()
		if err == nil {
			err = visit(s.first, cells)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

type record struct {
	line  int
	cells []string
}

// A sample holds the first records of a file, split at one candidate delimiter.
type sample struct {
	delimiter byte
	records   []record
	broken    error   // the syntax error that ended the sample early, if any
	width     int     // the most common number of cells, without the empty columns that spreadsheets append
	fitting   int     // the number of records that have that width
	comments  int     // the number of records that are comments
	numeric   float64 // the share of the fitting records' cells that are numbers
}

func takeSample(file unpack.File, spec *assayv1.DatasetSpec, delimiter byte) (*sample, error) {
	s, size, widths, usual := &sample{delimiter: delimiter}, 0, map[int]int{}, 0
	s.broken = scan(file, spec, delimiter, func(line int, cells []string) error {
		s.records = append(s.records, record{line, slices.Clone(cells)})
		// A tie goes to the width of the later records, because titles come first.
		widths[len(cells)]++
		if widths[len(cells)] >= widths[usual] {
			usual = len(cells)
		}
		for _, cell := range cells {
			size += len(cell) + 16
		}
		if len(s.records) == sampleRecords || size > sampleBytes && len(s.records) >= 4 {
			return io.EOF
		}
		return nil
	})
	if s.broken != nil && !errors.As(s.broken, new(syntaxError)) {
		return nil, s.broken
	}
	for _, r := range s.records {
		for len(r.cells) == usual && filled(r.cells[s.width:]) > 0 {
			s.width++
		}
	}
	numbers := 0
	for _, r := range s.records {
		if s.isComment(r.cells) {
			s.comments++
		} else if s.fits(r.cells) {
			s.fitting++
			numbers += count(r.cells, isNumber)
		}
	}
	s.numeric = float64(numbers) / float64(max(s.fitting*s.width, 1))
	return s, nil
}

func count(cells []string, is func(string) bool) (n int) {
	for _, cell := range cells {
		if is(cell) {
			n++
		}
	}
	return n
}

func (s *sample) fits(cells []string) bool {
	return len(cells) >= s.width && filled(cells[s.width:]) == 0
}

// isComment reports whether a record is a comment line or a Markdown code fence. A leading # is not enough, because a
// row's first value may also start with #, as a hex colour does.
func (s *sample) isComment(cells []string) bool {
	first := cells[0]
	switch {
	case !strings.HasPrefix(first, "#") && !strings.HasPrefix(first, "```"):
		return false
	case len(cells) == 1:
		return true
	case s.delimiter == ' ':
		return first == "#" || count(cells, isNumber) == 0 || isNumber(first[1:])
	}
	return strings.HasPrefix(first, "# ") && !s.fits(cells)
}

// score rates how likely the sample's delimiter is to be the right one. The share of numeric cells breaks a tie:
// "1,5;2,5" splits evenly at commas too, but gives the cell "5;2".
func (s *sample) score() float64 {
	switch {
	case s.width < 2, s.delimiter == ' ' && s.numeric == 0:
		return 0
	case s.delimiter == ' ': // Spaces also follow commas and occur in text, so they lose a tie.
		return float64(s.fitting) - 1 + s.numeric
	}
	return float64(s.fitting) + s.numeric
}

// sniff samples the file with each usual delimiter, and returns the sample that scores best. If the delimiter option
// is set, only that delimiter is tried.
func sniff(file unpack.File, spec *assayv1.DatasetSpec) (best *sample, err error) {
	if delimiter, ok := Delimiter(spec.GetDelimiter()); ok {
		return takeSample(file, spec, delimiter)
	}
	var all []*sample
	for _, delimiter := range []byte("\t;|, ") {
		s, err := takeSample(file, spec, delimiter)
		if err != nil {
			return nil, err
		}
		all = append(all, s)
		if best == nil || s.score() > best.score() {
			best = s
		}
	}
	// Both "1,5 2,5" and "1, 5" hold two numbers. Spaces beat commas only if they give a larger share of numbers.
	spaced := all[len(all)-1]
	if best.delimiter == ',' && spaced.width >= 2 && spaced.fitting >= best.fitting && spaced.numeric > best.numeric {
		return spaced, nil
	}
	return best, nil
}

// A Verdict says whether a text file is a table.
type Verdict int

// These are the verdicts that Judge can reach.
const (
	Prose  Verdict = iota
	Unsure         // The lines split evenly, but no column is numeric.
	Tabular
)

// Judge decides from the first records of a text file whether the file is a table or prose.
func Judge(file unpack.File, spec *assayv1.DatasetSpec) (Verdict, error) {
	s, err := sniff(file, spec)
	if err != nil || s.score() == 0 {
		return Prose, err
	}
	// The test is lenient, so that a table with some bad rows gets a table's errors and is not trained on as prose.
	rows := len(s.records) - s.comments
	switch {
	case 2*s.fitting > rows && s.fitting >= 2 && slices.Contains(s.numberColumns(s.records), true):
		return Tabular, nil
	case 10*s.fitting >= 9*rows && s.fitting >= 5 && s.delimiter != ' ':
		return Unsure, nil
	}
	return Prose, nil
}

// numberColumns reports for each column whether most of its values are numbers.
func (s *sample) numberColumns(records []record) []bool {
	votes, numeric := make([]int, s.width), make([]bool, s.width)
	for _, r := range records {
		for i := 0; s.fits(r.cells) && i < s.width; i++ {
			if isNumber(r.cells[i]) {
				votes[i]++
			} else if !isMissing(r.cells[i]) {
				votes[i]--
			}
			numeric[i] = votes[i] > 0
		}
	}
	return numeric
}
