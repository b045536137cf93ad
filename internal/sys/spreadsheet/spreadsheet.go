// Package spreadsheet writes CSV that is safe to open in a spreadsheet, whoever chose the text in its cells.
package spreadsheet

import (
	"encoding/csv"
	"io"
	"regexp"
)

var (
	// formula matches the start of text that a spreadsheet would run as a formula. It also matches after a semicolon,
	// a tab or a line break, since spreadsheets in many locales start a new cell there.
	formula = regexp.MustCompile(`(^|[;\t\r\n])([\s\p{Z}"]*[-=+@＝＋－＠])`)
	// number matches a negative number, which a spreadsheet does not run.
	number = regexp.MustCompile(`^-\d+(\.\d+)?([eE][-+]?\d+)?$`)
)

// A Writer writes rows of CSV. Text that looks like a formula gets an apostrophe, so that it is shown as text.
type Writer struct{ csv *csv.Writer }

// NewWriter returns a Writer that writes to w. The caller must call Flush.
func NewWriter(w io.Writer) Writer { return Writer{csv.NewWriter(w)} }

// Write writes one row.
func (w Writer) Write(cells []string) error {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		if !number.MatchString(cell) {
			cell = formula.ReplaceAllString(cell, "$1'$2")
		}
		safe[i] = cell
	}
	return w.csv.Write(safe)
}

// Flush writes any buffered rows, and returns the first error of any write.
func (w Writer) Flush() error {
	w.csv.Flush()
	return w.csv.Error()
}
