package moneycmd

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/sys/spreadsheet"
	"github.com/assay/assay/internal/sys/usererr"
)

// A sheet is a list of rows that can be printed as a table, or exported with --csv.
type sheet struct {
	// columns has the names of the columns, separated by commas.
	columns string
	rows    [][]any
}

// add appends a row to the sheet.
func (s *sheet) add(cells ...any) { s.rows = append(s.rows, cells) }

// cellTexts formats each cell of a row as text.
func cellTexts(row []any) []string {
	return app.Mapped(row, func(cell any) string { return fmt.Sprint(cell) })
}

// write prints the sheet as a table, with its columns' names as headings.
func (s sheet) write(t *app.Table) {
	t.Row("%s", strings.ToUpper(strings.NewReplacer(",", "\t", "_", " ").Replace(s.columns)))
	for _, row := range s.rows {
		t.Row("%s", strings.Join(cellTexts(row), "\t"))
	}
}

// withCSV gives a command the flag --csv, which reportSheet obeys.
func (a *commands) withCSV(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.csv, "csv", false, "print a table for a spreadsheet")
	return cmd
}

// reportSheet prints s as CSV if --csv was given, and otherwise calls Report with value and text. A cell that looks
// like a formula gets an apostrophe, so that a spreadsheet shows it as text.
func (a *commands) reportSheet(value any, s sheet, text func(t *app.Table)) error {
	if !a.csv {
		return a.Report(value, text)
	} else if a.JSON {
		return usererr.Errorf("give --csv or --json, and not both")
	}
	a.Reported = true
	w := spreadsheet.NewWriter(a.Stdout)
	_ = w.Write(strings.Split(s.columns, ",")) // Flush reports a failure.
	for _, row := range s.rows {
		_ = w.Write(cellTexts(row))
	}
	return w.Flush()
}
