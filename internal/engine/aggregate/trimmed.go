package aggregate

import "github.com/assay/assay/internal/engine/kernel"

// TrimmedMean is the rule that drops the lowest and the highest values of each coordinate, Byzantine of them at each
// end, and averages the rest in ascending order. See Yin, Chen, Ramchandran and Bartlett, "Byzantine-Robust Distributed
// Learning: Towards Optimal Statistical Rates", 2018.
type TrimmedMean struct {
	robust
	Byzantine int
}

// Median returns the coordinate-wise median rule for a number of slots. It is the TrimmedMean that keeps only the
// middle one or two values.
func Median(slots int) TrimmedMean { return TrimmedMean{Byzantine: (slots - 1) / 2} }

// Tolerates implements Rule.
func (t TrimmedMean) Tolerates() int { return t.Byzantine }

// LeastSlots implements Rule.
func (t TrimmedMean) LeastSlots() int { return 2*t.Byzantine + 1 }

// Combine implements Rule. It reports every slot as kept, because any slot may contribute to some coordinate.
func (t TrimmedMean) Combine(e *kernel.Engine, scratch []float32, updates Updates) ([]float32, []int) {
	all := allSlots(updates.Len())
	return updates.changed(e.SortAcross).average(e, scratch, all[t.Byzantine:len(all)-t.Byzantine]), all
}
