// Package table reads CSV, TSV, whitespace-separated, Parquet, JSON, Excel and ARFF files as rows of numbers.
//
// Each file is opened as a sheet, which presents any format as rows of text. The type of a column depends on all of
// its cells, so a table is read up to four times: for the kinds of its columns, for their categories, for their
// ranges, and for its rows. Only the categories are kept in memory. The package must never resolve an ambiguity
// silently, and must account for every row that it does not use.
package table

import (
	"errors"
	"fmt"
	"slices"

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
	// Step is called for each file that is opened and each row that is surveyed. An error from Step ends the survey.
	Step func(what string, done, total int64) error
}

// A Table is a set of files whose columns have been surveyed, and whose rows are ready to be read.
type Table struct {
	// Layout is complete except for its Mean and Deviation.
	Layout dataset.Layout
	// Rows is the number of rows in each split, including rows that will be dropped.
	Rows [dataset.Test + 1]int
	// Cut is true for each split that has more rows than the option max_rows allows.
	Cut [dataset.Test + 1]bool
	// UnlabelledTest is true if the test files have no labels, and are therefore left out.
	UnlabelledTest bool

	config  Config
	views   [dataset.Test + 1][]view
	columns []*column // the inputs, and then the labels
	labels  []*column // the last of the columns
	// partyColumns has the column that names each row's party, for each training sheet, or is nil.
	partyColumns []int
	// labelReason says why the label column was chosen. It is empty if the user named the column.
	labelReason string
	// labelIsUnknown is true if the label is only a guess, with which the survey goes on to find other problems.
	labelIsUnknown bool
	problems       problems // the problems that are not those of one column
}

// Open surveys the files of each split. The training split must have at least one file. If the table has several
// problems, the error lists them all.
func Open(files [dataset.Test + 1][]unpack.File, c Config) (*Table, error) {
	t := &Table{config: c}
	note, finishNotes := fewOfEach(c.Note)
	defer finishNotes()
	sheets, err := t.openSheets(files, note)
	if err != nil {
		return nil, err
	}
	if err := t.findParties(sheets[dataset.Train]); err != nil {
		return nil, err
	}
	err = t.findColumns(sheets, note)
	if err == nil {
		err = t.findKinds(note)
	}
	if err == nil {
		err = t.findCategories()
	}
	if err == nil {
		err = t.findOffsets()
	}
	if err != nil && len(t.problems) > 0 && !errors.Is(err, errStopped) {
		t.report(err)
	} else if err != nil {
		return nil, err
	}
	if err := t.allProblems(); err != nil {
		return nil, err
	}
	return t, nil
}

// errStopped marks an error from Config.Step, which is not a problem of the table.
var errStopped = errors.New("the survey was stopped")

type stoppedError struct{ error }

func (e stoppedError) Unwrap() []error { return []error{e.error, errStopped} }

// step reports progress, and returns an error if the caller wants the survey to end.
func (t *Table) step(what string, done, total int) error {
	if err := t.config.Step(what, int64(done), int64(total)); err != nil {
		return stoppedError{err}
	}
	return nil
}

func (t *Table) openSheets(files [dataset.Test + 1][]unpack.File, note func(string, ...any),
) (sheets [dataset.Test + 1][]*sheet, err error) {
	o, done, total := &opener{spec: t.config.Spec, note: note}, 0, len(slices.Concat(files[:]...))
	if o.spec.Label != nil {
		o.known = splitNames(o.spec.GetLabel())
	}
	for split := range files {
		sheets[split], err = o.openParts(files[split], func() error {
			done++
			return t.step("files opened", done, total)
		})
		if err != nil {
			return sheets, err
		}
	}
	all := slices.Concat(sheets[:]...)
	for _, s := range all {
		s.lenient = true
	}
	return sheets, addPartitions(all, false)
}

// label returns the last label, which is the only one unless the labels are real values.
func (t *Table) label() *column { return t.columns[len(t.columns)-1] }

func (t *Table) inputs() []*column { return t.columns[:len(t.columns)-len(t.labels)] }

func (t *Table) allRows() int {
	return t.Rows[dataset.Train] + t.Rows[dataset.Validation] + t.Rows[dataset.Test]
}

var errEnoughRows = errors.New("enough rows have been read")

// eachRow calls visit with the cells of the table's columns in each row of a split, up to the option max_rows.
func (t *Table) eachRow(split int, visit func(p place, cells []string) error) error {
	rows, most := 0, int(t.config.Spec.GetMaxRows())
	for _, v := range t.views[split] {
		err := v.each(func(p place, cells []string) error {
			if rows++; most > 0 && rows > most {
				return errEnoughRows
			} else if rows > dataset.MaxRows {
				return fmt.Errorf("the table has more than %d rows, which is the limit", dataset.MaxRows)
			}
			return visit(p, cells)
		})
		if errors.Is(err, errEnoughRows) {
			t.Cut[split] = true
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// survey calls visit with every row of every split.
func (t *Table) survey(what string, visit func(split int, p place, cells []string)) error {
	done, total := 0, t.allRows()
	for split := range t.views {
		if err := t.eachRow(split, func(p place, cells []string) error {
			visit(split, p, cells)
			done++
			return t.step(what, done, total)
		}); err != nil {
			return err
		}
	}
	return nil
}
