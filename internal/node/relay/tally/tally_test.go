package tally

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/codec"
)

func words(integers ...int32) []float32 {
	w := make([]float32, len(integers))
	copy(codec.Integers(w), integers)
	return w
}

func TestEachSlotCountsOnceInAnyOrder(t *testing.T) {
	gradients := [][]float32{words(1, 2, 3, 4, 5), words(10, 20, 30, 40, 50), words(-100, -200, -300, -400, -500)}
	for seed := range uint64(50) {
		rng, tally := rand.New(rand.NewPCG(seed, 0)), New(3, 5, 2)
		var sums [][]float32
		for seen, resends := map[[2]int]bool{}, 0; resends < 20; {
			slot, fragment := rng.IntN(3), rng.IntN(3)
			data := gradients[slot][2*fragment : min(2*fragment+2, 5)]
			if seen[[2]int{slot, fragment}] {
				data = words(7, 7)[:len(data)]
			}
			sum, err := tally.Add(slot, fragment, data)
			seen[[2]int{slot, fragment}] = true
			if err != nil || sum != nil && len(seen) < 9 {
				t.Fatalf("after %d fragments: %v, %v", len(seen), sum, err)
			} else if sum != nil {
				sums = append(sums, sum)
			}
			resends += len(seen) / 9
		}
		if len(sums) != 1 || !slices.Equal(codec.Integers(sums[0]), []int32{-89, -178, -267, -356, -445}) {
			t.Fatalf("seed %d: %d sums: %x", seed, len(sums), sums)
		}
	}
}

func TestAFragmentThatDoesNotFitIsRefused(t *testing.T) {
	for _, c := range [][3]int{{-1, 0, 2}, {1, 0, 2}, {0, -1, 2}, {0, 2, 1}, {0, 0, 1}, {0, 0, 3}, {0, 1, 2}} {
		if _, err := New(1, 3, 2).Add(c[0], c[1], make([]float32, c[2])); err == nil {
			t.Errorf("slot, fragment and size %v were taken", c)
		}
	}
}
