package table

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/dataset"
)

// findColumns makes a view of each sheet. The first training sheet determines the table's columns.
func (t *Table) findColumns(sheets [dataset.Test + 1][]*sheet, note func(string, ...any)) error {
	first, err := t.choose(sheets)
	if err != nil {
		return err
	}
	t.views[dataset.Train], sheets[dataset.Train] = []view{first}, sheets[dataset.Train][1:]
	if t.lackOnlyTheLabels(sheets[dataset.Test]) {
		t.UnlabelledTest, sheets[dataset.Test] = true, nil
	}
	for split := range sheets {
		for _, s := range sheets[split] {
			v, err := t.pick(s)
			if err != nil {
				t.report(err)
				continue
			}
			t.views[split] = append(t.views[split], v)
			switch extra := t.extraColumns(s); {
			case len(extra) > 0 && split == int(dataset.Train):
				t.report(advise(fmt.Errorf("%s has the column %q, which %s lacks", s.file, extra[0], first.file),
					ignoreColumn, readOneFile))
			case len(extra) > 0:
				note("%s: these columns are left out, since %s lacks them: %s", s.file, first.file, List(extra))
			}
		}
	}
	if t.hidesItsLabels(t.views[dataset.Test]) {
		t.UnlabelledTest, t.views[dataset.Test] = true, nil
	}
	return nil
}

// pick finds the table's columns in a sheet other than the first.
func (t *Table) pick(s *sheet) (view, error) {
	first := t.views[dataset.Train][0]
	v := view{s, first.picks}
	if !s.headed && len(s.columns) != len(first.columns) {
		return view{}, advise(fmt.Errorf("%s has %d columns but %s has %d",
			s.file, len(s.columns), first.file, len(first.columns)), readOneFile)
	} else if s.headed {
		v.picks = nil
	}
	for k, c := range t.columns {
		if s.headed {
			i, found := s.positions[c.name]
			if !found {
				return view{}, advise(
					fmt.Errorf("%s lacks the column %q of %s", s.file, c.name, first.file),
					readOneFile,
				)
			}
			v.picks = append(v.picks, i)
		}
		if err := s.unreadableError(v.picks[k]); err != nil && !c.unusable {
			c.giveUp(advise(err, c.leaveOut()), c.ignored())
		}
		c.declare(s.columns[v.picks[k]].kind)
	}
	return v, nil
}

// extraColumns returns the columns of a sheet that the first training sheet lacks, and that the user has not ignored.
func (t *Table) extraColumns(s *sheet) (extra []string) {
	first, ignored := t.views[dataset.Train][0], map[int]bool{}
	for _, name := range t.config.Spec.GetIgnore() {
		for _, i := range s.lookUp(name) {
			ignored[i] = true
		}
	}
	for i, h := range s.columns {
		if _, shared := first.positions[h.name]; s.headed && !shared && !ignored[i] && !h.index {
			extra = append(extra, h.listedAs())
		}
	}
	return slices.Compact(extra)
}

// listedColumns returns the option that lists each column of the first training sheet, for the columns that have one.
func (t *Table) listedColumns(sheets [dataset.Test + 1][]*sheet) map[int]string {
	spec, all, listed := t.config.Spec, slices.Concat(sheets[:]...), map[int]string{}
	for _, list := range []struct {
		option string
		names  []string
	}{{"ignore", spec.GetIgnore()}, {"categorical", spec.GetCategorical()}, {"numeric", spec.GetNumeric()}} {
		for _, name := range list.names {
			found, err := all[0].find(list.option, name)
			if err != nil && !slices.ContainsFunc(all, func(s *sheet) bool { return s.lookUp(name) != nil }) {
				t.report(err)
			}
			for _, i := range found {
				if other := listed[i]; other != "" && other != list.option {
					t.report(listedTwice(all[0].columns[i], other, list.option))
					break
				}
				listed[i] = list.option
			}
		}
	}
	return listed
}

func listedTwice(h heading, first, second string) error {
	return advise(fmt.Errorf("column %q is listed under both %s and %s", h.listedAs(), first, second), listOnce)
}

// splitNames splits a list of names at its commas. A name may stand in quotes.
func splitNames(list string) []string {
	r := csv.NewReader(strings.NewReader(list))
	r.TrimLeadingSpace = true
	names, err := r.Read()
	if err != nil {
		names = []string{list}
	}
	for i, name := range names {
		names[i] = Tidy(name)
	}
	return names
}

// namedLabels returns the columns that the label option names: one column, a list, or several names with commas.
func (t *Table) namedLabels(s *sheet) (labels []int, _ error) {
	if found, err := s.find("label", t.config.Spec.GetLabel()); err == nil {
		return found, nil
	}
	taken := map[int]bool{}
	for _, name := range splitNames(t.config.Spec.GetLabel()) {
		found, err := s.find("label", name)
		if err != nil {
			return nil, err
		}
		for _, i := range found {
			if !taken[i] {
				taken[i], labels = true, append(labels, i)
			}
		}
	}
	return labels, nil
}

// choose picks the input columns and the labels from the first training sheet, and returns them as a view.
func (t *Table) choose(sheets [dataset.Test + 1][]*sheet) (_ view, err error) {
	s, listed := sheets[dataset.Train][0], t.listedColumns(sheets)
	var labels, picks []int
	if t.config.Spec.Label != nil {
		labels, err = t.namedLabels(s)
	} else {
		labels, err = t.findLabels(s, listed, sheets[dataset.Test])
	}
	if err != nil {
		return view{}, err
	}
	isLabel := map[int]bool{}
	for _, i := range labels {
		if isLabel[i] = true; listed[i] == "ignore" {
			return view{}, listedTwice(s.columns[i], "ignore", "label")
		}
	}
	for i, h := range s.columns {
		switch {
		case isLabel[i] || listed[i] == "ignore":
		case !h.index || listed[i] != "":
			picks = append(picks, i)
		case h.title == "":
			t.config.Note("the first column has no name, so it is taken for row numbers and left out")
		default:
			t.config.Note("column %q is the table's index, so it is left out", h.name)
		}
	}
	if len(picks) == 0 {
		err := fmt.Errorf("%s has no column besides the label, %.80q", s.file, s.columns[labels[0]].name)
		if len(s.columns) == 1 && s.delimiter != 0 {
			err = advise(err, setDelimiter, formatIsText)
		}
		return view{}, err
	}
	picks = append(picks, labels...)
	for _, i := range picks {
		c := newColumn(s.columns[i], listed[i])
		c.isLabel = isLabel[i]
		if err := s.unreadableError(i); c.name == "messages" && s.columns[i].unreadable == listOfRecords {
			return view{}, advise(fmt.Errorf("%s: column %q holds chats, which only a pretrained model reads",
				s.file, c.name), c.leaveOut())
		} else if err != nil {
			c.giveUp(advise(err, c.leaveOut()), c.ignored())
		}
		t.columns = append(t.columns, c)
	}
	t.labels = t.columns[len(picks)-len(labels):]
	return view{s, picks}, nil
}

// lackOnlyTheLabels reports whether sheets is not empty, and every sheet has all the input columns but no column that
// could be the label under another name. The test files of competitions look like that, and may add a column of ids.
func (t *Table) lackOnlyTheLabels(sheets []*sheet) bool {
	for _, s := range sheets {
		has := func(c *column) bool {
			_, found := s.positions[c.name]
			return found
		}
		lacks := func(c *column) bool { return !has(c) }
		couldBeLabel := func(name string) bool { return !IsIDName(s.columns[s.lookUp(name)[0]].title) }
		if !s.headed || slices.ContainsFunc(t.inputs(), lacks) || slices.ContainsFunc(t.labels, has) ||
			slices.ContainsFunc(t.extraColumns(s), couldBeLabel) {
			return false
		}
	}
	return len(sheets) > 0
}

// hidesItsLabels reports whether the test files have rows, and the label of each is missing.
func (t *Table) hidesItsLabels(tests []view) bool {
	errLabelled, rows := errors.New("the row has a label"), 0
	isLabel := func(cell string) bool { return !isMissing(cell) || isClassName(cell) }
	for _, v := range tests {
		if v.each(func(_ place, cells []string) error {
			rows++
			if slices.ContainsFunc(cells[len(t.inputs()):], isLabel) {
				return errLabelled
			}
			return nil
		}) != nil {
			return false // The survey reports any other error.
		}
	}
	return rows > 0
}
