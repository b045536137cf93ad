package table

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/dataset"
)

// noCategory stands for an empty cell of a text column under missing: fill.
const noCategory = "(missing)"

// summaryWords start the row that a spreadsheet's user adds at the bottom.
var summaryWords = []string{"total", "totals", "total:", "grand total", "sum", "average", "mean"}

// A witness is a cell that an error can point to.
type witness struct {
	place place
	cell  string
}

func (w *witness) seen() bool { return w.place.sheet != nil }

func (w *witness) see(p place, cell string) {
	if !w.seen() {
		*w = witness{p, strings.Clone(cell)}
	}
}

// A column is what is known of one column, over all files of a table.
type column struct {
	name string

	// The first reading finds these.
	numbers, amounts, words int
	only                    [2]witness // a number that can be read with this decimal mark alone
	ambiguous, amount       witness
	summary                 witness // the first word like Total
	gaps                    bool    // some cell may have no value as a number
	fractional              [2]bool // by decimal mark
	spans                   [2]Span // of the training rows, by decimal mark

	numeric    bool // its cells are read as numbers, even if those then name categories
	mark       int
	offset     float64 // is taken off each number before it is narrowed to float32
	discrete   bool
	categories map[string]int // the second reading counts them; sortCategories numbers them
}

// observe takes note of a cell, and returns it as a number.
func (c *column) observe(p place, cell string) number {
	n := parseNumber(cell)
	c.gaps = c.gaps || !n.any() || max(math.Abs(n.value[point]), math.Abs(n.value[comma])) > math.MaxFloat32
	switch {
	case n.any():
		c.numbers++
		for mark, valid := range n.valid {
			c.fractional[mark] = c.fractional[mark] || n.value[mark] != math.Trunc(n.value[mark])
			if valid && !n.valid[1-mark] {
				c.only[mark].see(p, cell)
			}
		}
		if n.ambiguous() {
			c.ambiguous.see(p, cell)
		}
	case isAmount(cell):
		c.amounts++
		c.amount.see(p, cell)
	case !isMissing(cell):
		c.words++
		if slices.ContainsFunc(summaryWords, func(word string) bool { return len(word) == len(cell) && strings.EqualFold(word, cell) }) {
			c.summary.see(p, cell)
		}
	}
	return n
}

// looksNumeric leans toward numbers: a stray word among them is then an error, where a
// stray number among words would pass for a category.
func (c *column) looksNumeric() bool { return 4*(c.numbers+c.amounts) > c.words }

func (c *column) errorAt(w witness, format string, args ...any) error {
	return fmt.Errorf("%s: %s, column %q: %s", w.place.file, w.place, c.name, fmt.Sprintf(format, args...))
}

// settleMarks gives each column of numbers its decimal mark: the option's, or the one that
// its own cells show, or the one that all other columns show.
func settleMarks(columns []*column, option, remedy string) error {
	var shown [2]bool
	for _, c := range columns {
		for mark := range shown {
			shown[mark] = shown[mark] || c.numeric && c.only[mark].seen()
		}
	}
	for _, c := range columns {
		points, commas, doubt := c.only[point], c.only[comma], c.ambiguous
		switch {
		case !c.numeric || option == "point":
		case option == "comma", commas.seen() && !points.seen():
			c.mark = comma
		case commas.seen():
			return c.errorAt(commas, "%q has a decimal comma, but %q on %s has a point; write them alike", commas.cell, points.cell, points.place)
		case points.seen() || !doubt.seen() || shown[point] && !shown[comma]:
		case shown[comma] && !shown[point]:
			c.mark = comma
		case shown[comma] || doubt.place.semicolons || strings.Contains(doubt.cell, ","):
			n := parseNumber(doubt.cell)
			return c.errorAt(doubt, "%q could be %s or %s; %s", doubt.cell, formatNumber(n.value[point]), formatNumber(n.value[comma]), remedy)
		}
	}
	return nil
}

// number reads a cell of a numeric column. ok is false for one that has no finite float32.
func (c *column) number(cell string) (value float64, ok bool) {
	n := parseNumber(cell)
	return n.value[c.mark], n.valid[c.mark] && !math.IsInf(float64(float32(n.value[c.mark])), 0)
}

// category reads a cell of a discrete column. ok is false for one that has no value.
func (c *column) category(cell string) (name string, ok bool) {
	switch {
	case c.numeric:
		value, ok := c.number(cell)
		return formatNumber(value), ok
	case strings.EqualFold(cell, "true"), strings.EqualFold(cell, "false"): // each program has its own case
		return strings.ToLower(cell), true
	}
	return cell, cell != ""
}

func (c *column) has(cell string) (ok bool) {
	if c.numeric && (c.gaps || c.only[1-c.mark].seen()) { // most columns need not be parsed again
		_, ok = c.number(cell)
		return ok
	}
	return cell != ""
}

// lacks says what is wrong with a cell that has no value.
func (c *column) lacks(cell string) string {
	switch n := parseNumber(cell); {
	case cell == "":
		return "the cell is empty"
	case n.valid[c.mark]:
		return fmt.Sprintf("%.40q is too large for a float32", cell)
	case n.any():
		return fmt.Sprintf("%.40q has the wrong decimal mark", cell)
	}
	return fmt.Sprintf("%.40q is not a number", cell)
}

// sortCategories numbers the categories: numbers by value, and text by code point, as Python
// sorts it.
func (c *column) sortCategories() []string {
	names := slices.Sorted(maps.Keys(c.categories))
	if c.numeric {
		value := func(name string) float64 { v, _ := parsePlain(name); return v }
		slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(value(a), value(b)) })
	}
	for i, name := range names {
		c.categories[name] = i
	}
	return names
}

// columnOf is the reverse of what a table puts into its layout.
func columnOf(stored dataset.Column) *column {
	c := &column{name: stored.Name, numeric: true, discrete: len(stored.Categories) > 0, categories: map[string]int{}}
	for i, name := range stored.Categories {
		value, ok := parsePlain(name)
		c.categories[name], c.numeric = i, c.numeric && (name == noCategory || ok && isNumber(name) && formatNumber(value) == name)
	}
	return c
}

// encode writes the inputs of one cell at the start of row, and returns how many there are.
// ok is false if the cell has no value, or one that the column does not know.
func (c *column) encode(row []float32, cell string) (width int, ok bool) {
	if !c.discrete {
		value, ok := c.number(cell)
		row[0] = float32(min(max(value-c.offset, -math.MaxFloat32), math.MaxFloat32))
		if !ok {
			row[0] = float32(math.NaN())
		}
		return 1, ok
	}
	clear(row[:len(c.categories)])
	i, ok := c.index(cell)
	if ok {
		row[i] = 1
	}
	return len(c.categories), ok
}

func (c *column) index(cell string) (i int, ok bool) {
	name, ok := c.category(cell)
	if !ok && (!c.numeric || isMissing(cell)) {
		name = noCategory
	} else if !ok {
		return 0, false
	}
	i, ok = c.categories[name]
	return i, ok
}
