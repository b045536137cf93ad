package table

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/dataset"
)

// noCategory is the category of an empty cell in a text column, when the missing option is "fill".
const noCategory = dataset.NoCategory

// summaryWords lists the words that start a summary row, which people add at the bottom of a spreadsheet.
var summaryWords = []string{"total", "totals", "total:", "grand total", "sum", "average", "mean"}

// A column holds what is known about one column, across all files of a table.
type column struct {
	name, title string
	listedAs    string // the name by which options refer to the column
	isLabel     bool
	// asked is true if the user or the file says that the values are categories.
	asked bool
	// forcedNumeric is true if the user says that the values are numbers, and that text stands for none.
	forcedNumeric                 bool
	declaredText, declaredNumbers bool // whether some file declares that type for the column
	problems                      problems
	unusable                      bool // whether a problem has ended the survey of the column

	// The first pass over the table sets these fields.
	numbers, words    int      // words counts the cells that are neither numbers, amounts nor marks such as NA
	only              [2]tally // for each decimal mark, the numbers that are valid only with that mark
	ambiguous, amount tally
	empty             tally
	noNumber          tally   // the cells that are empty, are marks such as NA, or are too large for a float32
	text              tally   // the words that do not stand for the lack of a number
	summary           tally   // the cells that are among summaryWords
	fractional        [2]bool // for each decimal mark, whether some value has a fraction
	hasWholes         bool    // whether some cell is a whole number of two digits or more, without a mark
	spans             [2]Span // for each decimal mark, the range of the training rows

	numeric  bool // whether the cells are read as numbers, even if the numbers then name categories
	mixed    bool // whether the column has both numbers and text, which is a problem
	verbatim bool // whether numbers name categories as they are spelled, so that 1.1 is not 1.10
	mark     int
	offset   float64 // subtracted from each number before it is narrowed to float32
	discrete bool

	// cells counts, in each split, the kept rows that have each different cell. The second pass collects it.
	cells      map[string]*[dataset.Test + 1]int
	categories map[string]int
	// aliases holds the category that each spellingKey stands for, or -1 if it could stand for several. It is nil if
	// names must match exactly.
	aliases map[string]int
}

// newColumn returns the column for a heading. listedUnder is the option that lists the column, or "".
func newColumn(h heading, listedUnder string) *column {
	c := &column{
		name: h.name, title: cmp.Or(h.title, h.name), listedAs: h.listedAs(), forcedNumeric: listedUnder == "numeric",
	}
	c.asked = listedUnder == "categorical" || h.kind == nominal && !c.forcedNumeric
	c.declare(h.kind)
	return c
}

// declare records the type that one of the table's files declares for the column.
func (c *column) declare(k kind) {
	c.declaredText = c.declaredText || k == text || k == nominal
	c.declaredNumbers = c.declaredNumbers || k == numbers
}

// isText reports whether the files declare the column to be text, and the user has not said otherwise.
func (c *column) isText() bool { return c.declaredText && !c.declaredNumbers && !c.forcedNumeric }

// observe records a cell in the column's statistics, and returns the cell parsed as a number.
func (c *column) observe(p place, cell string) number {
	n := parseNumber(cell)
	switch {
	case n.any():
		c.observeNumber(p, cell, n)
	case isMissing(cell):
		c.noNumber.see(p, cell)
		if cell == "" {
			c.empty.see(p, cell)
		}
	case isAmount(cell):
		c.amount.see(p, cell)
	case meansNoNumber(cell):
		c.words++
		c.noNumber.see(p, cell)
	default:
		c.words++
		c.text.see(p, cell)
		isCell := func(word string) bool { return len(word) == len(cell) && strings.EqualFold(word, cell) }
		if slices.ContainsFunc(summaryWords, isCell) {
			c.summary.see(p, cell)
		}
	}
	return n
}

func (c *column) observeNumber(p place, cell string, n number) {
	c.numbers++
	if isTooLarge(n.value[point]) || isTooLarge(n.value[comma]) {
		c.noNumber.see(p, cell)
	}
	for mark, valid := range n.valid {
		c.fractional[mark] = c.fractional[mark] || n.value[mark] != math.Trunc(n.value[mark])
		if valid && !n.valid[1-mark] {
			c.only[mark].see(p, cell)
		}
	}
	if n.ambiguous() {
		c.ambiguous.see(p, cell)
	} else if n.valid[point] && n.valid[comma] && math.Abs(n.value[point]) >= 10 {
		c.hasWholes = true
	}
}

func isTooLarge(value float64) bool { return math.IsInf(float64(float32(value)), 0) }

// looksNumeric reports whether the column's cells are mostly meant as numbers. The test leans toward numbers, because
// a stray word in a numeric column is reported, while a stray number in a text column would pass as a category.
func (c *column) looksNumeric() bool { return 4*(c.numbers+c.amount.count) > c.words }

// errorAt returns an error about the column's cell in one row.
func (c *column) errorAt(p place, format string, args ...any) error {
	return fmt.Errorf("%s: %s, column %q: %w", p.file, p, c.name, fmt.Errorf(format, args...))
}

// number parses a cell of a numeric column. ok is false if the cell is not a number that is finite as a float32.
func (c *column) number(cell string) (value float64, ok bool) {
	n := parseNumber(cell)
	return n.value[c.mark], n.valid[c.mark] && !isTooLarge(n.value[c.mark])
}

// category returns the category that a cell of a discrete column names. ok is false if the cell has no value.
func (c *column) category(cell string) (name string, ok bool) {
	switch {
	case c.numeric:
		value, ok := c.number(cell)
		if c.verbatim {
			return cell, ok
		}
		return formatNumber(value), ok
	case strings.EqualFold(cell, "true"), strings.EqualFold(cell, "false"):
		// Programs differ in the case that they write.
		return strings.ToLower(cell), true
	}
	return cell, cell != ""
}

// has reports whether a cell has a value. A column with a problem is taken to have one in every row.
func (c *column) has(cell string) (ok bool) {
	if c.unusable || c.mixed {
		return true
	} else if c.numeric && (c.noNumber.seen() || c.text.seen() || c.only[1-c.mark].seen()) {
		_, ok = c.number(cell) // Most columns need not be parsed again.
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

// encode writes the inputs for one cell at the start of row, and returns their number. ok is false if the cell has no
// value, or names a category that the column does not know.
func (c *column) encode(row []float32, cell string) (width int, ok bool) {
	if !c.discrete {
		value, ok := c.number(cell)
		row[0] = c.narrow(value)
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

// narrow returns the input that stands for a number.
func (c *column) narrow(value float64) float32 {
	return float32(min(max(value-c.offset, -math.MaxFloat32), math.MaxFloat32))
}

// index returns the number of the category that a cell names.
func (c *column) index(cell string) (i int, ok bool) {
	name, ok := c.category(cell)
	if !ok && c.numeric && !meansNoNumber(cell) && !isNumber(cell) && !c.forcedNumeric {
		return 0, false
	} else if !ok {
		name = noCategory
	}
	if i, ok = c.categories[name]; ok || c.aliases == nil {
		return i, ok
	}
	i, ok = c.aliases[spellingKey(name)]
	return i, ok && i >= 0
}
