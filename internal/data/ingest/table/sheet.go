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
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A sheet is one file of a table, whatever its format, as rows of tidy text.
type sheet struct {
	file       string
	unit       string // what the numbers of its rows count: "line" or "row"
	names      []string
	headed     bool
	index      bool           // the first column holds row numbers, which would give away the order of the file
	unreadable map[int]string // the types of the columns that have no value as text
	// Where 1.234 is all that there is to go by, it has a decimal point, except in the
	// dialect of those who write a decimal comma.
	semicolons bool
	rows       func(visit func(at int, cells []string) error) error
}

// openSheet reads the start of a file. known is names that its header would have.
func openSheet(file unpack.File, spec *assayv1.DatasetSpec, known []string, note func(string, ...any)) (s *sheet, err error) {
	head, err := file.Head()
	if err == nil && IsParquet(head) {
		s, err = openParquet(file)
	} else if err == nil {
		s, err = openDelimited(file, spec, known, note)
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

func openDelimited(file unpack.File, spec *assayv1.DatasetSpec, known []string, note func(string, ...any)) (*sheet, error) {
	sample, err := sniff(file, spec)
	switch {
	case err != nil:
		return nil, err
	case sample.broken != nil:
		return nil, sample.broken
	case len(sample.records) == 0:
		return nil, errors.New("it has no rows")
	}
	start, names, err := sample.findStart(spec, known)
	if err != nil {
		return nil, err
	} else if start == len(sample.records) {
		return nil, errors.New("it has a header and no rows")
	}
	s := &sheet{unit: "line", names: make([]string, sample.width), headed: names != nil, semicolons: sample.delimiter == ';'}
	copy(s.names, names)
	s.names[0] = strings.TrimPrefix(s.names[0], "# ") // as numpy.savetxt writes a header
	firstLine := sample.records[start].line
	if !s.headed {
		note("%s has no header: its data starts on line %d", file.Name, firstLine)
	} else if start > 1 {
		note("%s: line %d is the header, and what is above it is passed over", file.Name, sample.records[start-1].line)
	}
	sample.records = nil
	s.rows = func(visit func(int, []string) error) error {
		return scan(file, spec, sample.delimiter, func(line int, cells []string) error {
			switch {
			case line < firstLine || sample.isRemark(cells):
				return nil
			case !sample.fits(cells):
				return fmt.Errorf("line %d has %d cells, and the table has %d columns; mend the line, with quotes around any cell that holds a %q, or set delimiter",
					line, len(cells), sample.width, sample.delimiter)
			}
			return visit(line, cells[:sample.width])
		})
	}
	return s, nil
}

// settleNames puts names in lower case, which is how they are matched, unless two differ in
// nothing else.
func (s *sheet) settleNames() error {
	s.index = s.headed && len(s.names) > 2 && slices.Contains([]string{"", "Unnamed: 0"}, s.names[0])
	exact, folded := map[string]int{}, map[string]int{}
	for i, name := range s.names {
		s.names[i] = cmp.Or(strings.Clone(name), "column "+strconv.Itoa(i+1))
		if err := checkText(name); err != nil {
			return fmt.Errorf("the name of column %d: %w", i+1, err)
		} else if other := exact[s.names[i]]; other != 0 {
			return fmt.Errorf("columns %d and %d are both named %q; rename one", other, i+1, name)
		}
		exact[s.names[i]] = i + 1
		folded[strings.ToLower(s.names[i])]++
	}
	for i, name := range s.names {
		if lower := strings.ToLower(name); folded[lower] == 1 {
			s.names[i] = lower
		}
	}
	return nil
}

const maxTextBytes = 1 << 10

// checkText reports whether a name or a category can go into a manifest.
func checkText(text string) error {
	if !utf8.ValidString(text) {
		return fmt.Errorf("%.40q is not UTF-8; set charset, to windows-1252 for a Western spreadsheet, or save the file as UTF-8", text)
	} else if len(text) > maxTextBytes {
		return fmt.Errorf("%.40q... has %d bytes, and the limit is %d; list a column of free text under ignore", text, len(text), maxTextBytes)
	}
	return nil
}

// positions maps each name to its column.
func (s *sheet) positions() map[string]int {
	at := make(map[string]int, len(s.names))
	for i, name := range s.names {
		at[name] = i
	}
	return at
}

// find returns the column that the user means by a name, or by a number from 1.
func (s *sheet) find(option, name string) (int, error) {
	if i := slices.Index(s.names, tidy(name)); i >= 0 {
		return i, nil
	} else if i := slices.Index(s.names, strings.ToLower(tidy(name))); i >= 0 {
		return i, nil
	} else if n, err := strconv.Atoi(name); err == nil && n >= 1 && n <= len(s.names) {
		return n - 1, nil
	}
	return 0, fmt.Errorf("%s names %q, and %s has no such column; it has %s", option, name, s.file, List(s.names))
}

// List spells out a few of many names.
func List(names []string) string {
	const most = 12
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// A view is a sheet whose columns are picked and put in order.
type view struct {
	*sheet
	picks []int
}

// A place is where a row stands.
type place struct {
	*sheet
	at int
}

func (p place) String() string { return fmt.Sprintf("%s %d", p.unit, p.at) }

func newView(s *sheet, picks []int) (view, error) {
	for _, i := range picks {
		if kind, ok := s.unreadable[i]; ok {
			return view{}, fmt.Errorf("%s: column %q has the type %s, which is neither a number nor text; list it under ignore", s.file, s.names[i], kind)
		}
	}
	return view{s, picks}, nil
}

// A passedOn error needs no name of a file in front: it has one, or is not about a file.
type passedOn struct{ error }

func (v view) each(visit func(place, []string) error) error {
	picked := make([]string, len(v.picks))
	err := v.rows(func(at int, cells []string) error {
		for k, i := range v.picks {
			picked[k] = cells[i]
		}
		return visit(place{v.sheet, at}, picked)
	})
	if passed, ok := errors.AsType[passedOn](err); ok {
		return passed.error
	} else if err != nil {
		return fmt.Errorf("%s: %w", v.file, err)
	}
	return nil
}

func unlocated(err error) error {
	if err == nil {
		return nil
	}
	return passedOn{err}
}
