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

// A sheet is one file of a table, delimited or Parquet, presented as rows of normalised text.
type sheet struct {
	file       string
	unit       string // the word that error messages use for a position: "line" or "row"
	names      []string
	headed     bool
	index      bool           // The first column holds row numbers, which would leak the order of the file.
	unreadable map[int]string // the type name of each column that cannot be written as text
	// semicolons is true if the delimiter is a semicolon, which suggests decimal commas. In such a file, a lone 1.234
	// is ambiguous. In any other file, its point is taken as the decimal mark.
	semicolons bool
	rows       func(visit func(at int, cells []string) error) error
}

// openSheet opens one file of a table and finds its columns. known lists names that the header is expected to contain.
func openSheet(file unpack.File, spec *assayv1.DatasetSpec, known []string,
	note func(string, ...any)) (s *sheet, err error) {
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

func openDelimited(file unpack.File, spec *assayv1.DatasetSpec, known []string,
	note func(string, ...any)) (*sheet, error) {
	sample, err := sniff(file, spec)
	switch {
	case err != nil:
		return nil, err
	case sample.broken != nil:
		return nil, sample.broken
	case len(sample.records) == 0:
		return nil, errors.New("the table has no rows")
	}
	start, names, err := sample.findStart(spec, known)
	if err != nil {
		return nil, err
	} else if start == len(sample.records) {
		return nil, errors.New("the table has a header and no rows")
	}
	s := &sheet{
		unit: "line", names: make([]string, sample.width), headed: names != nil, semicolons: sample.delimiter == ';',
	}
	copy(s.names, names)
	s.names[0] = strings.TrimPrefix(s.names[0], "# ") // numpy.savetxt writes its header as a comment.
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
			case line < firstLine || sample.isComment(cells):
				return nil
			case !sample.fits(cells):
				return fmt.Errorf("line %d has %d cells, and the table has %d columns; "+
					"mend the line, with quotes around any cell that holds a %q, or set delimiter",
					line, len(cells), sample.width, sample.delimiter)
			}
			return visit(line, cells[:sample.width])
		})
	}
	return s, nil
}

// settleNames names any unnamed column by its number, and refuses duplicate names. It then puts the names in lower
// case, which is how they are matched, except for names that differ only in case.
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

// checkText returns an error if a column name or a category is not valid UTF-8, or is too long for a manifest.
func checkText(text string) error {
	if !utf8.ValidString(text) {
		return fmt.Errorf("%.40q is not UTF-8; set charset, to windows-1252 for a Western spreadsheet, "+
			"or save the file as UTF-8", text)
	} else if len(text) > maxTextBytes {
		return fmt.Errorf("%.40q... has %d bytes, and the limit is %d; list a column of free text under ignore",
			text, len(text), maxTextBytes)
	}
	return nil
}

// positions returns a map from each column name to the column's index.
func (s *sheet) positions() map[string]int {
	at := make(map[string]int, len(s.names))
	for i, name := range s.names {
		at[name] = i
	}
	return at
}

// find returns the index of the column that an option refers to, by name or by a number counted from 1.
func (s *sheet) find(option, name string) (int, error) {
	if i := slices.Index(s.names, Tidy(name)); i >= 0 {
		return i, nil
	} else if i := slices.Index(s.names, strings.ToLower(Tidy(name))); i >= 0 {
		return i, nil
	} else if n, err := strconv.Atoi(name); err == nil && n >= 1 && n <= len(s.names) {
		return n - 1, nil
	}
	return 0, fmt.Errorf("%s names %q, and %s has no such column; it has %s", option, name, s.file, List(s.names))
}

// List joins names with commas for a message, and shortens a long list to its first names and a count of the rest.
func List(names []string) string {
	const most = 12
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// A view is a selection of a sheet's columns, in a chosen order.
type view struct {
	*sheet
	picks []int
}

// A place is the position of a row: its sheet, and its line or row number.
type place struct {
	*sheet
	at int
}

func (p place) String() string { return fmt.Sprintf("%s %d", p.unit, p.at) }

func newView(s *sheet, picks []int) (view, error) {
	for _, i := range picks {
		if kind, ok := s.unreadable[i]; ok {
			return view{}, fmt.Errorf("%s: column %q has the type %s, which is neither a number nor text; "+
				"list it under ignore", s.file, s.names[i], kind)
		}
	}
	return view{s, picks}, nil
}

// A passedOn error is returned by view.each without a file name in front, because the error already names its file or
// is not about a file.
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
