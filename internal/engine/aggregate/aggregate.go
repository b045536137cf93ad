// Package aggregate combines the updates of a round's slots into one gradient.
//
// A rule limits the damage that bad updates can do, but never identifies a cheat: Krum favours zero, copied and
// carefully shifted updates, so a rule's choice must decide nothing about pay or conviction. Rules obey the arithmetic
// version, because any coordinator may run them.
package aggregate

import (
	"slices"

	"github.com/assay/assay/internal/engine/kernel"
)

// A Rule combines a round's updates, one from each slot and all of the same length, into one gradient.
type Rule interface {
	// Tolerates returns the number of hostile slots that the rule withstands.
	Tolerates() int
	// LeastSlots returns the fewest slots that the rule needs.
	LeastSlots() int
	// Combine returns the aggregate and, in ascending order, the slots that went into it. Combine may overwrite the
	// updates, and the aggregate shares its memory with scratch or with one of the updates.
	Combine(e *kernel.Engine, scratch []float32, updates Updates) (aggregate []float32, kept []int)
	// Statistic combines a scalar, such as the loss, that every slot reports beside its gradient.
	Statistic(values []float32) float32
}

// Mean is the rule that averages all the updates. A single hostile slot can move the result anywhere.
type Mean struct{}

// Tolerates implements Rule.
func (Mean) Tolerates() int { return 0 }

// LeastSlots implements Rule.
func (Mean) LeastSlots() int { return 1 }

// Combine implements Rule.
func (Mean) Combine(e *kernel.Engine, scratch []float32, updates Updates) ([]float32, []int) {
	kept := allSlots(updates.Len())
	return updates.average(e, scratch, kept), kept
}

// Statistic implements Rule by taking the mean of the values.
func (Mean) Statistic(values []float32) float32 {
	var sum float64
	for _, v := range values {
		sum += float64(v)
	}
	return float32(sum / float64(len(values)))
}

func allSlots(n int) []int {
	slots := make([]int, n)
	for i := range slots {
		slots[i] = i
	}
	return slots
}

// piece is the number of values that are summed at a time. They stay in the L1 cache while every slot is added.
const piece = 4096

// average adds the kept updates in ascending order of slot, and divides by their
// number.
func average(e *kernel.Engine, dst []float32, updates [][]float32, kept []int) []float32 {
	if len(kept) == 1 {
		return updates[kept[0]]
	}
	e.Spread(len(dst), piece, kernel.LeastPerThread, func(first, to int) {
		// The pieces go from last to first, since a rule that has just read the updates left their ends in the cache.
		for from := (to - 1) / piece * piece; from >= first; from -= piece {
			sum := dst[from:min(from+piece, to)]
			e.Add(sum, updates[kept[0]][from:], updates[kept[1]][from:])
			for _, slot := range kept[2:] {
				e.Add(sum, sum, updates[slot][from:])
			}
			e.DivScalar(sum, sum, float32(len(kept)))
		}
	})
	return dst
}

// averageInto is like average, but always leaves the result in dst.
func averageInto(e *kernel.Engine, dst []float32, updates [][]float32, kept []int) {
	if mean := average(e, dst, updates, kept); len(kept) == 1 {
		copy(dst, mean)
	}
}

// robust is embedded in the robust rules, to give them the median as their Statistic.
type robust struct{}

// Statistic implements Rule by taking the median. The median of an even number of values is the mean of the middle two.
func (robust) Statistic(values []float32) float32 {
	sorted := slices.Sorted(slices.Values(values))
	middle := float64(sorted[(len(sorted)-1)/2]) + float64(sorted[len(sorted)/2])
	return float32(middle/2) + 0 // the sort may put either zero first; adding +0 makes both +0
}
