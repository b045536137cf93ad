package table

import (
	"errors"

	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Summary says how a table was read, beyond what its layout says. None of it is part of the dataset's hash.
type Summary struct {
	// Columns lists the inputs, the labels, and then the columns that are left out.
	Columns []ColumnSummary
	// FirstRows holds the first training rows in the order of the file, with a cell for each input and label. A number
	// is written as it was understood, a category by its name, and a number that is to be filled in as "".
	FirstRows [][]string
	// Reading is what a trained model needs in order to read new rows in the same way.
	Reading *assayv1.DatasetSpec_Reading
}

// A ColumnSummary says what became of one column.
type ColumnSummary struct {
	Name string `json:"name"`
	// Role is "input", "label" or "left out".
	Role string `json:"role"`
	// Type is "numbers" or "categories", and is empty for a column that is left out.
	Type string `json:"type"`
}

// Summarize describes how the table is read, with up to the given number of its first rows.
func (t *Table) Summarize(rows int) (Summary, error) {
	s, first, picked := Summary{Reading: t.reading()}, t.views[dataset.Train][0], map[int]bool{}
	for k, c := range t.columns {
		column := ColumnSummary{Name: c.name, Role: "input", Type: "numbers"}
		if c.isLabel {
			column.Role = "label"
		}
		if c.discrete {
			column.Type = "categories"
		}
		s.Columns, picked[first.picks[k]] = append(s.Columns, column), true
	}
	for i, h := range first.columns {
		if name := h.listedAs(); !picked[i] && s.Columns[len(s.Columns)-1].Name != name {
			s.Columns = append(s.Columns, ColumnSummary{Name: name, Role: "left out"})
		}
	}
	errDone := errors.New("the summary has enough rows")
	err := t.eachRow(int(dataset.Train), func(_ place, cells []string) error {
		if len(s.FirstRows) >= rows {
			return errDone
		} else if t.isKept(cells) {
			s.FirstRows = append(s.FirstRows, t.understood(cells))
		}
		return nil
	})
	if errors.Is(err, errDone) {
		err = nil
	}
	return s, err
}

// understood returns the value that each cell of a kept row is read as.
func (t *Table) understood(cells []string) []string {
	values := make([]string, len(cells))
	for i, c := range t.columns {
		names := t.Layout.Classes
		if !c.isLabel {
			names = t.Layout.Columns[i].Categories
		}
		if k, ok := c.index(cells[i]); c.discrete && ok {
			values[i] = names[k]
		} else if value, ok := c.number(cells[i]); ok {
			values[i] = formatNumber(value)
		}
	}
	return values
}

// reading returns the choices that were made in reading the table and that a few new rows may not show.
func (t *Table) reading() *assayv1.DatasetSpec_Reading {
	spec, first := t.config.Spec, t.views[dataset.Train][0]
	r := &assayv1.DatasetSpec_Reading{Charset: spec.GetCharset(), Fill: t.fills(), Decimal: spec.GetDecimal()}
	if first.delimiter != 0 {
		r.Delimiter = string(rune(first.delimiter))
	}
	const mostNamed = 256 // The names go into the job's spec, which must stay small.
	for i := 0; i < len(t.labels) && len(t.labels) <= mostNamed; i++ {
		r.Labels = append(r.Labels, t.labels[i].title)
	}
	var used [2]bool
	for _, c := range t.columns {
		if c.forcedNumeric && !c.isLabel && t.fills() && len(r.Numeric) < mostNamed {
			r.Numeric = append(r.Numeric, c.name)
		}
		if c.numeric && (c.ambiguous.seen() || c.only[c.mark].seen()) && !c.hasTypedNumbers() {
			used[c.mark] = true
		}
	}
	if used[point] != used[comma] && used[comma] {
		r.Decimal = markNames[comma]
	} else if used[point] != used[comma] {
		r.Decimal = markNames[point]
	}
	return r
}
