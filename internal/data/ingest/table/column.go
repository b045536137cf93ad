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

// noCategory is the category of an empty cell in a text column, when the missing option is "fill".
const noCategory = "(missing)"

// summaryWords lists the words that start a summary row, which people add at the bottom of a spreadsheet.
var summaryWords = []string{"total", "totals", "total:", "grand total", "sum", "average", "mean"}

// A witness is the first cell seen with some property, kept so that an error can point to it.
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

// A column holds what is known about one column, across all files of a table.
type column struct {
	name string

	// The first pass over the table sets these fields.
	numbers, amounts, words int
	only                    [2]witness // for each decimal mark, a number that is valid only with that mark
	ambiguous, amount       witness
	summary                 witness // the first cell that is one of summaryWords
	gaps                    bool    // whether some cell may not be a usable number
	fractional              [2]bool // for each decimal mark, whether some value has a fraction
	spans                   [2]Span // for each decimal mark, the range of the training rows

	numeric    bool // whether the cells are read as numbers, even if the numbers then name categories
	mark       int
	offset     float64 // subtracted from each number before it is narrowed to float32
	discrete   bool
	categories map[string]int // collected by the second pass, and numbered by sortCategories
}

// observe records a cell in the column's statistics, and returns the cell parsed as a number.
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
		isCell := func(word string) bool { return len(word) == len(cell) && strings.EqualFold(word, cell) }
		if slices.ContainsFunc(summaryWords, isCell) {
			c.summary.see(p, cell)
		}
	}
	return n
}

// looksNumeric reports whether the column should be read as numbers. The test leans toward numbers, because a stray
// word in a numeric column is reported as an error, while a stray number in a text column would pass as a category.
func (c *column) looksNumeric() bool { return 4*(c.numbers+c.amounts) > c.words }

func (c *column) errorAt(w witness, format string, args ...any) error {
	return fmt.Errorf("%s: %s, column %q: %s", w.place.file, w.place, c.name, fmt.Sprintf(format, args...))
}

// settleMarks chooses the decimal mark of each numeric column. The decimal option comes first, then the mark that the
// column's own cells show, and then the mark that all other columns show.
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
			return c.errorAt(commas, "%q has a decimal comma, but %q on %s has a point; write them alike",
				commas.cell, points.cell, points.place)
		case points.seen() || !doubt.seen() || shown[point] && !shown[comma]:
		case shown[comma] && !shown[point]:
			c.mark = comma
		case shown[comma] || doubt.place.semicolons || strings.Contains(doubt.cell, ","):
			n := parseNumber(doubt.cell)
			return c.errorAt(doubt, "%q could be %s or %s; %s",
				doubt.cell, formatNumber(n.value[point]), formatNumber(n.value[comma]), remedy)
		}
	}
	return nil
}

// number parses a cell of a numeric column. ok is false if the cell is not a number that is finite as a float32.
func (c *column) number(cell string) (value float64, ok bool) {
	n := parseNumber(cell)
	return n.value[c.mark], n.valid[c.mark] && !math.IsInf(float64(float32(n.value[c.mark])), 0)
}

// category returns the category that a cell of a discrete column names. ok is false if the cell has no value.
func (c *column) category(cell string) (name string, ok bool) {
	switch {
	case c.numeric:
		value, ok := c.number(cell)
		return formatNumber(value), ok
	case strings.EqualFold(cell, "true"), strings.EqualFold(cell, "false"):
		// Programs differ in the case that they write.
		return strings.ToLower(cell), true
	}
	return cell, cell != ""
}

func (c *column) has(cell string) (ok bool) {
	if c.numeric && (c.gaps || c.only[1-c.mark].seen()) { // Most columns need not be parsed again.
		_, ok = c.number(cell)
		return ok
	}
	return cell != ""
}

// lacks describes, for an error message, why a cell has no usable value.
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

// sortCategories sorts the column's categories, assigns their indices, and returns their names. Numbers sort by
// value, and text sorts by code point, as in Python.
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

// columnOf rebuilds a column from its entry in a stored layout.
func columnOf(stored dataset.Column) *column {
	c := &column{name: stored.Name, numeric: true, discrete: len(stored.Categories) > 0, categories: map[string]int{}}
	for i, name := range stored.Categories {
		value, ok := parsePlain(name)
		c.categories[name] = i
		c.numeric = c.numeric && (name == noCategory || ok && isNumber(name) && formatNumber(value) == name)
	}
	return c
}

// encode writes the inputs for one cell at the start of row, and returns their number. ok is false if the cell has no
// value, or names a category that the column does not know.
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
