package table

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/width"

	"github.com/assay/assay/internal/engine/dataset"
)

// Categories are limited, because each category adds an input to every row and a name to the manifest.
const (
	maxCategories    = 10_000
	maxCategoryBytes = 2 << 20 // over all columns
)

// findKinds reads the whole table to decide which columns hold numbers and which hold text.
func (t *Table) findKinds() error {
	last := map[*sheet]int{}
	if err := t.survey("rows surveyed", func(split int, p place, cells []string) error {
		t.Rows[split]++
		last[p.sheet] = p.at
		for i, c := range t.columns {
			n := c.observe(p, cells[i])
			if split == int(dataset.Train) {
				c.widen(n)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	kind, label := t.config.Spec.GetLabelKind(), t.label()
	if kind == "real" && label.discrete {
		return fmt.Errorf("label_kind is real, but column %q is listed under categorical; choose one", label.name)
	}
	label.discrete = label.discrete || kind == "classes"
	for _, c := range t.columns {
		switch {
		case c.numbers+c.amounts+c.words == 0:
			return fmt.Errorf("column %q has no values; list it under ignore", c.name)
		case c.discrete:
			c.numeric = c.words+c.amounts == 0
		// Treating amounts as missing values could silently drop, say, every row that shows a loss.
		case c.looksNumeric() && c.amount.seen():
			return c.errorAt(c.amount, "%.40q is not a plain number; save the column without symbols "+
				"and with any minus in front, or list it under categorical or ignore", c.amount.cell)
		case c.looksNumeric() || c == label && kind == "real":
			c.numeric = true
		case c.summary.seen() && c.summary.place.at == last[c.summary.place.sheet]:
			return c.errorAt(c.summary, "%q comes only in the last row, which looks like a summary of the others; "+
				"remove the row, or list the column under categorical", c.summary.cell)
		}
	}
	return settleMarks(t.columns, t.config.Spec.GetDecimal(), "set decimal to point or comma")
}

// findCategories collects the categories of each discrete column, and completes the layout. It looks only at the rows
// that are kept, so that a dropped row does not affect the dataset's hash.
func (t *Table) findCategories() error {
	label, kept, bytes := t.label(), 0, 0
	asked := map[*column]bool{}
	trained := map[string]bool{} // the classes of the training rows, if the labels are text
	for _, c := range t.columns {
		asked[c], c.discrete, c.categories = c.discrete, c.discrete || !c.numeric, map[string]int{}
	}
	undecided := !label.discrete && !label.fractional[label.mark] && t.config.Spec.LabelKind == nil
	label.discrete = label.discrete || undecided
	add := func(c *column, p place, cell string) error {
		name, ok := c.category(cell)
		if !ok {
			name = noCategory
		}
		if _, known := c.categories[name]; known {
			return nil
		} else if err := checkText(name); err != nil {
			return c.errorAt(witness{place: p}, "%v", err)
		}
		c.categories[strings.Clone(name)], bytes = 0, bytes+len(name)+3
		switch {
		case c == label && undecided && len(c.categories) > maxGuessedClasses:
			c.discrete = false
		case c == label && len(c.categories) > dataset.MaxClasses:
			return fmt.Errorf("the label, column %q, has more than %d classes, which is the limit; "+
				"set label to the right column", c.name, dataset.MaxClasses)
		case c != label && len(c.categories) > maxCategories:
			return fmt.Errorf("column %q has more than %d categories, which is the limit; list it under ignore",
				c.name, maxCategories)
		case bytes > maxCategoryBytes:
			return fmt.Errorf("the names of the categories, up to column %q, pass the limit of %d bytes; "+
				"list columns of free text under ignore", c.name, maxCategoryBytes)
		}
		return nil
	}
	if slices.ContainsFunc(t.columns, func(c *column) bool { return c.discrete }) {
		if err := t.survey("rows searched for categories", func(split int, p place, cells []string) error {
			keep, err := t.complete(p, cells)
			for i := 0; keep && err == nil && i < len(cells); i++ {
				if t.columns[i].discrete {
					err = add(t.columns[i], p, cells[i])
				}
			}
			if keep {
				kept++
			}
			if keep && split == int(dataset.Train) && label.discrete && !label.numeric {
				name, _ := label.category(cells[len(cells)-1])
				if !trained[name] {
					trained[strings.Clone(name)] = true
				}
			}
			return err
		}); err != nil {
			return err
		} else if kept == 0 {
			return errors.New("every row lacks a value; list the column with the gaps under ignore, " +
				"or set missing to fill")
		}
	}
	if undecided && label.discrete {
		if err := t.guessLabelKind(kept); err != nil {
			return err
		}
	}
	if err := t.describe(asked, kept); err != nil || asked[label] {
		return err
	}
	return RefuseOddClasses(label.name, slices.Sorted(maps.Keys(trained)), "empty those cells and set missing to drop")
}

const maxGuessedClasses = 1000

// guessLabelKind decides whether a label of whole numbers holds classes, or amounts such as counts and prices.
func (t *Table) guessLabelKind(rows int) error {
	c := t.label()
	names := c.sortCategories()
	n, first, last := len(names), names[0], names[len(names)-1]
	unbroken := first == "0" && last == strconv.Itoa(n-1) || first == "1" && last == strconv.Itoa(n)
	switch {
	case n <= 2 && rows > 2, 2*n <= rows && (n <= 20 || unbroken), n < rows && n <= 10 && unbroken:
	case 2*n > rows:
		c.discrete = false
	default:
		return fmt.Errorf("the label, column %q, has %d different whole numbers from %s to %s, "+
			"which could be classes or amounts; set label_kind to classes or real",
			c.name, n, first, last)
	}
	return nil
}

// describe fills in the table's layout. asked marks the columns that the user declared categorical.
func (t *Table) describe(asked map[*column]bool, rows int) error {
	t.Layout = dataset.Layout{Shape: []int{0}, Storage: dataset.Float32, Targets: 1}
	for _, c := range t.columns {
		var names []string
		if c.discrete {
			names = c.sortCategories()
		}
		if c.discrete && !asked[c] && c != t.label() {
			t.warnOfOddCategories(c, names)
		}
		switch {
		case !asked[c] && !c.numeric && len(names) >= 10 && 2*len(names) > rows:
			remedy := "list it under ignore, or under categorical to keep it"
			if c == t.label() {
				remedy = "set label to the right column, or label_kind to classes"
			}
			return fmt.Errorf("column %q has %d different values in %d rows, such as %.40q, "+
				"so it looks like names, dates or numbers with units; %s", c.name, len(names), rows, names[0], remedy)
		case c == t.label() && len(names) == 1:
			return fmt.Errorf("the label, column %q, is %.40q in every row, so there is nothing to learn; "+
				"set label to the right column", c.name, names[0])
		case c == t.label():
			t.Layout.Classes = names
		default:
			t.Layout.Columns = append(t.Layout.Columns, dataset.Column{Name: c.name, Categories: names})
			t.Layout.Shape[0] += max(len(names), 1)
		}
	}
	note, label := "the label is column %q, read as real values", t.label()
	if label.discrete {
		note = "the label is column %q, read as classes"
	}
	if t.config.Spec.Label == nil {
		note += ", " + t.labelReason
	}
	if label.numeric && t.config.Spec.LabelKind == nil && !label.fractional[label.mark] {
		note += "; set label_kind if its whole numbers mean otherwise"
	}
	t.config.Note(note, label.name)
	return nil
}

// warnOfOddCategories notes categories that may be mistakes. They are not errors, because they may also be meant:
// "NA" is the code of Namibia.
func (t *Table) warnOfOddCategories(c *column, names []string) {
	if i := slices.IndexFunc(names, isMissing); i >= 0 {
		t.config.Note("column %q: %q is read as a category; empty those cells if it means that there is no value",
			c.name, names[i])
	}
	if !c.numeric && count(names, func(name string) bool { return name[0] >= '0' && name[0] <= '9' }) == len(names) {
		t.config.Note("column %q: values such as %q are read as categories, and not as numbers", c.name, names[0])
	}
	if first, second, found := spelledTwoWays(names); found {
		t.config.Note("column %q: %q and %q are read as two categories", c.name, first, second)
	}
}

// spelledTwoWays finds two names that differ only in case, in the width of their letters, or in a final period.
func spelledTwoWays(names []string) (first, second string, found bool) {
	byKey := map[string]string{}
	for _, name := range names {
		key := strings.TrimSuffix(strings.ToLower(width.Fold.String(name)), ".")
		if other, ok := byKey[key]; ok {
			return other, name, true
		}
		byKey[key] = name
	}
	return "", "", false
}
