package table

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A kind is the type that a file declares for a column.
type kind uint8

const (
	undeclared kind = iota // The cells decide, as in a CSV file.
	numbers
	text
	nominal // text that the file declares to be categories
)

// A heading describes one column of a sheet.
type heading struct {
	name  string // how options and other files refer to the column, usually in lower case
	title string // the name as the file spells it
	kind  kind
	// index is true for row numbers or pandas' index, which would leak the order of the file.
	index bool
	// list is the name of the list of which the column is one element, or is empty.
	list string
	// unreadable says what the column holds, if that cannot be written as text.
	unreadable string
}

// A sheet is one file of a table, in any format, presented as rows of normalised text.
type sheet struct {
	file    string
	unit    string // the word that error messages use for a position: "line" or "row"
	columns []heading
	headed  bool
	// delimiter is 0 unless the file is delimited text.
	delimiter byte
	rows      func(visit func(at int, cells []string) error) error

	positions map[string]int   // the index of each column, by its name
	groups    map[string][]int // the columns that each list or record was spread over, by its name in lower case
	numbered  [][]int          // the columns that each of the file's own columns was spread over, or nil
	folders   int              // how many of the last columns come from the names of folders

	// lenient makes rows count the lines that have the wrong number of cells, and go on.
	lenient bool
	// passed describes the rows that the latest call of rows did not visit.
	passed struct{ ragged, comments, blanks tally }
	// strayQuotes counts the quotes that the latest call of rows took for text, although they could enclose a cell.
	strayQuotes tally
}

// An opener opens the files of one table.
type opener struct {
	spec *assayv1.DatasetSpec
	// known lists names that the header is expected to contain.
	known []string
	// trained is nil unless the rows are read for a trained model, whose columns are then the known names.
	trained *dataset.Reading
	note    func(format string, args ...any)
	spool   *spool
}

var errNoRows = errors.New("the table has no rows")

// open opens one file of a table and finds its columns.
func (o *opener) open(file unpack.File) (s *sheet, err error) {
	head, err := file.Head()
	if err == nil {
		s, err = [...]func(unpack.File) (*sheet, error){
			Delimited: o.openDelimited, Parquet: o.openParquet, Workbook: o.openWorkbook, JSON: o.openJSON,
			ARFF: o.openARFF,
		}[FormatOf(file, head, o.spec.GetCharset())](file)
	}
	if err == nil {
		s.file = file.Name
		err = s.settleNames()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name, err)
	}
	return s, nil
}

// openParts opens the files of one split. A file without rows is passed over if another file has some, because
// programs that write a table in parts often leave an empty one.
func (o *opener) openParts(files []unpack.File, step func() error) (sheets []*sheet, _ error) {
	var empty []string
	var firstEmpty error
	for _, file := range files {
		s, err := o.open(file)
		if errors.Is(err, errNoRows) {
			empty, firstEmpty = append(empty, file.Name), cmp.Or(firstEmpty, err)
			continue
		} else if err := cmp.Or(err, step()); err != nil {
			return nil, err
		}
		sheets = append(sheets, s)
	}
	if len(sheets) == 0 {
		return nil, firstEmpty
	} else if len(empty) > 0 {
		o.note("these files have no rows: %s", List(empty))
	}
	return sheets, nil
}

// settleNames names any unnamed column by its number, and refuses duplicate names. It then puts the names in lower
// case, which is how they are matched, except for names that differ only in case.
func (s *sheet) settleNames() error {
	if s.headed && len(s.columns) > 2 && slices.Contains([]string{"", "Unnamed: 0"}, s.columns[0].title) {
		s.columns[0].index = true
	}
	exact, folded := make(map[string]int, len(s.columns)), make(map[string]int, len(s.columns))
	for i := range s.columns {
		h := &s.columns[i]
		h.title = strings.Clone(h.title)
		h.name = cmp.Or(h.title, "column "+strconv.Itoa(i+1))
		if err := checkText(h.title, shortenName); err != nil {
			return fmt.Errorf("the name of column %d: %w", i+1, err)
		} else if other := exact[h.name]; other != 0 {
			return advise(fmt.Errorf("columns %d and %d are both named %q", other, i+1, h.title), renameColumn)
		}
		exact[h.name] = i + 1
		folded[strings.ToLower(h.name)]++
	}
	s.positions = make(map[string]int, len(s.columns))
	for i := range s.columns {
		h := &s.columns[i]
		if lower := strings.ToLower(h.name); folded[lower] == 1 {
			h.name = lower
		}
		s.positions[h.name] = i
	}
	return nil
}

const maxTextBytes = 1 << 10

// checkText returns an error if a column name or a category is not valid UTF-8, or is too long for a manifest.
func checkText(text string, ifTooLong advice) error {
	if !utf8.ValidString(text) {
		return advise(fmt.Errorf("%.40q is not UTF-8", text), setCharset, saveAsUTF8)
	} else if len(text) > maxTextBytes {
		return advise(fmt.Errorf("%.40q... has %d bytes, and the limit is %d", text, len(text), maxTextBytes),
			ifTooLong)
	}
	return nil
}

// names returns the name of each column.
func (s *sheet) names() []string {
	names := make([]string, len(s.columns))
	for i, h := range s.columns {
		names[i] = h.name
	}
	return names
}

// listedAs returns the name by which an option refers to a column. That is the name of its list, if it is in one.
func (h heading) listedAs() string { return cmp.Or(h.list, h.name) }

// choices returns the names by which options can refer to the columns.
func (s *sheet) choices() (names []string) {
	for _, h := range s.columns {
		names = append(names, h.listedAs())
	}
	return slices.Compact(names)
}

// lookUp returns the columns that a name stands for: one column, or all those of a list or a record.
func (s *sheet) lookUp(name string) []int {
	name = Tidy(name)
	for _, spelling := range []string{name, strings.ToLower(name)} {
		if i, found := s.positions[spelling]; found && s.columns[i].list == "" {
			return []int{i}
		}
	}
	return s.groups[strings.ToLower(name)]
}

// find returns the columns that an option refers to, by name or by a number counted from 1.
func (s *sheet) find(option, name string) ([]int, error) {
	if found := s.lookUp(name); found != nil {
		return found, nil
	}
	switch n, err := strconv.Atoi(name); {
	case err != nil || n < 1:
	case s.numbered == nil && n <= len(s.columns):
		return []int{n - 1}, nil
	case n <= len(s.numbered):
		return s.numbered[n-1], nil
	}
	return nil, advise(fmt.Errorf("%s names %q, and %s has no such column: it has %s",
		option, name, s.file, List(s.choices())), nameAColumn)
}

// notePassed tells the user of the rows that the latest reading of the sheet passed over, or read in a special way.
func (s *sheet) notePassed(note func(string, ...any)) {
	if c := s.passed.comments; c.seen() {
		note("%s: comments are passed over, first on %s: %d of them", s.file, c.place, c.count)
	}
	if b := s.passed.blanks; b.seen() {
		note("%s: rows without any value are passed over, first on %s: %d of them", s.file, b.place, b.count)
	}
	if q := s.strayQuotes; q.seen() {
		note("%s: a quote that would swallow whole rows is read as text, first on %s: %d of them",
			s.file, q.place, q.count)
	}
}

// List joins names with commas for a message, and shortens a long list to its first names and a count of the rest.
func List(names []string) string {
	const most = 12
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// fewOfEach returns a function that passes on only the first few notes of each kind, so that a table in thousands of
// files does not give thousands of notes. finish counts the notes that were held back.
func fewOfEach(note func(string, ...any)) (limited func(string, ...any), finish func()) {
	const most = 12
	counts, held := map[string]int{}, 0
	limited = func(format string, args ...any) {
		counts[format]++
		if counts[format] > most {
			held++
			return
		}
		note(format, args...)
	}
	return limited, func() {
		if held > 0 {
			note("%d more notes like those above are not shown", held)
		}
	}
}
