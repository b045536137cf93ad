package aggregate

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/kernel"
)

// Clipped is a rule whose updates are first scaled down to a Euclidean norm, if they
// are longer. With no Norm, that is the median of theirs: of two, the lesser.
type Clipped struct {
	Rule
	Norm float64
}

// Combine implements Rule.
func (c Clipped) Combine(e *kernel.Engine, scratch []float32, updates [][]float32) ([]float32, []int) {
	norms, limit := make([]float64, len(updates)), c.Norm
	for slot, u := range updates {
		norms[slot] = orInfinity(math.Sqrt(e.SquaredNorm(u)))
	}
	if limit == 0 {
		limit = slices.Sorted(slices.Values(norms))[(len(norms)-1)/2]
	}
	for slot, u := range updates {
		if math.IsInf(norms[slot], 1) {
			clear(u) // too long to measure
		} else if norms[slot] > limit {
			e.MulScalar(u, u, float32(limit/norms[slot]))
		}
	}
	return c.Rule.Combine(e, scratch, updates)
}

// Mixed is a rule whose updates are each first replaced by the average of the
// n-Byzantine nearest to it, which includes itself. Honest updates then differ less,
// and leave a hostile one less room to hide. See Allouah, Farhadkhani, Guerraoui,
// Gupta, Pinot and Stephan, "Fixing by Mixing: A Recipe for Optimal Byzantine ML under
// Heterogeneity", 2023.
type Mixed struct {
	Rule
	Byzantine int
}

// Tolerates implements Rule. More hostile slots than the mixing leaves out would get
// into every update.
func (m Mixed) Tolerates() int { return min(m.Byzantine, m.Rule.Tolerates()) }

// LeastSlots implements Rule.
func (m Mixed) LeastSlots() int { return max(2*m.Byzantine+1, m.Rule.LeastSlots()) }

// Combine implements Rule.
func (m Mixed) Combine(e *kernel.Engine, scratch []float32, updates [][]float32) ([]float32, []int) {
	n := len(updates)
	nearest := make([][]int, n)
	for slot, d := range measure(e, updates) {
		d[slot] = -1
		nearest[slot] = ascending(allSlots(n), d)[:n-m.Byzantine]
		slices.Sort(nearest[slot])
	}
	// Mixing a piece at a time takes no second set of updates.
	before := make([][]float32, n)
	for from := 0; from < len(scratch); from += piece {
		to := min(from+piece, len(scratch))
		for slot, u := range updates {
			before[slot] = append(before[slot][:0], u[from:to]...)
		}
		for slot, u := range updates {
			copy(u[from:to], average(e, u[from:to], before, nearest[slot]))
		}
	}
	return m.Rule.Combine(e, scratch, updates)
}
