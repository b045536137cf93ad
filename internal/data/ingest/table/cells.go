package table

import (
	"github.com/assay/assay/internal/data/ingest/unpack"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Cells is one file of a table, as rows of normalised text. The reader of images uses it for a file of labels.
type Cells struct{ s *sheet }

// OpenCells opens one file of a table, in any format that this package reads.
func OpenCells(file unpack.File, spec *assayv1.DatasetSpec) (Cells, error) {
	s, err := openSheet(file, spec, nil, func(string, ...any) {})
	return Cells{s}, err
}

// Names returns the names of the columns.
func (c Cells) Names() []string { return c.s.names }

// Headed reports whether the names come from the file. Otherwise they are "column 1" and so on.
func (c Cells) Headed() bool { return c.s.headed }

// Find returns the index of the column that an option refers to, by name or by a number counted from 1.
func (c Cells) Find(option, name string) (int, error) { return c.s.find(option, name) }

// Unit returns the word for the position of a row in the file: "line" or "row".
func (c Cells) Unit() string { return c.s.unit }

// Each calls visit with the position and the cells of each row. The slice is reused after visit returns.
func (c Cells) Each(visit func(at int, cells []string) error) error { return c.s.rows(visit) }

// IsMissing reports whether a cell is empty, or holds a usual mark for a missing value, such as NA.
func IsMissing(cell string) bool { return isMissing(cell) }

// SpelledTwoWays finds two names that differ only in case, in character width or in a final period.
func SpelledTwoWays(names []string) (first, second string, found bool) { return spelledTwoWays(names) }
