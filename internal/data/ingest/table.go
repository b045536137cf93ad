package ingest

import (
	"fmt"
	"slices"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
)

func (r *reading) openTable(files []unpack.File) (*source, error) {
	splits, err := bySplit(files)
	if err != nil {
		return nil, err
	}
	head, _ := splits[dataset.Train][0].Head() // If this fails, table.Open reports the same error.
	if table.IsParquet(head) {
		const options = "label label_kind missing ignore categorical center unseen_classes"
		parquet := format{noun: "a Parquet file", options: options}
		if err := parquet.checkOptions(r.Spec); err != nil {
			return nil, err
		}
	}
	t, err := table.Open(splits, table.Config{Spec: r.Spec, GuessLabel: r.GuessLabel, Note: r.note, Step: r.step})
	if err != nil {
		return nil, err
	}
	src := &source{layout: t.Layout}
	// The mean and deviation are placeholders. measure sets them once the training rows are known.
	src.layout.Mean = make([]float32, t.Layout.Inputs())
	src.layout.Deviation = slices.Repeat([]float32{1}, t.Layout.Inputs())
	for split, rows := range t.Rows {
		if rows > 0 {
			src.splits[split] = rowStream{rows, func(emit func([]byte) error) error {
				return t.Each(dataset.Split(split), func(row []float32) error { return emit(codec.Bytes(row)) })
			}}
		} else if len(splits[split]) > 0 && (split != int(dataset.Test) || !t.UnlabelledTest) {
			return nil, fmt.Errorf("%s has no rows", splits[split][0].Name)
		}
	}
	return src, nil
}
