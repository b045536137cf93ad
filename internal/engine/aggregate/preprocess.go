package aggregate

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/kernel"
)

// Clipped wraps a rule, and first scales down every update whose Euclidean norm exceeds Norm. If Norm is 0, the limit
// is the median of the updates' norms (the lower of the middle two, for an even number of updates).
type Clipped struct {
	Rule
	Norm float64
}

// Combine implements Rule.
func (c Clipped) Combine(e *kernel.Engine, scratch []float32, updates Updates) ([]float32, []int) {
	norms, limit := updates.Norms(e), c.Norm
	if limit == 0 {
		limit = slices.Sorted(slices.Values(norms))[(len(norms)-1)/2]
	}
	return c.Rule.Combine(e, scratch, updates.changed(func(windows [][]float32) {
		for slot, u := range windows {
			if math.IsInf(norms[slot], 1) {
				clear(u) // the norm overflowed, so the update cannot be scaled
			} else if norms[slot] > limit {
				e.MulScalar(u, u, float32(limit/norms[slot]))
			}
		}
	}))
}

// Mixed wraps a rule, and first replaces each of the n updates by the average of its n-Byzantine nearest updates,
// itself included. Honest updates then differ less, and leave a hostile update less room to hide. See Allouah,
// Farhadkhani, Guerraoui, Gupta, Pinot and Stephan, "Fixing by Mixing: A Recipe for Optimal Byzantine ML under
// Heterogeneity", 2023.
type Mixed struct {
	Rule
	Byzantine int
}

// Tolerates implements Rule. If more slots were hostile than the mixing leaves out, they would reach every mixed
// update.
func (m Mixed) Tolerates() int { return min(m.Byzantine, m.Rule.Tolerates()) }

// LeastSlots implements Rule.
func (m Mixed) LeastSlots() int { return max(2*m.Byzantine+1, m.Rule.LeastSlots()) }

// Combine implements Rule.
func (m Mixed) Combine(e *kernel.Engine, scratch []float32, updates Updates) ([]float32, []int) {
	n := updates.Len()
	nearest := make([][]int, n)
	for slot, d := range measure(e, updates) {
		d[slot] = -1
		nearest[slot] = ascending(allSlots(n), d)[:n-m.Byzantine]
		slices.Sort(nearest[slot])
	}
	// Mixing one piece at a time avoids a second full copy of the updates.
	before := make([][]float32, n)
	return m.Rule.Combine(e, scratch, updates.changed(func(windows [][]float32) {
		for from := 0; from < len(windows[0]); from += piece {
			to := min(from+piece, len(windows[0]))
			for slot, u := range windows {
				before[slot] = append(before[slot][:0], u[from:to]...)
			}
			for slot, u := range windows {
				averageInto(e, u[from:to], before, nearest[slot])
			}
		}
	}))
}
