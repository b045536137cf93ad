// Package table reads CSV, TSV, whitespace-separated and Parquet files as rows of numbers.
//
// The type of a column depends on all of its cells, so a table is read up to four times: for the kinds of its
// columns, for their categories, for their ranges, and for its rows. Only the categories are kept in memory. The
// package must never resolve an ambiguity silently.
package table

import (
	"errors"
	"fmt"
	"math"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Config says how to read a table.
type Config struct {
	Spec *assayv1.DatasetSpec
	// GuessLabel makes Open guess the label, usually as the last column, when the table does not show which column is
	// the label. Without GuessLabel, such a table is an error.
	GuessLabel bool
	Note       func(format string, args ...any)
	// Step is called for each row that is surveyed. An error from Step ends the survey.
	Step func(what string, done, total int64) error
}

// A Table is a set of files whose columns have been surveyed, and whose rows are ready to be read.
type Table struct {
	// Layout is complete except for its Mean and Deviation.
	Layout dataset.Layout
	// Rows is the number of rows in each split, including rows that will be dropped.
	Rows [dataset.Test + 1]int
	// UnlabelledTest is true if the test files have no label column, and are therefore left out.
	UnlabelledTest bool

	config  Config
	views   [dataset.Test + 1][]view
	columns []*column // the inputs, and then the label
	// labelReason says why the label column was chosen. It is empty if the user named the column.
	labelReason string
}

// Open surveys the files of each split. The training split must have at least one file.
func Open(files [dataset.Test + 1][]unpack.File, c Config) (*Table, error) {
	t := &Table{config: c}
	var known []string
	if c.Spec.Label != nil {
		known = []string{Tidy(c.Spec.GetLabel())}
	}
	var sheets [dataset.Test + 1][]*sheet
	for split := range files {
		for _, file := range files[split] {
			s, err := openSheet(file, c.Spec, known, c.Note)
			if err != nil {
				return nil, err
			}
			sheets[split] = append(sheets[split], s)
		}
	}
	if err := t.findColumns(sheets); err != nil {
		return nil, err
	}
	if err := t.findKinds(); err != nil {
		return nil, err
	}
	if err := t.findCategories(); err != nil {
		return nil, err
	}
	return t, t.findOffsets()
}

func (t *Table) label() *column { return t.columns[len(t.columns)-1] }

// findColumns makes a view of each sheet. The first training sheet determines the table's columns.
func (t *Table) findColumns(sheets [dataset.Test + 1][]*sheet) error {
	first, err := t.choose(sheets[dataset.Train][0], sheets[dataset.Test])
	if err != nil {
		return err
	}
	t.views[dataset.Train], sheets[dataset.Train] = []view{first}, sheets[dataset.Train][1:]
	if t.lackOnlyTheLabel(sheets[dataset.Test]) {
		t.config.Note("%s has no labels, so a tenth of the training rows is the test, and it is left for assay predict",
			sheets[dataset.Test][0].file)
		t.UnlabelledTest, sheets[dataset.Test] = true, nil
	}
	for split := range sheets {
		for _, s := range sheets[split] {
			v, err := t.pick(s)
			if err != nil {
				return err
			}
			t.views[split] = append(t.views[split], v)
		}
	}
	return nil
}

// pick finds the table's columns in a sheet other than the first.
func (t *Table) pick(s *sheet) (view, error) {
	first, at := t.views[dataset.Train][0], s.positions()
	if !s.headed && len(s.names) != len(first.names) {
		return view{}, fmt.Errorf("%s has %d columns but %s has %d; set file to read only one of them",
			s.file, len(s.names), first.file, len(first.names))
	} else if !s.headed {
		return newView(s, first.picks)
	}
	var picks []int
	for _, c := range t.columns {
		i, ok := at[c.name]
		if !ok {
			return view{}, fmt.Errorf("%s lacks the column %q of %s; set file to %s to read only that",
				s.file, c.name, first.file, first.file)
		}
		picks = append(picks, i)
	}
	return newView(s, picks)
}

// choose picks the input columns and the label from the first training sheet, and returns them as a view.
func (t *Table) choose(s *sheet, tests []*sheet) (_ view, err error) {
	spec, ignored, forced := t.config.Spec, map[int]bool{}, map[int]bool{}
	for _, list := range []struct {
		option string
		names  []string
		marks  map[int]bool
	}{{"ignore", spec.GetIgnore(), ignored}, {"categorical", spec.GetCategorical(), forced}} {
		for _, name := range list.names {
			i, err := s.find(list.option, name)
			if err != nil {
				return view{}, err
			}
			list.marks[i] = true
		}
	}
	var label int
	if spec.Label != nil {
		label, err = s.find("label", spec.GetLabel())
	} else {
		label, err = t.findLabel(s, ignored, tests)
	}
	if err != nil {
		return view{}, err
	}
	if s.index && label != 0 && !forced[0] && !ignored[0] {
		ignored[0] = true
		t.config.Note("the first column has no name, so it is taken for row numbers and left out")
	}
	var picks []int
	for i, name := range s.names {
		if ignored[i] && (i == label || forced[i]) {
			return view{}, fmt.Errorf(
				"column %q is listed under ignore, and is also the label or categorical; choose one", name)
		} else if i != label && !ignored[i] {
			picks = append(picks, i)
		}
	}
	if len(picks) == 0 {
		return view{}, fmt.Errorf("%s has no column besides the label, %.80q; "+
			"set delimiter if its cells were not told apart, or format to text if it is not a table",
			s.file, s.names[label])
	}
	picks = append(picks, label)
	for _, i := range picks {
		t.columns = append(t.columns, &column{name: s.names[i], discrete: forced[i]})
	}
	return newView(s, picks)
}

// complete reports whether a row has all the values that it needs to be kept. If the missing option is not set, a
// missing value is an error.
func (t *Table) complete(p place, cells []string) (bool, error) {
	missing := t.config.Spec.GetMissing()
	for i, c := range t.columns {
		if missing == "fill" && c != t.label() || c.has(cells[i]) {
			continue
		} else if missing != "" {
			return false, nil
		}
		remedy := "set missing to drop or fill"
		if c == t.label() {
			remedy = "set missing to drop"
		}
		if c.numeric && !isMissing(cells[i]) && !isNumber(cells[i]) {
			remedy += ", or list the column under categorical if its values are names"
			if p.unit == "line" && p.at <= 10 {
				remedy += ", or set skip_lines if the header is further down"
			}
		}
		return false, c.errorAt(witness{place: p}, "%s; mend it, or %s", c.lacks(cells[i]), remedy)
	}
	return true, nil
}

// Each calls visit with each row of a split: the inputs, and then the target. A missing input that is to be filled
// with its column's mean is NaN.
func (t *Table) Each(split dataset.Split, visit func(row []float32) error) error {
	row, dropped, gaps := make([]float32, t.Layout.Inputs()+1), 0, 0
	fill := t.config.Spec.GetMissing() == "fill"
	for _, v := range t.views[split] {
		if err := v.each(func(p place, cells []string) error {
			if lacking := t.encode(row, cells); lacking > 0 {
				if keep, err := t.complete(p, cells); !keep {
					dropped++
					return unlocated(err)
				} else if !fill || math.IsNaN(float64(row[len(row)-1])) {
					return errChanged
				}
				gaps += lacking
			}
			return unlocated(visit(row))
		}); err != nil {
			return err
		}
	}
	if dropped > 0 {
		t.config.Note("%s: %d of %d rows lack a value, and are dropped", t.views[split][0].file, dropped, t.Rows[split])
	}
	if gaps > 0 {
		t.config.Note("%s: cells without a number are filled with their column's mean: %d of them",
			t.views[split][0].file, gaps)
	}
	return nil
}

var errChanged = errors.New("the file changed while it was being read; try again")

// encode converts the cells of one record into a row of numbers, and returns how many cells had no usable value.
func (t *Table) encode(row []float32, cells []string) (lacking int) {
	for i, c := range t.columns {
		width, ok := 1, false
		if c == t.label() && c.discrete {
			row[0] = float32(math.NaN())
			if k, found := c.index(cells[i]); found && c.has(cells[i]) {
				row[0], ok = float32(k), true
			}
		} else {
			width, ok = c.encode(row, cells[i])
		}
		row = row[width:]
		if !ok {
			lacking++
		}
	}
	return lacking
}

// survey calls visit with every row of every split.
func (t *Table) survey(what string, visit func(split int, p place, cells []string) error) error {
	done, total := int64(0), int64(t.Rows[dataset.Train]+t.Rows[dataset.Validation]+t.Rows[dataset.Test])
	for split, views := range t.views {
		for _, v := range views {
			if err := v.each(func(p place, cells []string) error {
				done++
				if done > dataset.MaxRows {
					return fmt.Errorf("the table has more than %d rows, which is the limit", dataset.MaxRows)
				} else if err := t.config.Step(what, done, total); err != nil {
					return unlocated(err)
				}
				return unlocated(visit(split, p, cells))
			}); err != nil {
				return err
			}
		}
	}
	return nil
}
