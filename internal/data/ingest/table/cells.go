package table

import (
	"fmt"

	"github.com/assay/assay/internal/data/ingest/unpack"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Cells is one file of a table, as rows of normalised text. The reader of images uses it for a file of labels.
type Cells struct{ s *sheet }

// OpenCells opens one file of a table, in any format that this package reads.
func OpenCells(file unpack.File, spec *assayv1.DatasetSpec) (Cells, error) {
	s, err := (&opener{spec: spec, note: func(string, ...any) {}}).open(file)
	return Cells{s}, err
}

// Names returns the names of the columns.
func (c Cells) Names() []string { return c.s.names() }

// Title returns the name of a column as the file spells it, which is empty if the file gives it none.
func (c Cells) Title(column int) string { return c.s.columns[column].title }

// Headed reports whether the names come from the file. Otherwise they are "column 1" and so on.
func (c Cells) Headed() bool { return c.s.headed }

// Find returns the index of the column that an option refers to, by name or by a number counted from 1.
func (c Cells) Find(option, name string) (int, error) {
	found, err := c.s.find(option, name)
	if err != nil {
		return 0, err
	} else if len(found) > 1 {
		return 0, fmt.Errorf("%s names %q, which holds %d values in each row of %s, and must hold one",
			option, name, len(found), c.s.file)
	}
	return found[0], nil
}

// Unit returns the word for the position of a row in the file: "line" or "row".
func (c Cells) Unit() string { return c.s.unit }

// Each calls visit with the position and the cells of each row. The slice is reused after visit returns.
func (c Cells) Each(visit func(at int, cells []string) error) error { return c.s.rows(visit) }

// IsMissing reports whether a cell is empty, or holds a usual mark for a missing value, such as NA.
func IsMissing(cell string) bool { return isMissing(cell) }

// SpelledTwoWays finds two names that differ only in case, in character width or in a final period.
func SpelledTwoWays(names []string) (first, second string, found bool) { return spelledTwoWays(names) }
