package stride

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func offsets(w Walk) []int {
	if len(w) == 0 {
		return []int{0}
	}
	var all []int
	for i := range w[0].Length {
		for _, inner := range offsets(w[1:]) {
			all = append(all, i*w[0].Stride+inner)
		}
	}
	return all
}

func TestWalksVisitWhatNestedLoopsWould(t *testing.T) {
	rng, cuts := rand.New(rand.NewPCG(1, 2)), 0
	for range 2000 {
		var loops Walk
		for range rng.IntN(5) {
			loops = append(loops, Axis{1 + rng.IntN(4), rng.IntN(8) - 2})
		}
		w, want := Join(loops), offsets(loops)
		first := rng.IntN(len(want))
		if got := w.Fill(make([]int, len(want)-first), first); !slices.Equal(got, want[first:]) ||
			w.At(first) != want[first] {
			t.Fatalf("%v from %d: got %v, want %v", loops, first, got, want[first:])
		}
		if least, most := w.Span(); least != slices.Min(want) || most != slices.Max(want) {
			t.Fatalf("%v spans %d to %d", loops, least, most)
		}
		if size := 2 + rng.IntN(5); len(want)%size == 0 {
			if parts, ok := w.Cut(size, len(want)/size); ok {
				cuts++
				if parts[0].Size() != size || !slices.Equal(offsets(Join(parts...)), want) {
					t.Fatalf("%v cut at %d gives %v", w, size, parts)
				}
			}
		}
	}
	if cuts < 200 {
		t.Errorf("only %d walks could be cut", cuts)
	}
}
