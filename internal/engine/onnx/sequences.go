package onnx

import (
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// A sequence exists only while the graph is built, as a list of the graph's values.

func sequenceEmpty(*node) graph.Value { return graph.None }

func sequenceConstruct(n *node) graph.Value {
	n.out.sequence = n.inputs
	return graph.None
}

func sequenceLength(n *node) graph.Value {
	n.out.kind = integer
	return n.Constant(float64(len(n.inputs[0].sequence)))
}

func sequenceInsert(n *node) graph.Value {
	sequence := n.inputs[0].sequence
	at := bounded(n.fixedNumber(2, float64(len(sequence))))
	if at < -len(sequence) || at > len(sequence) {
		return n.fail("the node's sequence has only %d tensors", len(sequence))
	} else if at < 0 {
		at += len(sequence)
	}
	if n.spend(effortOfAnEntry * len(sequence)) {
		n.out.sequence = slices.Concat(sequence[:at], n.inputs[1:2], sequence[at:])
	}
	return graph.None
}

func concatFromSequence(n *node) graph.Value {
	n.out = n.join(n.inputs[0].sequence, n.intAttr("axis", 0), n.intAttr("new_axis", 0) != 0)
	return n.out.Value
}

// join concatenates a sequence along an axis, which is a new one if stacked is set. Without any tensor that holds
// values, the result is empty.
func (n *node) join(sequence []value, axis int, stacked bool) value {
	joined := value{Value: graph.None}
	if !n.spend(effortOfAnEntry * len(sequence)) {
		return joined
	}
	var parts []graph.Value
	for _, part := range sequence {
		shape, rank := n.Shape(part.Value), len(n.Shape(part.Value))
		if stacked {
			rank++
		}
		if part.Value == graph.None {
			continue
		} else if n.axes(rank, axis) == nil {
			return joined
		}
		axis, joined.kind = n.axes(rank, axis)[0], part.kind
		if stacked {
			shape = slices.Insert(slices.Clone(shape), axis, 1)
		}
		parts = append(parts, n.Reshape(part.Value, shape))
	}
	if parts != nil {
		joined.Value = n.Concat(axis, parts...)
	}
	return joined
}
