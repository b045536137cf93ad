package table

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/dataset"
)

// findKinds reads the whole table to decide which columns hold numbers and which hold text.
func (t *Table) findKinds(note func(string, ...any)) error {
	last := map[*sheet]int{}
	if err := t.survey("rows surveyed", func(split int, p place, cells []string) {
		t.Rows[split]++
		last[p.sheet] = p.at
		for i, c := range t.columns {
			n := c.observe(p, cells[i])
			if split == int(dataset.Train) {
				c.widen(n)
			}
		}
	}); err != nil {
		return err
	}
	for _, v := range slices.Concat(t.views[:]...) {
		v.notePassed(note)
		if v.passed.ragged.seen() {
			t.report(fmt.Errorf("%s: %w", v.file, v.raggedError()))
		}
	}
	if t.Rows[dataset.Train] == 0 {
		return fmt.Errorf("%s: %w", t.views[dataset.Train][0].file, errNoRows)
	}
	for _, c := range t.columns {
		if !c.unusable {
			t.settleKind(c, last)
		}
	}
	settleMarks(t.columns, t.config.Spec.GetDecimal())
	for _, c := range t.columns {
		t.checkGaps(c)
	}
	return nil
}

// wantsReal reports whether a column is a label that must hold real values.
func (t *Table) wantsReal(c *column) bool {
	return c.isLabel && (t.config.Spec.GetLabelKind() == "real" || len(t.labels) > 1)
}

// settleKind decides whether a column holds numbers or text. last holds the position of each sheet's last row.
func (t *Table) settleKind(c *column, last map[*sheet]int) {
	isReal, isClasses := t.wantsReal(c), c.isLabel && t.config.Spec.GetLabelKind() == "classes"
	c.asked = c.asked && (!isReal || !c.declaredText) || isClasses
	switch {
	case c.numbers+c.amount.count+c.words == 0:
		c.giveUp(advise(fmt.Errorf("column %q has no values", c.name), c.leaveOut()), c.ignored())
	case len(t.labels) > 1 && c.isLabel && (c.asked || !c.looksNumeric()):
		c.giveUp(advise(fmt.Errorf("column %q holds classes, and several labels must all be real values", c.name),
			oneLabel), setting{})
	case isReal && c.asked:
		c.giveUp(advise(fmt.Errorf("column %q must hold real values as the label, and is listed under categorical",
			c.name), listOnce), setting{})
	case isReal && !c.looksNumeric() && !c.forcedNumeric:
		c.giveUp(advise(fmt.Errorf("the label, column %q, holds text, and label_kind or the job's loss asks for "+
			"real values", c.name), otherLabel), setting{})
	case c.isText() && !isReal:
	case c.asked:
		c.numeric = c.words+c.amount.count == 0
	// Treating amounts as missing values could silently drop, say, every row that shows a loss.
	case (c.looksNumeric() || c.forcedNumeric) && c.amount.seen():
		c.giveUp(advise(c.errorAt(c.amount.place, "%.40q is not a plain number", c.amount.cell),
			plainNumbers, c.leaveOut()), setting{})
	case c.forcedNumeric || c.looksNumeric() && !c.text.seen():
		c.numeric = true
	case c.summary.seen() && c.summary.place.at == last[c.summary.place.sheet]:
		c.giveUp(advise(c.errorAt(c.summary.place, "%q comes only in the last row, "+
			"which looks like a summary of the others", c.summary.cell), removeSummary, categoricalColumn), setting{})
	case c.looksNumeric():
		c.mixed = true // The problem is reported once the column's different values have been counted.
	}
}

// reportMixed reports a column that has text among its numbers. Such text is never taken for a missing number, because
// it may be a value, as "more" is after 1, 2 and 3. distinct is the number of the column's different values.
func (t *Table) reportMixed(c *column, distinct int) {
	const fewValues, rareText = 50, 20
	err := c.errorAt(c.text.place, "%.40q is not a number", c.text.cell)
	if c.text.count > 1 {
		err = fmt.Errorf("%w (the column has text in %d cells, and numbers in %d)", err, c.text.count, c.numbers)
	}
	remedies, settledBy := []advice{categoricalColumn, numericWithGaps}, setting{}
	switch {
	case t.wantsReal(c):
		remedies = []advice{mendCell, numericWithGaps}
	case rareText*c.text.count < c.numbers:
		remedies = []advice{mendCell, numericWithGaps, categoricalColumn}
	case distinct <= fewValues:
		settledBy = setting{"categorical", c.listedAs}
	default:
		remedies, settledBy = []advice{c.leaveOut(), numericWithGaps}, c.ignored()
	}
	if p := c.text.place; p.at <= 10 && c.text.count <= 2 && p.numbered == nil {
		remedies = append(remedies, removeUnits, skipToHeader)
	}
	c.giveUp(advise(err, remedies...), settledBy)
}

// checkGaps reports the cells of a column that have no value, unless the missing option says what becomes of them.
func (t *Table) checkGaps(c *column) {
	gaps := c.empty
	if c.numeric {
		gaps = c.noNumber
	}
	if c.numeric && !gaps.seen() {
		gaps = c.text
	}
	if !gaps.seen() || c.unusable || c.mixed || t.config.Spec.Missing != nil {
		return
	}
	err := c.errorAt(gaps.place, "%s", c.lacks(gaps.cell))
	if gaps.count > 1 {
		err = fmt.Errorf("%w (%d cells of the column have no value)", err, gaps.count)
	}
	switch fill := (setting{"missing", "fill"}); {
	case c.isLabel && !t.labelIsUnknown:
		c.report(advise(err, mendCell, dropUnlabelled), fill)
	case !c.isLabel && len(t.inputs()) > 1 && 2*gaps.count > t.allRows():
		c.report(advise(err, ignoreColumn, dropOrFill), c.ignored())
	default:
		c.report(advise(err, mendCell, dropOrFill), fill)
	}
}

// settleMarks chooses the decimal mark of each numeric column. The decimal option comes first, then the mark that the
// column's own cells show, and then the mark that all other columns show.
func settleMarks(columns []*column, option string) {
	var shown [2]bool
	for _, c := range columns {
		for mark := range shown {
			shown[mark] = shown[mark] || c.numeric && c.only[mark].seen() && !c.hasTypedNumbers()
		}
	}
	for _, c := range columns {
		if err := c.settleMark(option, shown); err != nil {
			c.giveUp(err, setting{})
		}
	}
}

// hasTypedNumbers reports whether the column's numbers were stored as numbers, and so have no spelling of their own.
func (c *column) hasTypedNumbers() bool {
	return c.declaredNumbers && !c.declaredText && !c.only[comma].seen() && !c.ambiguous.seen()
}

// settleMark chooses one column's decimal mark. shown says which marks the cells of all columns show.
func (c *column) settleMark(option string, shown [2]bool) error {
	points, commas, doubt := c.only[point], c.only[comma], c.ambiguous
	switch {
	case !c.numeric || c.hasTypedNumbers():
	case option != "":
		c.mark = slices.Index(markNames, option)
		if wrong := c.only[1-c.mark]; wrong.seen() {
			return advise(c.errorAt(wrong.place, "%s", c.lacks(wrong.cell)), oneDecimalMark)
		}
	case commas.seen() && !points.seen():
		c.mark = comma
	case commas.seen():
		return advise(c.errorAt(commas.place, "%q has a decimal comma, but %q on %s has a point",
			commas.cell, points.cell, points.place), oneDecimalMark)
	case points.seen() || !doubt.seen() || shown[point] && !shown[comma]:
	case shown[comma] && !shown[point]:
		c.mark = comma
	case shown[comma] || c.mayHaveThousands():
		n := parseNumber(doubt.cell)
		return advise(c.errorAt(doubt.place, "%q could be %s or %s",
			doubt.cell, formatNumber(n.value[point]), formatNumber(n.value[comma])), setDecimal)
	}
	return nil
}

// mayHaveThousands reports whether the mark in a column's ambiguous numbers could separate thousands. A point could in
// a file with semicolons, which suggest decimal commas. In a file with tabs or bars, it could if numbers such as 527
// stand among those such as 2.730.
func (c *column) mayHaveThousands() bool {
	delimiter := c.ambiguous.place.delimiter
	return strings.Contains(c.ambiguous.cell, ",") || delimiter == ';' ||
		c.hasWholes && (delimiter == '\t' || delimiter == '|')
}

// isKept reports whether a row has all the values that it needs. If the missing option is not set, a missing value has
// been reported as a problem, and the row is kept for the rest of the survey.
func (t *Table) isKept(cells []string) bool {
	missing := t.config.Spec.GetMissing()
	for i, c := range t.columns {
		if (missing == "drop" || missing == "fill" && c.isLabel) && !c.has(cells[i]) {
			return false
		}
	}
	return true
}

// nothingKept returns the error for a table of which every row would be dropped.
func (t *Table) nothingKept() error {
	worst := slices.MaxFunc(t.columns, func(a, b *column) int { return a.noNumber.count - b.noNumber.count })
	if t.config.Spec.GetMissing() != "drop" || worst.isLabel {
		return errors.New("no row has all of its labels")
	}
	return advise(fmt.Errorf("every row lacks a value, and column %q lacks the most", worst.name),
		ignoreColumn, fillInstead)
}
