package aggregate

import "github.com/assay/assay/internal/engine/kernel"

// TrimmedMean drops the Byzantine least and the Byzantine greatest values of each
// coordinate, and averages the rest in ascending order. See Yin, Chen, Ramchandran
// and Bartlett, "Byzantine-Robust Distributed Learning: Towards Optimal Statistical
// Rates", 2018.
type TrimmedMean struct {
	robust
	Byzantine int
}

// Median returns the coordinate median of so many slots: the mean that trims all but
// the middle one or two.
func Median(slots int) TrimmedMean { return TrimmedMean{Byzantine: (slots - 1) / 2} }

// Tolerates implements Rule.
func (t TrimmedMean) Tolerates() int { return t.Byzantine }

// LeastSlots implements Rule.
func (t TrimmedMean) LeastSlots() int { return 2*t.Byzantine + 1 }

// Combine implements Rule. Any slot may have a part in the result.
func (t TrimmedMean) Combine(e *kernel.Engine, scratch []float32, updates [][]float32) ([]float32, []int) {
	all := allSlots(len(updates))
	e.SortAcross(updates)
	return average(e, scratch, updates, all[t.Byzantine:len(all)-t.Byzantine]), all
}
