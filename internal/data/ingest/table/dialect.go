package table

import (
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/unpack"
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

// A recordSource calls visit with each record of a file, and stops at the first error.
type recordSource func(visit func(record) error) error

// delimitedRecords returns the records of a delimited file.
func delimitedRecords(file unpack.File, spec *assayv1.DatasetSpec, delimiter byte) recordSource {
	return func(visit func(record) error) error {
		s, done, err := openScanner(file, spec, delimiter)
		if err != nil {
			return err
		}
		defer done()
		for err == nil && s.lines < int(spec.GetSkipLines()) {
			s.startRecord()
			_, err = s.readLine()
		}
		for err == nil {
			var r record
			r, err = s.next()
			if err == nil {
				err = visit(r)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
}

var errSampleIsFull = errors.New("the sample has enough records")

// A sample holds the first records of a file, split at one candidate delimiter.
type sample struct {
	source    recordSource
	delimiter byte
	records   []record
	broken    error   // the syntax error that ended the sample early, if any
	width     int     // the most common number of cells, without the empty columns that spreadsheets append
	fitting   int     // the number of records that have that width
	comments  int     // the number of records that are comments
	numeric   float64 // the share of the fitting records' cells that are numbers
}

// takeSample samples the first records of a source. delimiter is 0 if the source is not delimited text.
func takeSample(source recordSource, delimiter byte) (*sample, error) {
	s, size, widths, usual := &sample{source: source, delimiter: delimiter}, 0, map[int]int{}, 0
	err := source(func(r record) error {
		if filled(r.cells) == 0 {
			return nil
		}
		r.cells = slices.Clone(r.cells)
		s.records = append(s.records, r)
		// A tie goes to the width of the later records, because titles come first.
		widths[len(r.cells)]++
		if widths[len(r.cells)] >= widths[usual] {
			usual = len(r.cells)
		}
		for _, cell := range r.cells {
			size += len(cell) + 16
		}
		if len(s.records) == sampleRecords || size > sampleBytes && len(s.records) >= 4 {
			return errSampleIsFull
		}
		return nil
	})
	if errors.As(err, new(syntaxError)) {
		s.broken = err
	} else if err != nil && !errors.Is(err, errSampleIsFull) {
		return nil, err
	}
	for _, r := range s.records {
		for end := usual; len(r.cells) == usual && end > s.width; end-- {
			if r.cells[end-1] != "" {
				s.width = end
			}
		}
	}
	numberCells := 0
	for _, r := range s.records {
		if s.isComment(r.cells) {
			s.comments++
		} else if s.fits(r.cells) {
			s.fitting++
			numberCells += count(r.cells, isNumber)
		}
	}
	s.numeric = float64(numberCells) / float64(max(s.fitting*s.width, 1))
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
	case s.width == 1 && s.delimiter != 0:
		return first == "#" || strings.HasPrefix(first, "# ") || first[0] == '`' || len(cells) > 1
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
		return takeSample(delimitedRecords(file, spec, delimiter), delimiter)
	}
	var all []*sample
	for _, delimiter := range []byte("\t;|, ") {
		s, err := takeSample(delimitedRecords(file, spec, delimiter), delimiter)
		if err != nil {
			return nil, err
		}
		all = append(all, s)
		if best == nil || s.score() > best.score() {
			best = s
		}
	}
	// A delimiter that splits a line into too many cells is the right one if no other splits it at all.
	for _, s := range all {
		if best.score() == 0 && errors.Is(s.broken, errTooWide) {
			return s, nil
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
		if !s.fits(r.cells) {
			continue
		}
		for i := range s.width {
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
