package table

import (
	"errors"
	"fmt"
	"math"

	"github.com/assay/assay/internal/engine/dataset"
)

var errChanged = errors.New("the file changed while it was being read")

// Each calls visit with each kept row of a split: the inputs, and then the labels. A missing input that is to be
// filled with its column's mean is NaN.
func (t *Table) Each(split dataset.Split, visit func(row []float32) error) error {
	return t.eachKept(split, func(_ place, _ []string, row []float32) error { return visit(row) })
}

// eachKept is like Each, and also gives each row's place and cells.
func (t *Table) eachKept(split dataset.Split, visit func(p place, cells []string, row []float32) error) error {
	row, dropped := make([]float32, t.Layout.Inputs()+t.Layout.Targets), 0
	droppedFor, filledIn := make([]int, len(t.columns)), make([]int, len(t.columns))
	if err := t.eachRow(int(split), func(p place, cells []string) error {
		if !t.isKept(cells) {
			dropped++
			for i, c := range t.columns {
				if (c.isLabel || !t.fills()) && !c.has(cells[i]) {
					droppedFor[i]++
				}
			}
			return nil
		} else if !t.encode(row, cells, filledIn) {
			return errChanged
		}
		return visit(p, cells, row)
	}); err != nil {
		return err
	}
	files := t.views[split][0].file
	if others := len(t.views[split]) - 1; others > 0 {
		files += fmt.Sprintf(" and %d more", others)
	}
	if dropped > 0 {
		t.config.Note("%s: %d of %d rows lack a value, and are dropped: %s",
			files, dropped, t.Rows[split], countsByColumn(t.columns, droppedFor))
	}
	if counts := countsByColumn(t.columns, filledIn); counts != "" {
		t.config.Note("%s: cells without a number are filled with their column's mean: %s", files, counts)
	}
	return nil
}

func (t *Table) fills() bool { return t.config.Spec.GetMissing() == "fill" }

// countsByColumn lists the counts that are above 0, each with the name of its column.
func countsByColumn(columns []*column, counts []int) string {
	var parts []string
	for i, n := range counts {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d in %q", n, columns[i].name))
		}
	}
	return List(parts)
}

// encode converts the cells of a kept row into numbers, and counts in filledIn the cells that are to be filled. It
// reports false if the row has a cell that the survey did not see.
func (t *Table) encode(row []float32, cells []string, filledIn []int) bool {
	for i, c := range t.columns {
		width, ok := 1, false
		if c.isLabel && c.discrete {
			var class int
			class, ok = c.index(cells[i])
			row[0] = float32(class)
		} else {
			width, ok = c.encode(row, cells[i])
		}
		if !ok && (c.isLabel || !t.fills() || !math.IsNaN(float64(row[0]))) {
			return false
		} else if !ok {
			filledIn[i]++
		}
		row = row[width:]
	}
	return true
}
