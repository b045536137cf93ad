package gpu

import (
	"fmt"
)

const (
	// A pause for heat lasts until the card is this much cooler than its limit.
	coolingCelsius = 5
	// Any pause lasts until so many readings in a row are within the limits.
	calmReadings = 3
)

// A Governor holds cards to their owner's limits, by saying when to pause.
type Governor struct {
	Config
	cause string
	calm  int
}

type limit struct {
	what, unit, flag string
	most             int
	value            *float64
	margin           float64
}

func (c Config) limits(r Reading) []limit {
	var used *float64
	if r.UsedBytes != nil {
		used = new(float64(*r.UsedBytes) / (1 << 20))
	}
	return []limit{
		{"temperature", "°C", "--cuda.max-temp", c.MaxCelsius, r.Celsius, coolingCelsius},
		{"power", "W", "--cuda.max-power", c.MaxWatts, r.Watts, 0},
		{"memory", "MiB", "--cuda.max-memory", c.MaxMemoryMiB, used, 0},
	}
}

// Enforceable reports a limit on something that a card does not tell.
func Enforceable(c Config, readings []Reading) error {
	for _, r := range readings {
		for _, l := range c.limits(r) {
			if l.most > 0 && l.value == nil {
				return fmt.Errorf("%s cannot be kept, since the %s of GPU %d cannot be read; "+
					"is the driver's libnvidia-ml installed?", l.flag, l.what, r.ID)
			}
		}
	}
	return nil
}

// Observe takes the next readings, and returns why work must pause, or nothing.
func (g *Governor) Observe(readings []Reading) string {
	g.calm++
	for _, r := range readings {
		for _, l := range g.limits(r) {
			switch {
			case l.most == 0:
			case l.value == nil:
				g.calm, g.cause = 0, fmt.Sprintf("the %s of GPU %d cannot be read, which %s needs", l.what, r.ID, l.flag)
			case *l.value > float64(l.most):
				if g.calm = 0; g.cause == "" {
					g.cause = fmt.Sprintf("GPU %d reached %.0f %s, and %s is %d", r.ID, *l.value, l.unit, l.flag, l.most)
				}
			case *l.value > float64(l.most)-l.margin:
				g.calm = 0
			}
		}
	}
	if g.calm >= calmReadings {
		g.cause = ""
	}
	return g.cause
}
