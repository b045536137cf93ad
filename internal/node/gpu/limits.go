package gpu

import "fmt"

const (
	// coolingCelsius is how far below its limit a card must cool before a pause for heat ends.
	coolingCelsius = 5
	// calmReadings is how many readings in a row must be within the limits before a pause ends.
	calmReadings = 3
)

// A Governor keeps GPUs within their owner's limits, by telling its caller when to pause work.
type Governor struct {
	Config
	cause string // why work is paused, or empty
	calm  int    // how many readings in a row have been within the limits
}

// A limit is one of the owner's limits, together with one card's present reading of the limited figure.
type limit struct {
	what, unit, flag string
	most             int      // 0 for no limit
	value            *float64 // nil if the card does not report the figure
	margin           float64  // how far below most the value must fall to end a pause
}

// limits pairs each of the owner's three limits with the matching figure of one card's reading.
func (c Config) limits(r Reading) []limit {
	var used *float64
	if r.UsedBytes != nil {
		used = new(float64(*r.UsedBytes) / (1 << 20))
	}
	celsius := c.MaxCelsius
	if celsius == 0 && r.Celsius != nil {
		celsius = max(r.SlowdownCelsius-1, 0)
	}
	return []limit{
		{
			what: "temperature", unit: "°C", flag: "--cuda.max-temp",
			most: celsius, value: r.Celsius, margin: coolingCelsius,
		},
		{what: "power", unit: "W", flag: "--cuda.max-power", most: c.MaxWatts, value: r.Watts},
		{what: "memory", unit: "MiB", flag: "--cuda.max-memory", most: c.MaxMemoryMiB, value: used},
	}
}

// Enforceable returns an error if the owner has set a limit on a figure that one of the cards does not report.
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

// Observe takes the next reading of every card, and returns why work must pause. It returns "" if work may go on.
func (g *Governor) Observe(readings []Reading) string {
	g.calm++
	for _, r := range readings {
		for _, l := range g.limits(r) {
			switch {
			case l.most == 0:
			case l.value == nil:
				g.calm = 0
				g.cause = fmt.Sprintf("the %s of GPU %d cannot be read, which %s needs", l.what, r.ID, l.flag)
			case *l.value > float64(l.most):
				g.calm = 0
				if g.cause == "" {
					g.cause = fmt.Sprintf("GPU %d reached %.0f %s, and %s is %d",
						r.ID, *l.value, l.unit, l.flag, l.most)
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
