package graph

import (
	"slices"

	"github.com/assay/assay/internal/engine/stride"
)

// maxKeys is the limit on the keys of one sequence. Their positions must be exact in float32.
const maxKeys = 1 << 24

// Attention returns softmax(scale · q kᵀ) v for each head, without ever storing the scores of all pairs of tokens.
//
// q has the shape [sequences, queries, query heads, width], which is also the result's. k and v have the shape
// [sequences, keys, key heads, width], and neighbouring query heads share a key head. ranges has the shape [sequences,
// queries, 2]: the first key that each query attends to, and the key after the last. Ranges keep packed examples apart,
// hide padding, and make sliding windows. See stride.Heads for causal.
func (g *Graph) Attention(q, k, v, ranges Value, scale float64, causal bool) Value {
	queries, keys := g.Shape(q), g.Shape(k)
	fits := len(queries) == 4 && len(keys) == 4 && slices.Equal(keys, g.Shape(v)) &&
		keys[0] == queries[0] && queries[2]%keys[2] == 0 && keys[3] == queries[3] &&
		slices.Equal(g.Shape(ranges), Shape{queries[0], queries[1], 2}) && (!causal || keys[1] >= queries[1])
	if !fits {
		return g.fail("Attention: queries %v, keys %v, values %v and ranges %v do not fit each other",
			queries, keys, g.Shape(v), g.Shape(ranges))
	} else if keys[3] > stride.MaxHeadWidth || keys[1] > maxKeys {
		return g.fail("Attention: a head has %d values for each of %d keys, and the limits are %d and %d",
			keys[3], keys[1], stride.MaxHeadWidth, maxKeys)
	}
	heads := stride.Heads{
		Batch: queries[0], Queries: queries[1], Keys: keys[1], QueryHeads: queries[2], KeyHeads: keys[2],
		Width: queries[3], Scale: float32(scale), Causal: causal,
	}
	return g.add(Attention, Attributes{Heads: heads}, queries, q, k, v, ranges)
}

func attentionGradient(g *Graph, n node, y, dy Value) []Value {
	h := n.attr.Heads
	logSums, overlaps := g.extra(y, 0, n.shape[:3]), g.ReduceSum(g.Mul(dy, y), 3, 4)
	dq := g.add(AttentionGrad, n.attr, n.shape, append(slices.Clone(n.inputs), dy, logSums, overlaps)...)
	grads := []Value{dq}
	for i := range 2 {
		byQueryHead := g.extra(dq, i, Shape{h.Batch, h.Keys, h.KeyHeads, h.QueryHeads / h.KeyHeads, h.Width})
		grads = append(grads, g.Reshape(g.ReduceSum(byQueryHead, 3, 4), g.Shape(n.inputs[1])))
	}
	return grads
}

// attentionProduct returns the operations in one matrix product over the pairs of tokens that attention may visit.
func attentionProduct(h stride.Heads) float64 {
	keys := float64(h.Keys)
	if h.Causal {
		keys -= float64(h.Queries-1) / 2
	}
	return 2 * float64(h.Batch) * float64(h.QueryHeads) * float64(h.Queries) * keys * float64(h.Width)
}
