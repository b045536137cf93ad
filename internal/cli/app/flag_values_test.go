package app

import "testing"

func TestPercentages(t *testing.T) {
	var p Percent
	if err := p.Set("2.55%"); err != nil || p != 255 || p.String() != "2.55" {
		t.Errorf("%d, %v", p, err)
	}
	for _, text := range []string{"-1", "100.01", "0.001", "2,5"} {
		if p.Set(text) == nil {
			t.Errorf("%s passes", text)
		}
	}
}
