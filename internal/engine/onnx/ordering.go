package onnx

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// The operators in this file depend on the order of the values along an axis.

// cumulativeSum lowers CumSum. In each pass, every value adds the value at twice the last pass's distance before it.
func cumulativeSum(n *node) graph.Value {
	axes := n.workAlong(bounded(n.fixedNumber(1, 0)))
	if axes == nil {
		return graph.None
	}
	axis, length, y := axes[0], n.shape[axes[0]], n.x
	reversed := func(x graph.Value) graph.Value {
		if n.intAttr("reverse", 0) == 0 {
			return x
		}
		return n.Slice(x, axis, length-1, length, -1)
	}
	y = reversed(y)
	if n.intAttr("exclusive", 0) != 0 {
		first := slices.Clone(n.shape)
		first[axis] = 1
		y = n.Slice(n.Concat(axis, n.Expand(n.Constant(0), first), y), axis, 0, length, 1)
	}
	for distance := 1; distance < length; distance *= 2 {
		sums := n.Add(n.Slice(y, axis, 0, length-distance, 1), n.Slice(y, axis, distance, length-distance, 1))
		y = n.Concat(axis, n.Slice(y, axis, 0, distance, 1), sums)
	}
	return reversed(y)
}

// product multiplies the values of x over some axes, the first axis first. It multiplies one half of an axis by the
// other until one entry is left, so the gradient needs no division and is right at zeros too.
func product(g *graph.Graph, x graph.Value, axes []int) graph.Value {
	for _, axis := range slices.Compact(slices.Sorted(slices.Values(axes))) {
		for g.Err() == nil && g.Shape(x)[axis] > 1 {
			length := g.Shape(x)[axis]
			parts := []graph.Value{g.Mul(g.Slice(x, axis, 0, length/2, 1), g.Slice(x, axis, length/2, length/2, 1))}
			if length%2 == 1 {
				parts = append(parts, g.Slice(x, axis, length-1, 1, 1))
			}
			x = g.Concat(axis, parts...)
		}
	}
	return x
}

// isLargest marks the values of x that are the largest along an axis. As in PyTorch, NaN is larger than any number.
func (n *node) isLargest(x graph.Value, axis int) graph.Value {
	return n.Add(n.Map(graph.Equal, x, n.Max(x, []int{axis})), n.isNaN(x))
}

// firstMarked returns the position of the first mark along an axis, given the positions along that axis.
func (n *node) firstMarked(marks, positions graph.Value, axis int) graph.Value {
	last := n.Constant(float64(n.shape[axis] - 1))
	return n.Sub(last, n.Max(n.Mul(marks, n.Sub(last, positions)), []int{axis}))
}

// argExtreme returns the lowering of ArgMax if sign is 1, and of ArgMin if it is -1.
func argExtreme(sign float64) func(*node) graph.Value {
	return onAxis(0, func(n *node, axis int) graph.Value {
		marks, positions := n.isLargest(n.Scale(n.x, sign), axis), n.positionsAlong(n.shape, axis)
		y := n.firstMarked(marks, positions, axis)
		if n.intAttr("select_last_index", 0) != 0 {
			y = n.Max(n.Mul(marks, positions), n.along)
		}
		n.out.kind = integer
		if n.intAttr("keepdims", 1) == 0 {
			return n.Reshape(y, without(n.shape, n.along))
		}
		return y
	})
}

// topK lowers TopK, with one pass over the values for each of the k results. The first of equal values comes first.
func topK(n *node, axis int) graph.Value {
	const mostPasses = 1 << 10
	k := bounded(n.fixedNumber(1, 0))
	if k < 1 || k > min(n.shape[axis], mostPasses) {
		return n.fail("the node takes the top %d of %d values, and can take 1 to %d",
			k, n.shape[axis], min(n.shape[axis], mostPasses))
	}
	scores, positions, taken := n.x, n.positionsAlong(n.shape, axis), n.Constant(0)
	if n.intAttr("largest", 1) == 0 {
		scores = n.Scale(scores, -1)
	}
	found := make([]graph.Value, k)
	for i := 0; i < k && !n.failed(); i++ {
		left := n.where(taken, n.Constant(math.Inf(-1)), scores)
		found[i] = n.firstMarked(n.Mul(n.isLargest(left, axis), n.not(taken)), positions, axis)
		taken = n.Add(taken, n.Map(graph.Equal, positions, found[i]))
	}
	if n.failed() {
		return graph.None
	}
	indices := n.Concat(axis, found...)
	n.more = []value{{Value: indices, kind: integer}}
	return n.pickAlong(n.x, indices, axis)
}
