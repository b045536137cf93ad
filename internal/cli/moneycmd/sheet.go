package moneycmd

import (
	"encoding/csv"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/sys/usererr"
)

// A sheet is a list that can be shown as a table, or exported.
type sheet struct {
	columns string // separated by commas
	rows    [][]any
}

func (s *sheet) add(cells ...any) { s.rows = append(s.rows, cells) }

func cellTexts(row []any) []string {
	return app.Mapped(row, func(cell any) string { return fmt.Sprint(cell) })
}

func (s sheet) write(t *app.Table) {
	t.Row("%s", strings.ToUpper(strings.NewReplacer(",", "\t", "_", " ").Replace(s.columns)))
	for _, row := range s.rows {
		t.Row("%s", strings.Join(cellTexts(row), "\t"))
	}
}

// formula finds what a spreadsheet would compute, wherever it may take a cell to start. In many
// countries that is after a semicolon too.
var formula = regexp.MustCompile(`(^|[;\t\r\n])([\s\p{Z}"]*[-=+@＝＋－＠])`)

func (a *commands) withCSV(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.csv, "csv", false, "print a table for a spreadsheet")
	return cmd
}

// reportSheet is report for a command with --csv.
func (a *commands) reportSheet(value any, s sheet, text func(t *app.Table)) error {
	if !a.csv {
		return a.Report(value, text)
	} else if a.JSON {
		return usererr.Errorf("give --csv or --json, and not both")
	}
	records := [][]string{strings.Split(s.columns, ",")}
	for _, row := range s.rows {
		records = append(records, app.Mapped(cellTexts(row), func(cell string) string { return formula.ReplaceAllString(cell, "$1'$2") }))
	}
	a.Reported = true
	return csv.NewWriter(a.Stdout).WriteAll(records)
}
