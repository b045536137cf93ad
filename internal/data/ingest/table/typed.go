package table

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/data/ingest/unpack"
)

// Parquet and JSON declare the types of their values, and may nest them. Every value is still written as text, as in
// a CSV file, so that all formats are read by the same rules and give the same hash.

// A field is a value that each row of a typed file has: a column, a member of a record, or a whole list.
type field struct {
	heading        // The title is the field's path, such as address.city.
	top     string // the name of the file's own column that holds the field
	length  int    // the number of elements if the field is a list, and otherwise 0
	firstAt int    // the first row in which the list had that length
	shape   []int  // the list's length at each depth
}

// elementSeparator joins the elements of a list in one cell. Normalised text has no control characters.
const elementSeparator = "\x1f"

// seeList records that a row has a list of n elements in a field.
func (f *field) seeList(unit string, at, n int) {
	switch {
	case f.unreadable != "":
	case n > maxColumns:
		f.unreadable = fmt.Sprintf("a list of more than %d values on %s %d", maxColumns, unit, at)
	case f.length == 0:
		f.length, f.firstAt = n, at
	case n != f.length:
		f.unreadable = fmt.Sprintf("a list of %d values on %s %d and of %d on %[2]s %[5]d",
			f.length, unit, f.firstAt, n, at)
	}
}

// declared returns the kind of a column in which numbers, text, both or neither were found.
func declared(hasNumbers, hasText bool) kind {
	switch {
	case hasNumbers == hasText:
		return undeclared
	case hasText:
		return text
	}
	return numbers
}

// spread returns a sheet with one column for each field, and for each element of a list. The fields of one top column
// must be adjacent. raw visits each row with one cell for each field.
func spread(unit string, fields []*field, raw func(visit func(int, []string) error) error) (*sheet, error) {
	s := &sheet{unit: unit, headed: true, groups: map[string][]int{}}
	s.columns, s.numbered = make([]heading, 0, len(fields)), make([][]int, 0, len(fields))
	for i, f := range fields {
		if f.unreadable != "" {
			f.length = 0
		}
		if len(s.columns)+max(f.length, 1) > maxColumns+1 {
			return nil, errTooWide
		} else if i == 0 || f.top != fields[i-1].top {
			s.numbered = append(s.numbered, nil)
		}
		for k := range max(f.length, 1) {
			h, name := f.heading, strings.ToLower(f.title)
			if f.length > 0 {
				h.title, h.list = f.title+"."+strconv.Itoa(k), name
				s.groups[name] = append(s.groups[name], len(s.columns))
			}
			if top := strings.ToLower(f.top); top != name {
				s.groups[top] = append(s.groups[top], len(s.columns))
			}
			s.numbered[len(s.numbered)-1] = append(s.numbered[len(s.numbered)-1], len(s.columns))
			s.columns = append(s.columns, h)
		}
	}
	width := len(s.columns)
	s.rows = func(visit func(int, []string) error) error {
		s.passed.blanks = tally{}
		cells := make([]string, 0, width)
		return raw(func(at int, values []string) error {
			cells = cells[:0]
			for i, f := range fields {
				if f.length == 0 {
					cells = append(cells, values[i])
					continue
				}
				rest := values[i] // A null list is empty here, so each of its cells is empty too.
				for range f.length {
					var element string
					element, rest, _ = strings.Cut(rest, elementSeparator)
					cells = append(cells, element)
				}
			}
			if filled(cells) == 0 {
				s.passed.blanks.see(place{s, at}, "")
				return nil
			}
			return visit(at, cells)
		})
	}
	return s, nil
}

// spellFloat writes a number that a file has declared as one.
func spellFloat(value float64) string {
	if value > -1e15 && value < 1e15 && value == float64(int64(value)) {
		return strconv.FormatInt(int64(value), 10)
	}
	return unambiguous(strconv.FormatFloat(value, 'g', -1, 64))
}

// unambiguous appends a 0 to a number such as 1.234, so that its point cannot be mistaken for a thousands separator.
func unambiguous(number string) string {
	if n := len(number); n > 4 && number[n-4] == '.' && parseNumber(number).ambiguous() {
		return number + "0"
	}
	return number
}

// checkCells refuses a file that leaves out so many of its cells that it would unpack past the limit for its size.
func checkCells(file unpack.File, rows, columns int) error {
	if 4*int64(rows)*int64(columns) > file.Limit() {
		return fmt.Errorf("%d rows of %d columns would take more than %d bytes, the limit for a source of this size",
			rows, columns, file.Limit())
	}
	return nil
}
