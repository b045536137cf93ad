package aggregate

import (
	"cmp"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/kernel"
)

// Krum is the rule that scores each of n updates by the sum of its squared distances to its n-Byzantine-2 nearest
// neighbours, and takes the update with the lowest score. With Multi set it is Multi-Krum, which averages the best
// n-Byzantine updates. Ties go to the lower slot. See Blanchard, El Mhamdi, Guerraoui and Stainer, "Machine Learning
// with Adversaries: Byzantine Tolerant Gradient Descent", 2017.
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
func (k Krum) Combine(e *kernel.Engine, scratch []float32, updates Updates) ([]float32, []int) {
	n := updates.Len()
	ranking := measure(e, updates).rank(allSlots(n), n-k.Byzantine-2)
	kept := ranking[:1]
	if k.Multi {
		kept = ranking[:n-k.Byzantine]
	}
	slices.Sort(kept)
	return updates.average(e, scratch, kept), kept
}

// Scores returns each update's Krum score, divided by the number of distances in the score.
func (k Krum) Scores(e *kernel.Engine, updates Updates) []float64 {
	neighbours := updates.Len() - k.Byzantine - 2
	scores := measure(e, updates).scores(allSlots(updates.Len()), neighbours)
	for slot := range scores {
		scores[slot] /= float64(neighbours)
	}
	return scores
}

// distances holds the squared distance between every two slots' updates.
type distances [][]float64

func measure(e *kernel.Engine, updates Updates) distances {
	matrix := e.WindowedDistances(updates.Len(), func(yield func([][]float32) bool) {
		updates.each(func(_ int, windows [][]float32) { yield(windows) })
	})
	for i, d := range matrix {
		matrix[i] = orInfinity(d)
	}
	return slices.Collect(slices.Chunk(matrix, updates.Len()))
}

// orInfinity turns a NaN into +Inf, so that it ranks last.
func orInfinity(x float64) float64 {
	if math.IsNaN(x) {
		return math.Inf(1)
	}
	return x
}

// ascending returns the slots sorted by values[slot]. Slots with equal values keep their order.
func ascending(slots []int, values []float64) []int {
	return slices.SortedStableFunc(slices.Values(slots), func(a, b int) int {
		return cmp.Compare(values[a], values[b])
	})
}

// rank returns the slots sorted by their Krum scores, best first.
func (d distances) rank(slots []int, neighbours int) []int {
	return ascending(slots, d.scores(slots, neighbours))
}

// scores returns the Krum score of each listed slot: the sum of the distances to its nearest neighbours in the list.
func (d distances) scores(slots []int, neighbours int) []float64 {
	scores, near := make([]float64, len(d)), make([]float64, len(slots))
	for _, slot := range slots {
		for i, other := range slots {
			near[i] = d[slot][other]
		}
		slices.Sort(near)
		for _, distance := range near[:min(1+neighbours, len(near))] { // near[0] is the slot's distance from itself, 0
			scores[slot] += distance
		}
	}
	return scores
}
