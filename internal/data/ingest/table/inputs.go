package table

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Inputs reads a table without labels, and encodes each row as the training rows of the layout were encoded. A layout
// that came from arrays has no column names, so it accepts any table with one column for each input.
func Inputs(file unpack.File, layout *dataset.Layout, visit func(row []float32) error) error {
	var columns []*column
	var known []string
	input := 0
	for _, stored := range layout.Columns {
		c := columnOf(stored)
		c.offset = layout.Offset(input)
		columns, known = append(columns, c), append(known, stored.Name)
		input += max(len(stored.Categories), 1)
	}
	s, err := openSheet(file, new(assayv1.DatasetSpec), known, func(string, ...any) {})
	if err != nil {
		return err
	}
	if layout.Columns == nil {
		if len(s.names) != layout.Inputs() {
			return fmt.Errorf("%s has %d columns, and the model takes %d values; give it those alone, in order",
				s.file, len(s.names), layout.Inputs())
		}
		for _, name := range s.names {
			columns = append(columns, columnOf(dataset.Column{Name: name}))
		}
	}
	v, err := match(s, columns)
	if err != nil {
		return err
	}
	if err := v.each(func(p place, cells []string) error {
		for i, c := range columns {
			c.observe(p, cells[i])
		}
		return nil
	}); err != nil {
		return err
	}
	const remedy = "write it without a separator of thousands, or with one more decimal"
	if err := settleMarks(columns, "", remedy); err != nil {
		return err
	}
	row := make([]float32, layout.Inputs())
	return v.each(func(p place, cells []string) error {
		rest := row
		for i, c := range columns {
			width, ok := c.encode(rest, cells[i])
			rest = rest[width:]
			if !ok && c.discrete && cells[i] != "" {
				return unlocated(c.errorAt(witness{place: p}, "the model has never seen %.40q; it knows %s",
					cells[i], List(layout.Columns[i].Categories)))
			} else if !ok {
				return unlocated(c.errorAt(witness{place: p}, "%s; give it a value", c.lacks(cells[i])))
			}
		}
		return unlocated(visit(row))
	})
}

// match finds the model's columns in a sheet by name. If the sheet or the training table had no header, the columns
// are matched by position instead.
func match(s *sheet, columns []*column) (view, error) {
	at, nameless := s.positions(), true
	for _, c := range columns {
		number, found := strings.CutPrefix(c.name, "column ")
		_, err := strconv.Atoi(number)
		nameless = nameless && found && err == nil
	}
	var picks []int
	for i, c := range columns {
		k, ok := at[c.name]
		if !ok {
			k, ok = at[strings.ToLower(c.name)]
		}
		switch {
		case (!s.headed || nameless) && len(s.names) == len(columns):
			k = i
		case !ok && !s.headed:
			return view{}, fmt.Errorf("%s has %d columns and no header, and the model takes %d; "+
				"add a header, so that they can be matched by name", s.file, len(s.names), len(columns))
		case !ok:
			return view{}, fmt.Errorf("%s lacks the column %q, which the model takes; it has %s",
				s.file, c.name, List(s.names))
		}
		picks = append(picks, k)
	}
	return newView(s, picks)
}
