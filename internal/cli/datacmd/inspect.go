package datacmd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/data/ingest"
	tables "github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobproto"
)

// These limit what assay dataset inspect prints as text. With --json it prints everything.
const (
	mostColumnsShown = 40
	mostClassesShown = 20
	mostCellsShown   = 12
)

// inspectionJSON is what assay dataset inspect --json prints.
type inspectionJSON struct {
	datasetJSON
	ClassNames  []string               `json:"class_names"`
	ClassCounts []classCountJSON       `json:"class_counts"`
	Columns     []dataset.Column       `json:"columns"`
	ColumnTypes []tables.ColumnSummary `json:"column_types"`
	FirstRows   [][]string             `json:"first_rows"`
	Notes       []string               `json:"notes"`
}

// A classCountJSON holds the number of one class's rows in each split.
type classCountJSON struct {
	Class      string `json:"class"`
	Train      int    `json:"train"`
	Validation int    `json:"validation"`
	Test       int    `json:"test"`
}

// inspectDataset runs assay dataset inspect, which reads a source without keeping its shards. show is the number of a
// table's first rows to print.
func (a *commands) inspectDataset(ctx context.Context, c ingest.Config, show int) error {
	var notes []string
	c.GuessLabel, c.Summary, c.ShownRows = true, new(ingest.Summary), show
	c.Put, c.Note = ingest.Discard, func(text string) { notes = append(notes, text) }
	m, err := readSource(ctx, a.App, c)
	if err != nil {
		return err
	}
	d := jobproto.DatasetMessage("", m)
	result := inspectionJSON{
		datasetJSON: newDatasetJSON(d),
		ClassNames:  app.OrEmpty(m.Classes),
		ClassCounts: []classCountJSON{},
		Columns:     app.OrEmpty(m.Columns),
		ColumnTypes: app.OrEmpty(c.Summary.Columns),
		FirstRows:   app.OrEmpty(c.Summary.FirstRows),
		Notes:       app.OrEmpty(notes),
	}
	counts := c.Summary.ClassCounts
	for class, train := range counts[dataset.Train] {
		result.ClassCounts = append(result.ClassCounts,
			classCountJSON{m.Classes[class], train, counts[dataset.Validation][class], counts[dataset.Test][class]})
	}
	return a.Report(result, func(t *app.Table) {
		describeDataset(t, d)
		result.describeClasses(t)
		if m.Targets > 1 {
			t.Row("labels a row\t%d", m.Targets)
		}
		result.describeColumns(t, &m.Layout)
		for _, note := range notes {
			t.Row("note\t%s", note)
		}
		result.showFirstRows(t, m.Targets)
	})
}

// describeClasses writes the names of the classes, and the number of each one's rows.
func (r *inspectionJSON) describeClasses(t *app.Table) {
	if len(r.ClassNames) > 0 {
		t.Row("classes\t%s", tables.List(r.ClassNames))
	}
	for _, c := range r.ClassCounts[:min(len(r.ClassCounts), mostClassesShown)] {
		t.Row("class %.40s\t%d training, %d validation, %d test", c.Class, c.Train, c.Validation, c.Test)
	}
	if len(r.ClassCounts) > mostClassesShown {
		t.Row("other classes\t%d, which --json lists", len(r.ClassCounts)-mostClassesShown)
	}
}

// describeColumns writes the type of each of a table's inputs, and names the columns that are left out.
func (r *inspectionJSON) describeColumns(t *app.Table, l *dataset.Layout) {
	input := 0
	for _, column := range l.Columns[:min(len(l.Columns), mostColumnsShown)] {
		if n := len(column.Categories); n > 0 {
			t.Row("input %s\t%d categories: %s", column.Name, n, tables.List(column.Categories))
		} else {
			t.Row("input %s\tnumbers, mean %s, deviation %.6g",
				column.Name, l.FormatInput(input, l.Mean[input]), l.Deviation[input])
		}
		input += max(len(column.Categories), 1)
	}
	if len(l.Columns) > mostColumnsShown {
		t.Row("other inputs\t%d, which --json lists", len(l.Columns)-mostColumnsShown)
	}
	if used := len(l.Columns) + l.Targets; len(r.ColumnTypes) > used {
		t.Row("left out\t%s", tables.List(app.Mapped(r.ColumnTypes[used:], columnName)))
	}
}

func columnName(c tables.ColumnSummary) string { return c.Name }

// showFirstRows writes a table's first rows under the names of their columns. A wide table shows only its first inputs
// and its first labels.
func (r *inspectionJSON) showFirstRows(t *app.Table, labels int) {
	if len(r.FirstRows) == 0 {
		return
	}
	t.Row("\nThe first rows, as they were read:")
	header := app.Mapped(r.ColumnTypes[:len(r.FirstRows[0])], columnName)
	shorten := func(cells []string, most int) []string {
		if len(cells) > most {
			return append(cells[:most-1:most-1], "...")
		}
		return cells
	}
	for _, row := range append([][]string{header}, r.FirstRows...) {
		inputs := len(row) - labels
		cells := slices.Concat(shorten(row[:inputs], mostCellsShown), shorten(row[inputs:], mostCellsShown/3))
		t.Row(
			"%s",
			strings.Join(app.Mapped(cells, func(cell string) string { return fmt.Sprintf("%.24s", cell) }), "\t"),
		)
	}
}
