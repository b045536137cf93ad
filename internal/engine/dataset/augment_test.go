package dataset

import (
	"fmt"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/random"
)

func TestAugmentationGivesEveryShiftAndMirrorAlike(t *testing.T) {
	const images = 3600
	batch, seen := slices.Repeat([]float32{1, 2, 3, 4, 5, 6, 7, 8}, images), map[string]int{}
	Augmentation{Flip: true, Crop: 1}.Apply(batch, []int{2, 2, 2}, random.Stream{Seed: 1})
	for image := range slices.Chunk(batch, 8) {
		seen[fmt.Sprint(image)]++
	}
	for _, want := range []string{
		"[1 2 3 4 5 6 7 8]", "[2 1 4 3 6 5 8 7]", "[0 0 0 1 0 0 0 5]", "[4 0 0 0 8 0 0 0]", "[1 0 3 0 5 0 7 0]",
	} {
		if n := seen[want]; n < 150 || n > 250 || len(seen) != 18 {
			t.Errorf("%s came %d times, among %d kinds", want, n, len(seen))
		}
	}
}
