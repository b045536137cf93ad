package dataset

import (
	"errors"
	"math"
	"slices"
)

// A Reading says how a table's file was read, as far as a few new rows may not show it. A trained model carries it
// beside its Layout. It is not in the manifest, because a dataset's hash does not depend on how its file was spelled.
type Reading struct {
	// Labels holds the names of the label columns, as the file spelled them. It may be empty.
	Labels []string `json:"labels,omitempty"`
	// Delimiter is the character between cells, or is empty if the file was not delimited text.
	Delimiter string `json:"delimiter,omitempty"`
	// Decimal is "point" or "comma", or is empty if the file did not show one decimal mark.
	Decimal string `json:"decimal,omitempty"`
	Charset string `json:"charset,omitempty"`
	// Numeric lists the columns in which text stands for a missing number.
	Numeric []string `json:"numeric,omitempty"`
	// Means is empty unless missing values were filled in. It then has each input's mean, in the units of the file.
	Means []float64 `json:"means,omitempty"`
}

// Validate checks a reading that may come from an untrusted source, against the layout of its table.
func (r *Reading) Validate(l *Layout) error {
	switch {
	case len(r.Labels) > 0 && len(r.Labels) != l.Targets:
		return errors.New("a table must have one name for each of its labels")
	case r.Means != nil && (len(r.Means) != l.Inputs() || l.Columns == nil):
		return errors.New("only a table may have means to fill in, and it must have one for each input")
	case slices.ContainsFunc(r.Means, func(mean float64) bool { return math.IsNaN(mean) || math.IsInf(mean, 0) }):
		return errors.New("a mean to fill in must be finite")
	}
	return nil
}
