package kernel

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/stride"
)

func TestWindowsThatDoNotOverlapPoolAsOnThePortablePath(t *testing.T) {
	const images, channels = 3, 2 * line
	in := [2]int{8, 12}
	eachEngine(t, func(t *testing.T, e *Engine, rng *rand.Rand) {
		for w, out := range map[stride.Window][2]int{
			{Kernel: [2]int{2, 2}, Stride: [2]int{2, 2}, Dilation: [2]int{1, 1}}: {4, 6},
			{Kernel: [2]int{3, 1}, Stride: [2]int{3, 5}, Dilation: [2]int{1, 1}}: {2, 3}, // the windows leave gaps
			{Kernel: [2]int{2, 2}, Stride: [2]int{4, 3}, Dilation: [2]int{3, 2}}: {2, 4},
		} {
			p := NewPooling(w, in, out, channels)
			if p.corners == nil {
				t.Fatalf("the windows %+v are not taken to lie apart", w)
			}
			x, dy := make([]float32, images*p.inSize), values(rng, images*p.outSize)
			for i := range x { // so few values that most windows have a tie
				x[i] = []float32{0, negativeZero, -1, -infinity}[rng.IntN(4)]
			}
			x[0], x[1] = nan, infinity
			pool := func(e *Engine) []float32 {
				y, dx := slices.Clone(dy), slices.Clone(x)
				e.MaxPool(y, x, p)
				e.MaxPoolGrad(dx, dy, x, y, p)
				return append(y, dx...)
			}
			requireSameBits(t, fmt.Sprintf("%+v", w), pool(e), pool(&Engine{threads: 1}))
		}
	})
}
