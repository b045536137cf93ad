package aggregate

import (
	"slices"

	"github.com/assay/assay/internal/engine/kernel"
)

// Bulyan is the rule that uses Krum to pick n-2*Byzantine of the n updates, one after another. In each coordinate it
// then averages the n-4*Byzantine picked values that are nearest to their median, preferring the lower value in a tie.
// The second stage stops an update that is close as a whole but far off in a few coordinates. See El Mhamdi, Guerraoui
// and Rouault, "The Hidden Vulnerability of Distributed Learning in Byzantium", 2018.
type Bulyan struct {
	robust
	Byzantine int
}

// Tolerates implements Rule.
func (b Bulyan) Tolerates() int { return b.Byzantine }

// LeastSlots implements Rule.
func (b Bulyan) LeastSlots() int { return 4*b.Byzantine + 3 }

// Combine implements Rule.
func (b Bulyan) Combine(e *kernel.Engine, scratch []float32, updates Updates) ([]float32, []int) {
	var kept []int
	d := measure(e, updates)
	for left := allSlots(updates.Len()); len(left) > 2*b.Byzantine; {
		best := d.rank(left, max(len(left)-b.Byzantine-2, 1))[0]
		kept = append(kept, best)
		left = slices.DeleteFunc(left, func(slot int) bool { return slot == best })
	}
	slices.Sort(kept)
	picked := make([][]float32, len(kept))
	updates.each(func(from int, windows [][]float32) {
		for i, slot := range kept {
			picked[i] = windows[slot]
		}
		e.SortAcross(picked)
		b.averageNearMedian(scratch[from:][:len(picked[0])], picked)
	})
	return scratch, kept
}

// averageNearMedian sets each value of dst to the mean of the picked values at its index that are nearest to their
// median. The values at each index must be sorted.
func (b Bulyan) averageNearMedian(dst []float32, picked [][]float32) {
	n, width := len(picked), len(picked)-2*b.Byzantine
	for i := range dst {
		// The values nearest to the median are consecutive in sorted order.
		twiceMedian, first := float64(picked[(n-1)/2][i])+float64(picked[n/2][i]), 0
		for first+width < n && float64(picked[first][i])+float64(picked[first+width][i]) < twiceMedian {
			first++
		}
		sum := picked[first][i]
		for _, values := range picked[first+1 : first+width] {
			sum += values[i]
		}
		dst[i] = sum / float32(width)
	}
}
