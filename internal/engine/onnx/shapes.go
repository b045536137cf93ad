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
			n.out.kind = integer
			return n.Constant(float64(a.GetI()))
		case "value_ints":
			n.out.kind = integer
			return vector(n.lowering, a.GetInts())
		}
	}
	return n.fail("the node has no attribute that holds numbers")
}

func constantOfShape(n *node) graph.Value {
	n.out = value{Value: n.Constant(0)}
	if n.attribute("value").GetT() != nil {
		n.out = n.constant(n.attribute("value").GetT())
	}
	return n.Expand(n.Reshape(n.out.Value, nil), boundedInts(n.fixed(0)))
}

// series adds a constant vector of count values, of which value i is number(i). The count comes from the file, so the
// total length of a model's series is limited.
func (n *node) series(count int, number func(i int) float64) graph.Value {
	n.listed += max(count, 0)
	if n.listed > maxConstantValues/8 {
		return n.fail("the model lists over %d positions", maxConstantValues/8)
	}
	values := make([]float64, max(count, 0))
	for i := range values {
		values[i] = number(i)
	}
	return vector(n.lowering, values)
}

// sequenceOfNumbers lowers Range.
func sequenceOfNumbers(n *node) graph.Value {
	start, step := n.fixedNumber(0, 0), n.fixedNumber(2, 1)
	count := bounded(math.Ceil((n.fixedNumber(1, 0) - start) / step))
	return n.series(count, func(i int) float64 { return start + float64(float64(i)*step) })
}

// clampIndex resolves an index that counts from the end if negative, and limits it to the range from least to most.
func clampIndex(index, length, least, most int) int {
	if index < 0 {
		index += length
	}
	return min(max(index, least), most)
}

func shape(n *node) graph.Value {
	rank := len(n.shape)
	start := clampIndex(n.intAttr("start", 0), rank, 0, rank)
	n.out.kind = integer
	return vector(n.lowering, n.shape[start:clampIndex(n.intAttr("end", rank), rank, start, rank)])
}

// elementCount lowers Size.
func elementCount(n *node) graph.Value {
	n.out.kind = integer
	return n.Constant(float64(n.shape.Size()))
}

// regroup reshapes the node's first input. If a Sigmoid or Softmax produced that input, the result remembers the
// activation and its logits, so that a loss can still start from the logits.
func (n *node) regroup(shape graph.Shape) graph.Value {
	from := n.inputs[0]
	if from.activation == "Sigmoid" ||
		from.activation == "Softmax" && len(shape) > 0 && shape[len(shape)-1] == n.shape[len(n.shape)-1] {
		n.out.activation, n.out.logits = from.activation, n.Reshape(from.logits, shape)
	}
	return n.Reshape(n.x, shape)
}

func reshape(n *node) graph.Value {
	if shape, ok := n.stretch.reshaped(n); ok {
		return n.regroup(shape)
	}
	shape, rest := graph.Shape(boundedInts(n.fixed(1))), n.shape.Size()
	for i := range shape {
		if shape[i] == 0 && i < len(n.shape) && n.intAttr("allowzero", 0) == 0 {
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
	axis := clampIndex(n.intAttr("axis", 1), len(n.shape), 0, len(n.shape))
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
		return n.fail("the node adds %d axes, and the limit is %d", len(axes), graph.MaxAxes)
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
	target := boundedInts(n.fixed(1))
	if shape, ok := graph.Broadcast(n.shape, target); ok {
		return n.Expand(n.x, shape)
	}
	return n.fail("%v does not broadcast with %v", n.shape, target)
}

func tile(n *node) graph.Value {
	repeats, y := boundedInts(n.fixed(1)), n.x
	if len(repeats) != len(n.shape) {
		return n.fail("%v are not repeats for the shape %v", repeats, n.shape)
	}
	for axis := 0; axis < len(repeats) && !n.failed(); axis++ {
		shape := slices.Clone(n.Shape(y))
		before, after := shape[:axis].Size(), shape[axis:].Size()
		shape[axis] *= repeats[axis]
		rows := n.Reshape(y, graph.Shape{before, 1, after})
		y = n.Reshape(n.Expand(rows, graph.Shape{before, repeats[axis], after}), shape)
	}
	return y
}

// triangle lowers ONNX's Trilu, which keeps the upper or the lower triangle of a matrix and zeroes the rest.
func triangle(n *node) graph.Value {
	if len(n.shape) < 2 {
		return n.fail("the shape %v is no matrix", n.shape)
	}
	rows, cols, offset := n.shape[len(n.shape)-2], n.shape[len(n.shape)-1], n.fixedNumber(1, 0)
	diagonal := n.Reshape(n.series(rows, func(i int) float64 { return float64(i) + offset }), graph.Shape{rows, 1})
	column := n.series(cols, func(i int) float64 { return float64(i) })
	if n.intAttr("upper", 1) == 1 {
		return n.where(n.less(column, diagonal), n.Constant(0), n.x)
	}
	return n.where(n.less(diagonal, column), n.Constant(0), n.x)
}
