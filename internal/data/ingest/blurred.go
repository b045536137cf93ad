package ingest

import (
	"fmt"
	"math"

	"github.com/assay/assay/internal/data/ingest/npy"
	"github.com/assay/assay/internal/data/ingest/table"
)

// refuseBlurred returns an error if some position in an array's rows, such as a time stamp, has values that float32
// cannot tell apart. A table column of that kind is centred instead, but an array reaches the model unchanged.
func refuseBlurred(a *npy.Array) error {
	if a.IsText() || a.IsByte() {
		return nil
	}
	rows, err := a.Rows()
	if err != nil {
		return err
	}
	defer rows.Close()
	// A position can blur only if its value is large in every row, so the first row rules out nearly every array.
	const large = 1 << 24
	spans := map[int]*table.Span{}
	for n := 0; n < a.Shape[0] && (n == 0 || len(spans) > 0); n++ {
		row, err := rows.Next()
		if err != nil {
			return err
		}
		for i := 0; n == 0 && i < a.Values(); i++ {
			if math.Abs(a.Number(row, i)) > large {
				spans[i] = new(table.Span)
			}
		}
		for i, span := range spans {
			span.Add(a.Number(row, i))
		}
	}
	for i := range a.Values() {
		if span := spans[i]; span != nil && span.Blurs() {
			return fmt.Errorf("%s: value %d of the rows runs %s, and float32 cannot tell such values apart; "+
				"subtract %.15g from it", a.Name, i+1, span, span.Low)
		}
	}
	return nil
}
