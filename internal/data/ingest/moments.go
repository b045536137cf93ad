package ingest

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/assay/assay/internal/engine/dataset"
)

func floatAt(row []byte, i int) float32 {
	return math.Float32frombits(binary.LittleEndian.Uint32(row[4*i:]))
}

func setFloat(row []byte, i int, value float32) {
	binary.LittleEndian.PutUint32(row[4*i:], math.Float32bits(value))
}

// measure sets the layout's mean and standard deviation of each table input, summing over the training rows in their
// stored order. It then wraps every stream so that a missing value, which is a NaN, is replaced by the mean.
func measure(layout *dataset.Layout, streams *[dataset.Test + 1]rowStream,
	step func(string, int64, int64) error) error {
	train, done := streams[dataset.Train], int64(0)
	sum := func(term func(i int, value float64) float64) (sums, counts []float64, err error) {
		sums, counts = make([]float64, layout.Inputs()), make([]float64, layout.Inputs())
		return sums, counts, train.each(func(row []byte) error {
			for i := range sums {
				if value := float64(floatAt(row, i)); !math.IsNaN(value) {
					sums[i] += term(i, value)
					counts[i]++
				}
			}
			done++
			return step("rows measured", done/2, int64(train.rows))
		})
	}
	sums, counts, err := sum(func(_ int, value float64) float64 { return value })
	if err != nil {
		return err
	}
	for i := range sums {
		layout.Mean[i] = float32(sums[i] / max(counts[i], 1))
	}
	sums, _, err = sum(func(i int, value float64) float64 {
		d := value - float64(layout.Mean[i])
		return float64(d * d) // The conversion stops the compiler from fusing the product with the sum.
	})
	if err != nil {
		return err
	}
	for i := range sums {
		deviation := min(math.Sqrt(sums[i]/float64(train.rows)), math.MaxFloat32)
		layout.Deviation[i] = cmp.Or(float32(deviation), 1)
	}
	for split, s := range streams {
		if s.each != nil {
			streams[split].each = func(emit func([]byte) error) error {
				return s.each(func(row []byte) error {
					for i, mean := range layout.Mean {
						if math.IsNaN(float64(floatAt(row, i))) {
							setFloat(row, i, mean)
						}
					}
					return emit(row)
				})
			}
		}
	}
	return nil
}
