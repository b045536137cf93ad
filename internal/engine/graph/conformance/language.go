package conformance

import (
	"math"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
)

// This file has the cases for the operators that pretrained language models add.

func frozenTensors(b *builder) {
	every := make([]uint16, 1<<16)
	for i := range every {
		every[i] = uint16(i)
	}
	for _, element := range []codec.Element{codec.BF16, codec.F16} {
		b.compare(b.frozenBits(element, graph.Shape{len(every)}, every), b.frozen(element, 7))
		b.compare(b.Gather(b.frozen(element, 9, 35), 0, b.wholes(-10, 10, 20)))
		for _, s := range [][3]int{{1, 1, 1}, {1, 300, 70}, {5, 7, 1}, {70, 260, 36}, {130, 64, 136}, {3, 33, 601}} {
			b.differentiate(b.Gemm(b.param(s[0], s[1]), b.frozen(element, s[2], s[1]), graph.None, false, true))
			b.differentiate(b.MatMul(b.param(s[0], s[1]), b.frozen(element, s[1], s[2])))
		}
	}
}

// packedRanges declares the visible ranges of sequences that hold several examples of random lengths up to longest.
func (b *builder) packedRanges(sequences, queries, keys, longest int) graph.Value {
	var ranges []float32
	for range sequences {
		for query, first, end := 0, 0, 0; query < queries; query++ {
			if query >= end {
				first, end = query, query+1+b.rng.IntN(longest)
			}
			ranges = append(ranges, float32(first), float32(end+keys-queries))
		}
	}
	return b.given(graph.Shape{sequences, queries, 2}, ranges)
}

// An attentionSize describes sequences that are packed with examples of up to longest tokens.
type attentionSize struct{ sequences, queries, keys, heads, keyHeads, width, longest int }

func (b *builder) attend(s attentionSize, causal bool) {
	mild := func(tokens, heads int) graph.Value {
		return b.Map(graph.Tanh, b.param(s.sequences, tokens, heads, s.width))
	}
	q, k, v := mild(s.queries, s.heads), mild(s.keys, s.keyHeads), b.param(s.sequences, s.keys, s.keyHeads, s.width)
	ranges := b.packedRanges(s.sequences, s.queries, s.keys, s.longest)
	b.differentiate(b.Attention(q, k, v, ranges, 3/math.Sqrt(float64(s.width)), causal))
}

func attention(b *builder) {
	b.attend(attentionSize{1, 1, 1, 1, 1, 1, 1}, true)
	b.attend(attentionSize{2, 19, 19, 2, 1, 6, 9}, false)
	b.attend(attentionSize{1, 70, 70, 1, 1, 64, 1000}, true)
}

func longAttention(b *builder) {
	b.attend(attentionSize{1, 200, 200, 4, 2, 64, 90}, true)
	b.attend(attentionSize{2, 130, 130, 1, 1, 32, 40}, false)
	b.attend(attentionSize{1, 330, 330, 1, 1, 12, 1000}, true)
	b.attend(attentionSize{1, 70, 70, 1, 1, 136, 1000}, false)
	b.attend(attentionSize{1, 3, 4200, 1, 1, 8, 1000}, true)
	// Ranges come from a job's data, so even senseless ones must give the same bits everywhere. So must an infinite
	// value, which spoils exactly those queries whose block reads it.
	senseless := b.Div(b.wholes(-20, 300, 1, 150, 2), b.wholes(0, 3, 1, 150, 2))
	for _, ranges := range []graph.Value{senseless, b.packedRanges(1, 150, 150, 30)} {
		infinite := make([]float32, 150*4)
		infinite[140*4] = float32(math.Inf(1))
		v := b.Add(b.param(1, 150, 1, 4), b.given(graph.Shape{1, 150, 1, 4}, infinite))
		b.differentiate(b.Attention(b.param(1, 150, 1, 4), b.param(1, 150, 1, 4), v, ranges, 0.5, true))
	}
}

func crossEntropy(b *builder) {
	for _, s := range [][3]int{{1, 1, 1}, {19, 5, 10}, {7, 3, 9001}, {40, 16, 4096}} {
		hidden := b.Map(graph.Tanh, b.param(s[0], s[1]))
		result := b.LinearCrossEntropy(hidden, b.param(s[2], s[1]), b.wholes(-s[2]/4-1, s[2], s[0]))
		b.compare(result.Losses, result.Hits)
		b.differentiate(result.Sum)
	}
}
