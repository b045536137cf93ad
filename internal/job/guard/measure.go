package guard

import (
	"slices"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
)

// Measures are all that a Guard needs to know of one round. They have an entry for each of the parts that Norms lists.
type Measures []Part

// A Part has the measures of one part of the updates, such as the gradient, for each slot or aggregation bucket.
type Part struct {
	Norms []float64
	// Scores are the Krum scores. There are none if the updates are too few.
	Scores []float64
}

// Measure measures one round. gradients are the inputs of the aggregation rule. updates are the slots' updates or their
// tails, from which the batch normalisation statistics and the losses are read.
func Measure(job *training.Job, e *kernel.Engine, gradients aggregate.Updates, updates []training.Update) Measures {
	measure := func(u aggregate.Updates) Part {
		part := Part{Norms: u.Norms(e)}
		if u.Len() >= leastForKrum {
			part.Scores = aggregate.Krum{Byzantine: toleratedAmong(u.Len())}.Scores(e, u)
		}
		return part
	}
	m := Measures{measure(gradients)}
	for _, part := range splitTails(job, updates) {
		m = append(m, measure(aggregate.InMemory(part)))
	}
	return m
}

// splitTails cuts the tails of a round's updates into their parts. The result is indexed by part, and then by slot or
// aggregation bucket. A bucket's statistics and loss are the means over its slots.
func splitTails(job *training.Job, updates []training.Update) (parts [][][]float32) {
	for bucket := range slices.Chunk(updates[:job.Slots], job.BucketSize) {
		mean := make([]float32, len(job.Tail(bucket[0])))
		for _, u := range bucket {
			for i, v := range job.Tail(u) {
				mean[i] += v / float32(len(bucket))
			}
		}
		for p, values := range job.SplitTail(mean) {
			if p == len(parts) {
				parts = append(parts, nil)
			}
			parts[p] = append(parts[p], values)
		}
	}
	return parts
}
