package auditdraw

import (
	"math"
	"testing"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestRate(t *testing.T) {
	for _, c := range []struct {
		job                float64
		tasks, price, bond uint64
		want               float64
	}{
		{0, 0, 5, 0, 0},
		{0.1, 9, 0, 0, 1},
		{0.1, 10, 0, 0, 0.1},
		{0.1, 10, 5, 0, 1},
		{0.1, 10, 5, 45, 0.2},
		{0.1, 10, 5, 1000, 0.1},
	} {
		if got := Rate(c.job, c.tasks, c.price, c.bond); got != c.want {
			t.Errorf("%+v: %g", c, got)
		}
	}
}

func TestEachAttemptIsDrawnAnew(t *testing.T) {
	const n, rate = 20_000, 0.3
	near := func(what string, count int, p float64) {
		if math.Abs(float64(count)-n*p) > 4*math.Sqrt(n*p*(1-p)) {
			t.Errorf("%s: %d of %d, want about %.0f", what, count, n, n*p)
		}
	}
	for name, again := range map[string]struct {
		key     Key
		attempt *assayv1.Attempt
	}{
		"key":      {Key{1}, nil},
		"term":     {Key{}, &assayv1.Attempt{Term: 1}},
		"rewinds":  {Key{}, &assayv1.Attempt{Rewinds: 1}},
		"restarts": {Key{}, &assayv1.Attempt{Restarts: 1}},
		"issue":    {Key{}, &assayv1.Attempt{Issue: 1}},
	} {
		count := map[[2]bool]int{}
		spotChecks := 0
		for i := range n {
			task := blob.Hash{byte(i), byte(i >> 8)}
			first, spotCheck := Key{}.Draw(task, nil, rate)
			second, _ := again.key.Draw(task, again.attempt, rate)
			count[[2]bool{first, second}]++
			if first && spotCheck {
				spotChecks++
			}
		}
		near(name+", both", count[[2]bool{true, true}], rate*rate)
		near(name+", neither", count[[2]bool{false, false}], (1-rate)*(1-rate))
		near("spot checks", spotChecks, rate*SpotCheckShare)
	}
}
