package gpu

import (
	"strings"
	"testing"
)

func TestGovernorPausesUntilTheCardHasCalmedDown(t *testing.T) {
	g := Governor{Config: Config{MaxCelsius: 80, MaxWatts: 200, MaxMemoryMiB: 1000}}
	for i, step := range []struct {
		celsius, watts float64
		usedMiB        uint64
		want           string
	}{
		{80, 200, 1000, ""},
		{81, 200, 1000, "81 °C"},
		{78, 50, 1000, "81 °C"},
		{75, 50, 1000, "81 °C"},
		{70, 50, 1000, "81 °C"},
		{70, 50, 1000, ""},
		{79, 50, 1000, ""},
		{60, 230, 1000, "230 W"},
		{60, 50, 1000, "230 W"},
		{60, 50, 1000, "230 W"},
		{60, 50, 1000, ""},
		{60, 50, 1001, "1001 MiB"},
	} {
		cool := Reading{ID: 0, Celsius: new(30.0), Watts: new(10.0), UsedBytes: new(uint64(0))}
		hot := Reading{ID: 1, Celsius: &step.celsius, Watts: &step.watts, UsedBytes: new(step.usedMiB << 20)}
		got := g.Observe([]Reading{hot, cool})
		if !strings.Contains(got, step.want) || (got == "") != (step.want == "") {
			t.Errorf("reading %d: %q, want %q", i, got, step.want)
		}
	}
}

func TestByDefaultACardPausesWhereItWouldSlowItselfDown(t *testing.T) {
	for _, c := range []struct {
		limit, slowdown int
		celsius         *float64
		pauses          bool
	}{
		{0, 90, new(89.0), false},
		{0, 90, new(90.0), true},
		{95, 90, new(92.0), false},
		{0, 0, new(99.0), false},
		{0, 90, nil, false},
	} {
		g := Governor{Config: Config{MaxCelsius: c.limit}}
		if got := g.Observe([]Reading{{Celsius: c.celsius, SlowdownCelsius: c.slowdown}}); (got != "") != c.pauses {
			t.Errorf("%+v: %q", c, got)
		}
	}
}

func TestALimitNeedsItsReading(t *testing.T) {
	mute, c := []Reading{{Celsius: new(30.0)}}, Config{MaxCelsius: 80, MaxWatts: 200}
	if err := Enforceable(c, mute); err == nil || !strings.Contains(err.Error(), "--cuda.max-power") {
		t.Errorf("at the start: %v", err)
	}
	if got := (&Governor{Config: c}).Observe(mute); !strings.Contains(got, "power of GPU 0 cannot be read") {
		t.Errorf("later: %q", got)
	}
}
