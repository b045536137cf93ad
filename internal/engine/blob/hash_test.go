package blob

import "testing"

func TestSumIsBLAKE3(t *testing.T) {
	const empty = "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262"
	if got := Sum(nil); got.String() != empty {
		t.Errorf("got %s", got)
	}
}
