package spelling

import "testing"

func TestNearest(t *testing.T) {
	known := []string{"<=50K", ">50K", "batch_size", "seed"}
	for word, want := range map[string]string{
		">50K.": ">50K", "<=50k.": "<=50K", "BatchSize": "batch_size", "sede": "seed", "rounds": "", "": "",
	} {
		if got, found := Nearest(word, known); got != want || found != (want != "") {
			t.Errorf("%q: got %q, want %q", word, got, want)
		}
	}
}
