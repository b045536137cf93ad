package onnx

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

func constant(n *node) graph.Value {
	for _, a := range n.source.GetAttribute() {
		switch a.GetName() {
		case "value":
			if a.GetT() != nil {
				n.out = n.constant(a.GetT())
				return n.out.Value
			}
		case "value_float":
			return n.Constant(float64(a.GetF()))
		case "value_floats":
			return vector(n.lowering, a.GetFloats())
		case "value_int":
			n.out.kind = whole
			return n.Constant(float64(a.GetI()))
		case "value_ints":
			n.out.kind = whole
			return vector(n.lowering, a.GetInts())
		}
	}
	return n.fail("it holds no numbers")
}

func constantOfShape(n *node) graph.Value {
	if n.out = (value{Value: n.Constant(0)}); n.attribute("value").GetT() != nil {
		n.out = n.constant(n.attribute("value").GetT())
	}
	return n.Expand(n.Reshape(n.out.Value, nil), wholes(n.fixed(0)))
}

// series returns so many numbers, as a constant. Their count comes from the file, so all of
// a model's series have a limit together.
func (n *node) series(count int, number func(i int) float64) graph.Value {
	if n.listed += max(count, 0); n.listed > maxConstantValues/8 {
		return n.fail("the model lists over %d positions", maxConstantValues/8)
	}
	values := make([]float64, max(count, 0))
	for i := range values {
		values[i] = number(i)
	}
	return vector(n.lowering, values)
}

func sequenceOfNumbers(n *node) graph.Value {
	start, step := n.fixedNumber(0, 0), n.fixedNumber(2, 1)
	return n.series(bounded(math.Ceil((n.fixedNumber(1, 0)-start)/step)), func(i int) float64 { return start + float64(float64(i)*step) })
}

// clampIndex brings an index that may count from the end to between least and most.
func clampIndex(index, length, least, most int) int {
	if index < 0 {
		index += length
	}
	return min(max(index, least), most)
}

func shape(n *node) graph.Value {
	rank := len(n.shape)
	start := clampIndex(n.whole("start", 0), rank, 0, rank)
	n.out.kind = whole
	return vector(n.lowering, n.shape[start:clampIndex(n.whole("end", rank), rank, start, rank)])
}

// regroup gives x another shape. A Sigmoid or Softmax before it is still the model's last word.
func (n *node) regroup(shape graph.Shape) graph.Value {
	from := n.inputs[0]
	if from.activation == "Sigmoid" || from.activation == "Softmax" && len(shape) > 0 && shape[len(shape)-1] == n.shape[len(n.shape)-1] {
		n.out.activation, n.out.logits = from.activation, n.Reshape(from.logits, shape)
	}
	return n.Reshape(n.x, shape)
}

func reshape(n *node) graph.Value {
	if shape, ok := n.stretch.reshaped(n); ok {
		return n.regroup(shape)
	}
	shape, rest := graph.Shape(wholes(n.fixed(1))), n.shape.Size()
	for i := range shape {
		if shape[i] == 0 && i < len(n.shape) && n.whole("allowzero", 0) == 0 {
			shape[i] = n.shape[i]
		}
		rest /= max(shape[i], 1)
	}
	if i := slices.Index(shape, -1); i >= 0 {
		shape[i] = rest
	}
	return n.regroup(shape)
}

func flatten(n *node) graph.Value {
	axis := clampIndex(n.whole("axis", 1), len(n.shape), 0, len(n.shape))
	return n.regroup(graph.Shape{n.shape[:axis].Size(), n.shape[axis:].Size()})
}

func squeeze(n *node) graph.Value {
	if n.in(1) == graph.None {
		return n.regroup(slices.DeleteFunc(slices.Clone(n.shape), func(length int) bool { return length == 1 }))
	}
	return n.regroup(without(n.shape, n.axes(len(n.shape), n.list("axes", 1)...)))
}

func unsqueeze(n *node) graph.Value {
	axes, shape := n.list("axes", 1), slices.Clone(n.shape)
	if len(axes) > graph.MaxAxes {
		return n.fail("it adds %d axes", len(axes))
	}
	for _, axis := range slices.Sorted(slices.Values(n.axes(len(shape)+len(axes), axes...))) {
		shape = slices.Insert(shape, min(axis, len(shape)), 1)
	}
	return n.regroup(shape)
}

func transpose(n *node) graph.Value {
	order := n.list("perm", -1)
	if order == nil {
		order = graph.Axes(0, len(n.shape))
		slices.Reverse(order)
	}
	return n.Transpose(n.x, order)
}

func expand(n *node) graph.Value {
	target := wholes(n.fixed(1))
	if shape, ok := graph.Broadcast(n.shape, target); ok {
		return n.Expand(n.x, shape)
	}
	return n.fail("%v does not broadcast with %v", n.shape, target)
}

func tile(n *node) graph.Value {
	repeats, y := wholes(n.fixed(1)), n.x
	if len(repeats) != len(n.shape) {
		return n.fail("%v are not repeats for the shape %v", repeats, n.shape)
	}
	for axis := 0; axis < len(repeats) && !n.failed(); axis++ {
		shape := slices.Clone(n.Shape(y))
		before, after := shape[:axis].Size(), shape[axis:].Size()
		shape[axis] *= repeats[axis]
		y = n.Reshape(n.Expand(n.Reshape(y, graph.Shape{before, 1, after}), graph.Shape{before, repeats[axis], after}), shape)
	}
	return y
}

func triangle(n *node) graph.Value {
	if len(n.shape) < 2 {
		return n.fail("the shape %v is no matrix", n.shape)
	}
	rows, cols, offset := n.shape[len(n.shape)-2], n.shape[len(n.shape)-1], n.fixedNumber(1, 0)
	diagonal := n.Reshape(n.series(rows, func(i int) float64 { return float64(i) + offset }), graph.Shape{rows, 1})
	column := n.series(cols, func(i int) float64 { return float64(i) })
	if n.whole("upper", 1) == 1 {
		return n.where(n.less(column, diagonal), n.Constant(0), n.x)
	}
	return n.where(n.less(diagonal, column), n.Constant(0), n.x)
}
