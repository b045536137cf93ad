// Package aggregate combines the updates of a round's slots into one gradient.
//
// A rule limits what bad updates can do. It never says who is guilty: Krum favours
// zero, copied and carefully shifted updates, so its choice must decide nothing
// about pay or conviction. Rules obey the arithmetic version, since any
// coordinator may run them.
package aggregate

import (
	"slices"

	"github.com/assay/assay/internal/engine/kernel"
)

// A Rule combines updates of one length, one for each slot.
type Rule interface {
	// Tolerates returns how many slots may be hostile.
	Tolerates() int
	// LeastSlots returns the number of slots under which the rule means nothing.
	LeastSlots() int
	// Combine returns the aggregate and, in ascending order, the slots that went
	// into it. It may overwrite the updates, and the aggregate is scratch or one of them.
	Combine(e *kernel.Engine, scratch []float32, updates [][]float32) (aggregate []float32, kept []int)
	// Statistic combines a value that every slot reports beside its update.
	Statistic(values []float32) float32
}

// Mean averages all the updates. One hostile slot can move it anywhere.
type Mean struct{}

// Tolerates implements Rule.
func (Mean) Tolerates() int { return 0 }

// LeastSlots implements Rule.
func (Mean) LeastSlots() int { return 1 }

// Combine implements Rule.
func (Mean) Combine(e *kernel.Engine, scratch []float32, updates [][]float32) ([]float32, []int) {
	kept := allSlots(len(updates))
	return average(e, scratch, updates, kept), kept
}

// Statistic returns the mean.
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

// piece is a number of values that stays in the L1 cache while slots are added to it.
const piece = 4096

// average adds the kept updates in ascending order of slot, and divides by their
// number.
func average(e *kernel.Engine, dst []float32, updates [][]float32, kept []int) []float32 {
	if len(kept) == 1 {
		return updates[kept[0]]
	}
	e.Spread(len(dst), piece, kernel.LeastPerThread, func(from, to int) {
		for ; from < to; from += piece {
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

// robust gives a rule the median as its statistic.
type robust struct{}

// Statistic returns the median: of an even number, the mean of the middle two.
func (robust) Statistic(values []float32) float32 {
	sorted := slices.Sorted(slices.Values(values))
	middle := float64(sorted[(len(sorted)-1)/2]) + float64(sorted[len(sorted)/2])
	return float32(middle/2) + 0 // the sort may put either zero first; adding +0 makes both +0
}
