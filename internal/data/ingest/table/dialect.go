package table

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/charset"
	"github.com/assay/assay/internal/data/ingest/unpack"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// The start of a file decides how all of it is read.
const (
	sampleRecords = 200
	sampleBytes   = 4 << 20
)

// Delimiter returns the byte that the option of that name stands for.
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

// scan calls visit with each record, until it returns an error. io.EOF ends it with none.
func scan(file unpack.File, spec *assayv1.DatasetSpec, delimiter byte, visit func(line int, cells []string) error) error {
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
		if cells, err = s.next(); err == nil {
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

// A sample is the first records of a file, split at one delimiter.
type sample struct {
	delimiter byte
	records   []record
	broken    error // what ended it early
	width     int   // of most records, without the empty columns that spreadsheets add at the end
	fitting   int   // records of that width
	remarks   int
	numeric   float64 // the share of the fitting records' cells that are numbers
}

func takeSample(file unpack.File, spec *assayv1.DatasetSpec, delimiter byte) (*sample, error) {
	s, size, widths, usual := &sample{delimiter: delimiter}, 0, map[int]int{}, 0
	s.broken = scan(file, spec, delimiter, func(line int, cells []string) error {
		s.records = append(s.records, record{line, slices.Clone(cells)})
		// A tie goes to the later records, since titles come first.
		if widths[len(cells)]++; widths[len(cells)] >= widths[usual] {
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
		if s.isRemark(r.cells) {
			s.remarks++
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

// isRemark reports whether a record is a comment or a code fence. A # may also start a row's
// first value, as it does a colour's.
func (s *sample) isRemark(cells []string) bool {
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

// score is higher for a likelier delimiter. Numbers break a tie: 1,5;2,5 splits evenly at
// commas too, but into nonsense.
func (s *sample) score() float64 {
	switch {
	case s.width < 2, s.delimiter == ' ' && s.numeric == 0:
		return 0
	case s.delimiter == ' ': // spaces also come after commas, and inside text
		return float64(s.fitting) - 1 + s.numeric
	}
	return float64(s.fitting) + s.numeric
}

// sniff returns the sample of the delimiter that suits the file best.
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
		if all = append(all, s); best == nil || s.score() > best.score() {
			best = s
		}
	}
	// 1,5 2,5 is two numbers, and 1, 5 is too.
	if spaced := all[len(all)-1]; best.delimiter == ',' && spaced.width >= 2 && spaced.fitting >= best.fitting && spaced.numeric > best.numeric {
		return spaced, nil
	}
	return best, nil
}

// A Verdict says whether a text file is a table.
type Verdict int

// The verdicts.
const (
	Prose  Verdict = iota
	Unsure         // its lines split evenly, but into nothing but words
	Tabular
)

// Judge looks at the start of a text file.
func Judge(file unpack.File, spec *assayv1.DatasetSpec) (Verdict, error) {
	s, err := sniff(file, spec)
	if err != nil || s.score() == 0 {
		return Prose, err
	}
	// A table with faults must get a table's errors, and not be trained on as prose.
	rows := len(s.records) - s.remarks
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
