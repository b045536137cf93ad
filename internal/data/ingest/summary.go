package ingest

import (
	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/engine/dataset"
)

// A Summary holds what Read learns about a source beyond its manifest.
type Summary struct {
	// Summary is the zero value unless the source is a table.
	table.Summary
	// ClassCounts holds, for each split, the number of rows of each class. It is empty unless every row has one class.
	ClassCounts [dataset.Test + 1][]int
}

// countClasses wraps the streams, so that the summary counts the rows of each class as they pass. The returned function
// completes the counts once the classes are known.
func (r *reading) countClasses(
	layout *dataset.Layout,
	streams *[dataset.Test + 1]rowStream,
) (finish func(classes int)) {
	if r.Summary == nil || layout.Storage == dataset.Text || layout.Targets != 1 {
		return func(int) {}
	}
	var counts [dataset.Test + 1][]int
	for split := range streams {
		counts[split] = make([]int, dataset.MaxClasses) // An array source knows its class count only at the end.
		streams[split] = watchLabels(streams[split], layout, func(class int) { counts[split][class]++ })
	}
	return func(classes int) {
		for split := range counts {
			r.Summary.ClassCounts[split] = counts[split][:classes]
		}
	}
}

// watchLabels returns a stream that also calls see with the label of each row, if that could be a class.
func watchLabels(s rowStream, layout *dataset.Layout, see func(class int)) rowStream {
	if s.each == nil {
		return s
	}
	inputBytes := layout.InputBytes()
	return rowStream{s.rows, func(emit func([]byte) error) error {
		return s.each(func(row []byte) error {
			if label := floatAt(row[inputBytes:], 0); label >= 0 && label < dataset.MaxClasses {
				see(int(label))
			}
			return emit(row)
		})
	}}
}
