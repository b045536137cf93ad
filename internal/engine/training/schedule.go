package training

import "github.com/assay/assay/internal/engine/kernel"

// A Schedule scales the learning rate. The zero Schedule keeps it constant.
type Schedule struct {
	// Warmup is the number of rounds over which the rate climbs to its full value.
	Warmup int
	// Decay, unless nil, lowers the rate after the warm-up.
	Decay Decay
}

// A Decay returns the factor on the learning rate in a round. progress runs from 0 at the end of the warm-up to 1 at
// the end of the job.
type Decay func(round int, progress float64) float64

// Factor returns the factor on the learning rate in a round. Rounds are counted from 0.
func (s Schedule) Factor(round, rounds int) float64 {
	switch {
	case round < s.Warmup:
		return float64(round+1) / float64(s.Warmup)
	case s.Decay == nil:
		return 1
	}
	return s.Decay(round, float64(round-s.Warmup)/float64(rounds-s.Warmup))
}

// LinearDecay is the Decay that falls to zero in a straight line.
func LinearDecay(_ int, progress float64) float64 { return 1 - progress }

// CosineDecay returns a Decay that falls to the factor floor along half a cosine.
func CosineDecay(floor float64) Decay {
	return func(_ int, progress float64) float64 {
		return floor + float64(float64((1-floor)*0.5)*(1+kernel.CosPi(progress)))
	}
}

// StepDecay returns a Decay that multiplies the rate by factor at each of the given rounds.
func StepDecay(at []int, factor float64) Decay {
	return func(round int, _ float64) float64 {
		passed := 0
		for _, r := range at {
			if r <= round {
				passed++
			}
		}
		return kernel.Pow(factor, passed)
	}
}
