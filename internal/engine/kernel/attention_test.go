package kernel

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/stride"
)

// Seven heads do not divide among the threads, so the last ones pass from thread to thread.
func TestAttentionGivesTheSameBitsOnAnyNumberOfThreads(t *testing.T) {
	const tokens, heads, width = 300, 7, 16
	rng := rand.New(rand.NewPCG(1, 2))
	operand := func() []float32 { return values(rng, tokens*heads*width) }
	a := Attention{
		Heads: stride.Heads{
			Batch: 1, Queries: tokens, Keys: tokens, QueryHeads: heads, KeyHeads: heads, Width: width, Scale: 0.25,
		},
		Q: operand(), K: operand(), V: operand(), Ranges: slices.Repeat([]float32{0, tokens}, tokens),
	}
	gradient, overlaps := operand(), values(rng, tokens*heads)
	var want []float32
	for _, threads := range []int{1, 2, 3, 5, 8} {
		e, err := Detect(threads)
		if err != nil {
			t.Fatal(err)
		}
		out, g := operand(), AttentionGradients{
			Result: gradient, LogSums: make([]float32, tokens*heads), Overlaps: overlaps,
			Queries: operand(), Keys: operand(), Values: operand(),
		}
		e.Attend(out, g.LogSums, a)
		e.AttendGrad(g, a)
		got := slices.Concat(out, g.Queries, g.Keys, g.Values)
		if threads == 1 {
			want = got
		}
		requireSameBits(t, fmt.Sprint(threads, " threads"), got, want)
	}
}
