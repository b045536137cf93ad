package dataset

import (
	"slices"

	"github.com/assay/assay/internal/engine/codec"
)

// EachLabels calls visit with the labels of each row of a split, in their stored order. It reuses the slice.
// In a dataset of tokens, it calls visit with the one target of each trained token.
func (m *Manifest) EachLabels(split Split, fetch Fetch, visit func(labels []float32)) error {
	labels := make([]float32, m.Targets)
	for i := range m.Part(split).Shards {
		shard, err := m.fetchShard(split, i, fetch)
		if err != nil {
			return err
		}
		for stored := range slices.Chunk(shard, m.RowBytes()) {
			m.visitLabels(stored, labels, visit)
		}
	}
	return nil
}

// visitLabels decodes the labels of a stored row into labels, and passes them to visit.
func (l *Layout) visitLabels(stored []byte, labels []float32, visit func(labels []float32)) {
	switch l.Storage {
	case Tokens:
		for k := range l.Targets {
			if target := tokenAt(stored, k).target; target >= 0 {
				labels[0] = float32(target)
				visit(labels[:1])
			}
		}
		return
	case Text:
		for k, next := range stored[1:] {
			labels[k] = float32(next)
		}
	default:
		copy(codec.Bytes(labels), stored[l.InputBytes():])
	}
	visit(labels)
}

// LabelSummary describes the labels of one split.
type LabelSummary struct {
	Rows int
	// Counts says how many labels there are of each class. It is nil for real labels.
	Counts []int
	// Mean and Variance have one value for each label of a row.
	Mean, Variance []float64
	// Least and Greatest are the minimum and the maximum of all labels.
	Least, Greatest float32
}

// SummarizeLabels computes the statistics of a split's labels in one pass. The result has the same bits on every CPU.
func (m *Manifest) SummarizeLabels(split Split, fetch Fetch) (LabelSummary, error) {
	s := LabelSummary{Mean: make([]float64, m.Targets), Variance: make([]float64, m.Targets)}
	if classes := m.ClassCount(); classes > 0 {
		s.Counts = make([]int, classes)
	}
	err := m.EachLabels(split, fetch, func(labels []float32) {
		if s.Rows == 0 && len(labels) > 0 {
			s.Least, s.Greatest = labels[0], labels[0]
		}
		s.Rows++
		for i, label := range labels {
			s.Least, s.Greatest = min(s.Least, label), max(s.Greatest, label)
			if label >= 0 && label < float32(len(s.Counts)) {
				s.Counts[int(label)]++
			}
			// This is Welford's update. The conversion keeps the product from being fused with the sum.
			step := float64(label) - s.Mean[i]
			s.Mean[i] += step / float64(s.Rows)
			s.Variance[i] += float64(step * (float64(label) - s.Mean[i]))
		}
	})
	for i := range s.Variance {
		s.Variance[i] /= float64(max(s.Rows, 1))
	}
	return s, err
}
