package aggregate

import (
	"cmp"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/kernel"
)

// Krum scores each of n updates by the sum of its squared distances to the
// n-Byzantine-2 nearest others, and takes the one with the lowest score. Multi
// makes it Multi-Krum, which averages the best n-Byzantine. Ties go to the lower
// slot. See Blanchard, El Mhamdi, Guerraoui and Stainer, "Machine Learning with
// Adversaries: Byzantine Tolerant Gradient Descent", 2017.
type Krum struct {
	robust
	Byzantine int
	Multi     bool
}

// Tolerates implements Rule.
func (k Krum) Tolerates() int { return k.Byzantine }

// LeastSlots implements Rule.
func (k Krum) LeastSlots() int { return 2*k.Byzantine + 3 }

// Combine implements Rule.
func (k Krum) Combine(e *kernel.Engine, scratch []float32, updates [][]float32) ([]float32, []int) {
	n := len(updates)
	ranking := measure(e, updates).rank(allSlots(n), n-k.Byzantine-2)
	kept := ranking[:1]
	if k.Multi {
		kept = ranking[:n-k.Byzantine]
	}
	slices.Sort(kept)
	return average(e, scratch, updates, kept), kept
}

// Scores returns each update's score, divided by the number of distances that it sums.
func (k Krum) Scores(e *kernel.Engine, updates [][]float32) []float64 {
	neighbours := len(updates) - k.Byzantine - 2
	scores := measure(e, updates).scores(allSlots(len(updates)), neighbours)
	for slot := range scores {
		scores[slot] /= float64(neighbours)
	}
	return scores
}

// distances holds the squared distance between every two slots' updates.
type distances [][]float64

func measure(e *kernel.Engine, updates [][]float32) distances {
	matrix := e.Distances(updates)
	for i, d := range matrix {
		matrix[i] = orInfinity(d)
	}
	return slices.Collect(slices.Chunk(matrix, len(updates)))
}

// orInfinity ranks a NaN last.
func orInfinity(x float64) float64 {
	if math.IsNaN(x) {
		return math.Inf(1)
	}
	return x
}

// ascending orders slots by their values, and equal ones as they were.
func ascending(slots []int, values []float64) []int {
	return slices.SortedStableFunc(slices.Values(slots), func(a, b int) int { return cmp.Compare(values[a], values[b]) })
}

// rank orders slots by their scores.
func (d distances) rank(slots []int, neighbours int) []int {
	return ascending(slots, d.scores(slots, neighbours))
}

// scores sums, for each of these slots, its distances to so many of the nearest others among them.
func (d distances) scores(slots []int, neighbours int) []float64 {
	scores, near := make([]float64, len(d)), make([]float64, len(slots))
	for _, slot := range slots {
		for i, other := range slots {
			near[i] = d[slot][other]
		}
		slices.Sort(near)
		for _, distance := range near[:min(1+neighbours, len(near))] { // the first is its own, 0
			scores[slot] += distance
		}
	}
	return scores
}
