package table

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/sys/spelling"
)

// labelNames lists the column names that mark the label. The name "y" does so too, unless y is a coordinate.
var labelNames = []string{"label", "target", "class"}

// findLabels returns the label column, or the columns of a list, when the user has named none. A wrong label gives a
// model that looks fine but answers another question, so a table that does not show its label has a problem. The
// label is then guessed, so that the survey can find the table's other problems.
func (t *Table) findLabels(s *sheet, listed map[int]string, tests []*sheet) ([]int, error) {
	var candidates []string
	for i, h := range s.columns {
		isFolder := i >= len(s.columns)-s.folders
		if listed[i] != "ignore" && !h.index && (s.headed || !isFolder) {
			candidates = append(candidates, h.listedAs())
		}
	}
	candidates = slices.Compact(candidates)
	if len(candidates) == 0 {
		return nil, advise(fmt.Errorf("every column of %s is listed under ignore", s.file), ignoreLess)
	}
	label, lacked, named := candidates[len(candidates)-1], lackedBy(tests, candidates), namedAsLabel(candidates)
	switch {
	case !s.headed:
		t.labelReason = "since it is the last"
	case len(lacked) == 1 && (len(named) == 0 || slices.Contains(named, lacked[0])):
		label, t.labelReason = lacked[0], fmt.Sprintf("since %s lacks it", tests[0].file)
	case len(named) == 1 && len(lacked) != 1:
		label, t.labelReason = named[0], "because of its name"
	case len(candidates) <= 2:
		t.labelReason = "since it is the last"
	default:
		label = slices.Concat(lacked, named, []string{label})[0]
		t.labelReason = "but that is a guess, and training needs label to be set"
		if !t.config.GuessLabel {
			t.labelIsUnknown = true
			t.report(advise(fmt.Errorf("%s does not show which column is to be predicted", s.file),
				chooseLabel.among(candidates)))
		}
	}
	return s.lookUp(label), nil
}

// namedAsLabel returns the candidates whose names mark them as the label.
func namedAsLabel(candidates []string) (named []string) {
	called := func(name string) int {
		return slices.IndexFunc(candidates, func(c string) bool { return strings.EqualFold(c, name) })
	}
	for _, name := range labelNames {
		if at := called(name); at >= 0 {
			named = append(named, candidates[at])
		}
	}
	y := called("y")
	isCoordinate := called("x") >= 0 && len(candidates) > 2 && y != len(candidates)-1
	if len(named) == 0 && y >= 0 && !isCoordinate {
		named = append(named, candidates[y])
	}
	return named
}

// lackedBy returns the candidates that the first test file does not have.
func lackedBy(tests []*sheet, candidates []string) []string {
	if len(tests) == 0 || !tests[0].headed {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(candidates), func(name string) bool { return tests[0].lookUp(name) != nil })
}

// maxGuessedClasses is the most different whole numbers that a label may have and still be taken for classes.
const maxGuessedClasses = 1000

// guessLabelKind decides whether a label of whole numbers holds classes, or amounts such as counts and prices. names
// lists its values in ascending order.
func (c *column) guessLabelKind(names []string, rows int) {
	n, first, last := len(names), names[0], names[len(names)-1]
	unbroken := first == "0" && last == strconv.Itoa(n-1) || first == "1" && last == strconv.Itoa(n)
	switch {
	case n <= 2 && rows > 2, 2*n <= rows && (n <= 20 || unbroken), n < rows && n <= 10 && unbroken:
	case 2*n > rows:
		c.discrete = false
	default:
		c.giveUp(advise(fmt.Errorf("the label, column %q, has %d different whole numbers from %s to %s, "+
			"which could be classes or amounts", c.name, n, first, last), chooseLabelKind), setting{})
	}
}

// checkClasses reports the classes that look like mistakes, and those that only the validation or test rows have.
func (t *Table) checkClasses(c *column, classes []string) {
	var seen [dataset.Test + 1][]bool
	for split := range seen {
		seen[split] = make([]bool, len(classes))
	}
	for cell, uses := range c.cells {
		class, _ := c.index(cell)
		for split := range seen {
			seen[split][class] = seen[split][class] || uses[split] > 0
		}
	}
	within := func(split dataset.Split, isTrained bool) (names []string) {
		for class, name := range classes {
			if seen[split][class] && seen[dataset.Train][class] == isTrained {
				names = append(names, name)
			}
		}
		return names
	}
	spec, trained := t.config.Spec, within(dataset.Train, true)
	if !c.asked && !c.numeric {
		if err := refuseMissingClass(c.name, trained, emptyAndDrop); err != nil {
			c.report(err, setting{})
		}
		if err := twoSpellingsOfAClass(c.name, trained); err != nil && spec.Spellings == nil {
			c.report(advise(err, mergeSpellings, labelIsClasses), setting{"spellings", "merge"})
		}
	}
	for _, split := range []dataset.Split{dataset.Validation, dataset.Test} {
		unseen := within(split, false)
		if len(unseen) == 0 || len(trained) == 0 || spec.GetUnseenClasses() {
			continue
		}
		if _, _, isSpelling := spelledTwoWays(append(slices.Clone(trained), unseen[0])); isSpelling && !c.numeric {
			c.report(advise(unseenError(split, unseen, trained), mergeSpellings, allowUnseen),
				setting{"spellings", "merge"})
		} else {
			c.report(RefuseUnseen(split, unseen, trained), setting{})
		}
	}
}

// RefuseUnseen returns the error for classes that the validation or test split has and the training split lacks. No
// model could get such rows right, and such a class is nearly always a misspelling of a training class.
func RefuseUnseen(split dataset.Split, unseen, trained []string) error {
	return advise(unseenError(split, unseen, trained), spellAsTraining, allowUnseen)
}

func unseenError(split dataset.Split, unseen, trained []string) error {
	const mostCompared = 5
	texts := make([]string, len(unseen))
	for i, name := range unseen {
		texts[i] = fmt.Sprintf("%.40q", name)
		if i < mostCompared {
			texts[i] += NearClass(name, trained)
		}
	}
	return fmt.Errorf("the %s rows have labels that no training row has: %s", split, List(texts))
}

// NearClass returns a parenthetical remark that names the training class with the most similar name, or "" if no
// class is similar. A number gets no such remark, because 11 is not a misspelling of 1.
func NearClass(name string, trained []string) string {
	if _, isNumber := parsePlain(name); isNumber {
		return ""
	} else if nearest, found := spelling.Nearest(name, trained); found {
		return fmt.Sprintf(" (training has %.40q)", nearest)
	}
	return ""
}

// RefuseOddClasses returns an error for classes that look like mistakes, such as "NA" or two spellings of one word.
// forMissing tells the user what to do with the rows that have no class, and forSpellings with the two spellings.
func RefuseOddClasses(column string, classes []string, forMissing, forSpellings string) error {
	err := twoSpellingsOfAClass(column, classes)
	if err != nil {
		err = advise(err, advice(forSpellings), labelIsClasses)
	}
	return cmp.Or(refuseMissingClass(column, classes, advice(forMissing)), err)
}

// isClassName reports whether a mark for a missing value is also an everyday name of a class.
func isClassName(mark string) bool { return mark == "-" || strings.EqualFold(mark, "none") }

func refuseMissingClass(column string, classes []string, forMissing advice) error {
	for _, class := range classes {
		if isMissing(class) && !isClassName(class) {
			return advise(
				fmt.Errorf("the label, column %q, has the value %q, which would become a class", column, class),
				forMissing,
				labelIsClasses,
			)
		}
	}
	return nil
}

func twoSpellingsOfAClass(column string, classes []string) error {
	// Single letters are exempt, because "a" and "A" may well be different classes.
	isLetter := func(class string) bool { return utf8.RuneCountInString(class) == 1 }
	if first, second, found := spelledTwoWays(slices.DeleteFunc(slices.Clone(classes), isLetter)); found {
		return fmt.Errorf("the label, column %q, has both %.40q and %.40q, which would become two classes",
			column, first, second)
	}
	return nil
}
