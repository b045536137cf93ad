package auditdraw

import (
	"math"
	"testing"
)

func TestEscapeChances(t *testing.T) {
	for _, c := range []struct {
		rate      float64
		unchecked uint64
		want      [3]float64
	}{
		{0.1, 100, [3]float64{0.9, 0.3486784401, 2.656139889e-5}},
		{0.1, 99, [3]float64{0.9, 0.3486784401, 0}},
		{0.5, 1, [3]float64{0.5, 0, 0}},
		{0.1, 0, [3]float64{0, 0, 0}},
		{0, 1000, [3]float64{1, 1, 1}},
	} {
		chances := EscapeChances(c.rate, c.unchecked)
		for i, want := range c.want {
			if got := chances[i].GetChance(); math.Abs(got-want) > 1e-9*want {
				t.Errorf("at a rate of %g with %d unchecked: %v, want %g", c.rate, c.unchecked, chances[i], want)
			}
		}
	}
}
