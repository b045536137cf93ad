package table

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/assay/assay/internal/engine/dataset"
)

// labelNames lists the column names that mark the label. The name "y" does so too, unless y is a coordinate.
var labelNames = []string{"label", "target", "class"}

// findLabel returns the index of the label column when the user has named none. A wrong label gives a model that
// looks fine but answers another question, so a table that does not show which column is its label is refused.
func (t *Table) findLabel(s *sheet, ignored map[int]bool, tests []*sheet) (int, error) {
	var candidates []int
	for i := range s.names {
		if !ignored[i] && (i > 0 || !s.index) {
			candidates = append(candidates, i)
		}
	}
	if len(candidates) == 0 {
		return 0, fmt.Errorf("every column of %s is listed under ignore; keep the label and an input", s.file)
	}
	last, lacked, named := candidates[len(candidates)-1], lackedBy(tests, s, candidates), namedAsLabel(s, candidates)
	const remedy = "; set label to choose another"
	switch {
	case !s.headed:
		t.labelReason = "since it is the last" + remedy
		return last, nil
	case len(lacked) == 1 && (len(named) == 0 || slices.Contains(named, lacked[0])):
		t.labelReason = fmt.Sprintf("since %s lacks it", tests[0].file) + remedy
		return lacked[0], nil
	case len(named) == 1 && len(lacked) != 1:
		t.labelReason = "because of its name" + remedy
		return named[0], nil
	case len(candidates) <= 2:
		t.labelReason = "since it is the last" + remedy
		return last, nil
	}
	if t.config.GuessLabel {
		t.labelReason = "but that is a guess; training needs label to be set"
		return slices.Concat(lacked, named, []int{last})[0], nil
	}
	var names []string
	for _, i := range candidates {
		names = append(names, s.names[i])
	}
	return 0, fmt.Errorf("%s does not show which column is to be predicted; set label to one of %s",
		s.file, List(names))
}

// namedAsLabel returns the candidate columns whose names mark them as the label.
func namedAsLabel(s *sheet, candidates []int) (named []int) {
	called := func(name string) int {
		return slices.IndexFunc(candidates, func(i int) bool { return strings.EqualFold(s.names[i], name) })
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

// lackedBy returns the candidate columns that the first test file does not have.
func lackedBy(tests []*sheet, s *sheet, candidates []int) (lacked []int) {
	if len(tests) == 0 || !tests[0].headed {
		return nil
	}
	has := tests[0].positions()
	for _, i := range candidates {
		if _, found := has[s.names[i]]; !found {
			lacked = append(lacked, i)
		}
	}
	return lacked
}

// lackOnlyTheLabel reports whether sheets is not empty, and every sheet has all the input columns but no column that
// could be the label under another name. The test files of competitions look like that.
func (t *Table) lackOnlyTheLabel(sheets []*sheet) bool {
	known := t.views[dataset.Train][0].positions()
	delete(known, t.label().name)
	for _, s := range sheets {
		has := s.positions()
		for _, c := range t.columns[:len(t.columns)-1] {
			if _, found := has[c.name]; !found {
				return false
			}
		}
		if !s.headed || len(s.names) > len(known) || slices.Contains(s.names, t.label().name) {
			return false
		}
	}
	return len(sheets) > 0
}

// RefuseOddClasses returns an error for classes that look like mistakes, such as "NA" or two spellings of one word.
// An odd input category costs the model little, but an odd class is an answer that the model would learn to give.
// forMissing tells the user what to do with the rows that have no class.
func RefuseOddClasses(column string, classes []string, forMissing string) error {
	const remedy = "or set label_kind to classes if that is meant"
	for _, class := range classes {
		// "-" and "none" are allowed, because they are also everyday class names.
		if isMissing(class) && class != "-" && !strings.EqualFold(class, "none") {
			return fmt.Errorf("the label, column %q, has the value %q, which would become a class; %s, %s",
				column, class, forMissing, remedy)
		}
	}
	// Single letters are exempt, because "a" and "A" may well be different classes.
	isLetter := func(class string) bool { return utf8.RuneCountInString(class) == 1 }
	words := slices.DeleteFunc(slices.Clone(classes), isLetter)
	if first, second, found := spelledTwoWays(words); found {
		return fmt.Errorf("the label, column %q, has both %.40q and %.40q, which would become two classes; "+
			"spell them alike, %s", column, first, second, remedy)
	}
	return nil
}
