package table

import (
	"errors"
	"fmt"
	"strings"
)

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

// A tally counts the cells or rows that have some property. It keeps the first, so that a message can point to it.
type tally struct {
	place place
	cell  string
	count int
}

func (t *tally) seen() bool { return t.count > 0 }

func (t *tally) see(p place, cell string) {
	if t.count == 0 {
		t.place, t.cell = p, strings.Clone(cell)
	}
	t.count++
}

// A passedOn error is returned by view.each without a file name in front, because the error already names its file or
// is not about a file.
type passedOn struct{ error }

// each calls visit with the picked cells of each row. An error from visit is returned unchanged.
func (v view) each(visit func(place, []string) error) error {
	picked := make([]string, len(v.picks))
	err := v.rows(func(at int, cells []string) error {
		for k, i := range v.picks {
			picked[k] = cells[i]
		}
		if err := visit(place{v.sheet, at}, picked); err != nil {
			return passedOn{err}
		}
		return nil
	})
	if passed, ok := errors.AsType[passedOn](err); ok {
		return passed.error
	} else if err != nil {
		return fmt.Errorf("%s: %w", v.file, err)
	}
	return nil
}

// unreadableError returns the error for a column whose values cannot be written as text, or nil for any other column.
func (s *sheet) unreadableError(column int) error {
	h := s.columns[column]
	if h.unreadable == "" {
		return nil
	}
	return fmt.Errorf("%s: column %q holds %s, and a column must hold numbers, text or lists of one length",
		s.file, h.name, h.unreadable)
}
