package table

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/width"

	"github.com/assay/assay/internal/engine/dataset"
)

// Categories are limited, because each category adds an input to every row and a name to the manifest.
const (
	maxCategories    = 10_000
	maxCategoryBytes = 2 << 20 // over all columns
)

// findCategories collects the categories of each discrete column, and completes the layout. It looks only at the rows
// that are kept, so that a dropped row does not affect the dataset's hash.
func (t *Table) findCategories() error {
	for _, c := range t.columns {
		c.discrete = !c.unusable && (c.asked || !c.numeric || t.isUndecided(c))
		if c.discrete {
			c.cells = map[string]*[dataset.Test + 1]int{}
		}
	}
	kept, bytes := 0, 0
	if slices.ContainsFunc(t.columns, func(c *column) bool { return c.discrete }) {
		if err := t.survey("rows searched for categories", func(split int, p place, cells []string) {
			if !t.isKept(cells) {
				return
			}
			kept++
			for i, c := range t.columns {
				if uses := c.cells[cells[i]]; uses != nil {
					uses[split]++
				} else if c.discrete {
					bytes += t.collect(c, p, cells[i], split, bytes)
				}
			}
		}); err != nil {
			return err
		} else if kept == 0 {
			return t.nothingKept()
		}
	}
	t.describe(kept)
	return nil
}

// isUndecided reports whether a column is a label of whole numbers, which could be classes or amounts.
func (t *Table) isUndecided(c *column) bool {
	return c.isLabel && c.numeric && !c.asked && !c.forcedNumeric && !t.wantsReal(c) && !c.fractional[c.mark] &&
		!t.labelIsUnknown
}

// collect adds a cell that a column has not had before, unless that passes a limit. bytes is the size of the names of
// all categories so far, and collect returns the change in that size.
func (t *Table) collect(c *column, p place, cell string, split, bytes int) (added int) {
	added = len(cell) + 3
	switch err := checkText(cell, c.leaveOut()); {
	case c.mixed && (len(c.cells) >= maxGuessedClasses || err != nil):
		t.reportMixed(c, len(c.cells))
	case err != nil:
		c.giveUp(c.errorAt(p, "%w", err), setting{})
	case t.isUndecided(c) && len(c.cells) >= maxGuessedClasses:
		c.discrete = false
	case c.isLabel && len(c.cells) >= dataset.MaxClasses:
		c.giveUp(advise(fmt.Errorf("the label, column %q, has more than %d classes, which is the limit",
			c.name, dataset.MaxClasses), c.forTooManyValues()...), setting{})
	case !c.isLabel && len(c.cells) >= maxCategories:
		c.giveUp(advise(fmt.Errorf("column %q has more than %d categories, which is the limit", c.name, maxCategories),
			c.forTooManyValues()...), c.settleTooManyValues())
	case bytes+added > maxCategoryBytes:
		c.giveUp(advise(fmt.Errorf("the names of the categories, with those of column %q, pass the limit of %d bytes",
			c.name, maxCategoryBytes), c.leaveOut()), c.ignored())
	default:
		uses := new([dataset.Test + 1]int)
		uses[split], c.cells[strings.Clone(cell)] = 1, uses
		return added
	}
	freed := 0
	for cell := range c.cells {
		freed += len(cell) + 3
	}
	c.cells = nil
	return -freed
}

// holdsNumbersAsText reports whether a column is declared to be text, and yet all of its values look like numbers.
func (c *column) holdsNumbersAsText() bool {
	return c.isText() && c.numbers > 0 && !c.text.seen() && !c.amount.seen() && !c.asked
}

// settleTooManyValues returns the setting for a column of text that has too many different values.
func (c *column) settleTooManyValues() setting {
	if c.holdsNumbersAsText() && !c.isLabel && !IsIDName(c.title) {
		return setting{"numeric", c.listedAs}
	}
	return c.ignored()
}

// forTooManyValues returns the advice for a column of text that has too many different values.
func (c *column) forTooManyValues() []advice {
	switch {
	case !c.holdsNumbersAsText():
		return []advice{c.leaveOut()}
	case c.isLabel:
		return []advice{labelIsReal, otherLabel}
	}
	return []advice{numericColumn, ignoreColumn}
}

// describe names the categories of each column, and fills in the table's layout. rows is the number of kept rows.
func (t *Table) describe(rows int) {
	t.Layout = dataset.Layout{Shape: []int{0}, Storage: dataset.Float32, Targets: len(t.labels)}
	for _, c := range t.columns {
		var names []string
		if c.mixed && c.discrete {
			t.reportMixed(c, len(c.cells))
		} else if c.discrete {
			names = t.settleCategories(c, rows)
		}
		if c.isLabel {
			t.Layout.Classes = names
			continue
		}
		t.Layout.Columns = append(t.Layout.Columns, dataset.Column{Name: c.name, Categories: names})
		t.Layout.Shape[0] += max(len(names), 1)
	}
	if t.allProblems() == nil {
		t.noteLabels()
		t.noteIDs()
	}
}

// noteIDs points out the inputs that are named like ids and could have another whole number in each row. A model would
// learn the order of the file from them.
func (t *Table) noteIDs() {
	for _, c := range t.inputs() {
		span := c.spans[c.mark]
		if !c.discrete && !c.fractional[c.mark] && span.High-span.Low+1 >= float64(t.Rows[dataset.Train]) &&
			IsIDName(c.title) {
			t.config.Note("%v", advise(fmt.Errorf("column %q is read as an amount", c.name), ignoreIDs))
		}
	}
}

// noteLabels tells the user which columns are the labels, and how they are read.
func (t *Table) noteLabels() {
	label := t.label()
	note := fmt.Errorf("the label is column %q, read as real values", label.name)
	if label.discrete {
		note = fmt.Errorf("the label is column %q, read as classes", label.name)
	} else if len(t.labels) > 1 {
		var names []string
		for _, c := range t.labels {
			names = append(names, c.name)
		}
		note = fmt.Errorf("the labels are the columns %s, read as real values", List(names))
	}
	var alternatives []advice
	if t.labelReason != "" {
		note, alternatives = fmt.Errorf("%w, %s", note, t.labelReason), []advice{otherLabel}
	}
	if t.isUndecided(label) {
		alternatives = append(alternatives, otherLabelKind)
	}
	if alternatives != nil {
		note = advise(note, alternatives...)
	}
	t.config.Note("%v", note)
}

// settleCategories numbers the categories of a discrete column, checks them, and returns their names. It returns nil
// if the column turns out to hold real values or to have a problem.
func (t *Table) settleCategories(c *column, rows int) []string {
	spellings := t.config.Spec.GetSpellings()
	first, second, isCode := c.numberSpelledTwoWays()
	c.verbatim = isCode && spellings == "keep"
	names := c.numberCategories(spellings == "merge")
	if t.isUndecided(c) {
		if c.guessLabelKind(names, rows); !c.discrete {
			return nil
		}
	}
	isInput := !c.isLabel || t.labelIsUnknown
	switch {
	case !c.asked && !c.numeric && len(names) >= 10 && 2*len(names) > rows:
		keep := categoricalColumn
		if !isInput {
			keep = labelIsClasses
		}
		c.giveUp(advise(fmt.Errorf("column %q has %d different values in %d rows, such as %.40q, so it looks like %s",
			c.name, len(names), rows, names[len(names)/2], c.looksLike()), append(c.forTooManyValues(), keep)...),
			c.settleTooManyValues())
	case isCode && spellings == "":
		c.report(advise(fmt.Errorf("column %q has both %.40q and %.40q, which are one number but could be two names",
			c.name, first, second), mergeSpellings, keepSpellings), setting{})
	case isInput:
		t.checkCategories(c, names)
	case len(names) == 1:
		c.giveUp(advise(fmt.Errorf("the label, column %q, is %.40q in every row, so there is nothing to learn",
			c.name, names[0]), otherLabel), setting{})
	default:
		t.checkClasses(c, names)
	}
	return names
}

// looksLike says what a column of text with very many different values probably holds.
func (c *column) looksLike() string {
	if c.holdsNumbersAsText() {
		return "ids, or numbers that the file declares to be text"
	}
	return "names, dates or numbers with units"
}

// numberCategories names, sorts and numbers the column's categories, and returns their names. Numbers sort by value,
// and text sorts by code point, as in Python. With merge, spellings of one word become the one that training has most.
func (c *column) numberCategories(merge bool) []string {
	uses := make(map[string]int, len(c.cells))
	for cell, counts := range c.cells {
		name, ok := c.category(cell)
		if !ok {
			name = noCategory
		}
		uses[name] += counts[dataset.Train]
	}
	names := slices.Sorted(maps.Keys(uses))
	if merge {
		commonest := map[string]string{}
		for _, name := range names {
			if other, found := commonest[spellingKey(name)]; !found || uses[name] > uses[other] {
				commonest[spellingKey(name)] = name
			}
		}
		names = slices.Sorted(maps.Values(commonest))
	}
	isWord := func(name string) bool { return name != noCategory && !isCanonical(name) }
	if c.numeric || c.isText() && !slices.ContainsFunc(names, isWord) {
		value := func(name string) float64 { v, _ := parsePlain(name); return v }
		slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(value(a), value(b)) })
	}
	c.setCategories(names, merge)
	return names
}

// setCategories numbers a column's categories in the given order. With aliases, other spellings name them too.
func (c *column) setCategories(names []string, aliases bool) {
	c.categories = make(map[string]int, len(names))
	if aliases {
		c.aliases = make(map[string]int, len(names))
	}
	for i, name := range names {
		c.categories[name] = i
		if !aliases {
			continue
		} else if _, isTaken := c.aliases[spellingKey(name)]; isTaken {
			i = -1
		}
		c.aliases[spellingKey(name)] = i
	}
}

// checkCategories reports an input's categories that may be spellings of one word, and notes other odd ones. "NA" is
// not a problem, because it is also the code of Namibia, and a model loses nothing if it stands for no value.
func (t *Table) checkCategories(c *column, names []string) {
	if first, second, found := spelledTwoWays(names); found && t.config.Spec.Spellings == nil {
		c.report(advise(fmt.Errorf("column %q has both %.40q and %.40q, which would become two categories",
			c.name, first, second), mergeSpellings, keepSpellings), setting{"spellings", "merge"})
	}
	if c.asked {
		return
	}
	if i := slices.IndexFunc(names, isMissing); i >= 0 {
		t.config.Note("%v", advise(fmt.Errorf("column %q: %q is read as a category", c.name, names[i]), emptyTheCells))
	}
	if c.holdsNumbersAsText() {
		t.config.Note("%v", advise(fmt.Errorf("column %q is declared to be text, so values such as %q are categories",
			c.name, names[len(names)-1]), numericColumn))
	} else if count(names, func(name string) bool { return name[0] >= '0' && name[0] <= '9' }) == len(names) {
		t.config.Note("column %q: values such as %q are read as categories, and not as numbers", c.name, names[0])
	}
}

// spellingKey returns a name without what its spellings may differ in: case, the width of letters, and a final period.
func spellingKey(name string) string {
	return strings.TrimSuffix(strings.ToLower(width.Fold.String(name)), ".")
}

// spelledTwoWays finds two names that have the same spellingKey.
func spelledTwoWays(names []string) (first, second string, found bool) {
	byKey := make(map[string]string, len(names))
	for _, name := range names {
		if other, ok := byKey[spellingKey(name)]; ok {
			return other, name, true
		}
		byKey[spellingKey(name)] = name
	}
	return "", "", false
}

// numberSpelledTwoWays finds two cells that are the same number but could be different codes, as 1.1 and 1.10 are, or
// 01 and 1. Cells such as 1 and 1.0 do not count, because programs write whole numbers in both ways.
func (c *column) numberSpelledTwoWays() (first, second string, found bool) {
	if !c.numeric || c.declaredNumbers {
		return "", "", false
	}
	isPadded := func(cell string) bool { return len(cell) > 1 && cell[0] == '0' && cell[1] >= '0' && cell[1] <= '9' }
	byName := map[string]string{}
	for _, cell := range slices.Sorted(maps.Keys(c.cells)) {
		name, ok := c.category(cell)
		if !ok || strings.ContainsAny(cell, "eE") {
			continue
		}
		other, isTaken := byName[name]
		if isTaken && (isPadded(cell) != isPadded(other) || strings.Contains(name, ".") && cell == other+"0") {
			return other, cell, true
		}
		byName[name] = cell
	}
	return "", "", false
}
