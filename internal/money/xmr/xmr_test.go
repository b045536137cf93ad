package xmr

import (
	"math"
	"testing"
)

func TestAmountsRoundTrip(t *testing.T) {
	for text, piconero := range map[string]uint64{
		"0": 0, "10": 10 * One, "0.25": One / 4, "0.000000000001": 1, "18446744.073709551615": math.MaxUint64,
	} {
		if got, err := Parse(text); err != nil || got != piconero || Format(piconero) != text {
			t.Errorf("%s: parsed %d, %v; formatted %s", text, got, err, Format(piconero))
		}
	}
}

func TestBadAmountsAreRefused(t *testing.T) {
	for _, text := range []string{
		"", ".", "-1", "+1", "1e3", "0,25", "1.2.3", "0.0000000000001", "18446744.073709551616",
	} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q gave %d", text, got)
		}
	}
}
