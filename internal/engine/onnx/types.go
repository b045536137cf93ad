package onnx

import (
	"slices"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
)

// A kind is an ONNX element type, as far as lowering distinguishes them. Every tensor is computed in float32, and a
// result of a narrower kind is then rounded or wrapped to the values of that kind.
type kind int

const (
	single kind = iota // float32
	double
	float16
	bfloat16

	integer // int32 and int64
	unsigned8
	signed8
	signed16
	boolean
	unknown
)

var kinds = map[codec.Element]kind{
	codec.F32: single, codec.F64: double, codec.F16: float16, codec.BF16: bfloat16,
	codec.I64: integer, codec.I32: integer, codec.U8: unsigned8, codec.I8: signed8, codec.I16: signed16,
	codec.Bool: boolean,
}

func kindOf(dataType int32) kind {
	if k, known := kinds[elements[dataType]]; known {
		return k
	}
	return unknown
}

func (k kind) floating() bool { return k < integer }

func (n *node) cast(to kind) graph.Value {
	from := n.out.kind
	n.out.kind = to
	switch {
	case to == unknown:
		n.object("the node casts to a type that is not supported; " +
			"those are bool, uint8, the signed integers, and floats of 16 bits or more")
	case n.x == graph.None || to == from:
		return n.x
	case to == boolean:
		return n.not(n.not(n.x))
	}
	if n.x != graph.None && from.floating() && !to.floating() {
		return n.truncate(n.x)
	}
	return n.x
}

// narrowed returns x as its kind can hold it: rounded to a 16-bit float, or wrapped into a short integer.
func (l *lowering) narrowed(x graph.Value, k kind) graph.Value {
	wrapped := func(below, values float64) graph.Value {
		turns := l.Map(graph.Floor, l.Scale(l.Add(x, l.Constant(below)), 1/values))
		return l.Sub(x, l.Scale(turns, values))
	}
	switch k {
	case float16:
		return l.Map(graph.ToFloat16, x)
	case bfloat16:
		return l.Map(graph.ToBfloat16, x)
	case unsigned8:
		return wrapped(0, 1<<8)
	case signed8:
		return wrapped(1<<7, 1<<8)
	case signed16:
		return wrapped(1<<15, 1<<16)
	default:
		return x
	}
}

// copyingOperators lists the operators that only copy or select their operands' values, so their results need no
// narrowing.
var copyingOperators = []string{
	"Clip", "Concat", "ConcatFromSequence", "Constant", "ConstantOfShape", "Expand", "Flatten", "Gather",
	"GatherElements", "GatherND", "Identity", "If", "Loop", "Max", "MaxPool", "Min", "OneHot", "Pad", "Relu", "Reshape",
	"SequenceAt", "Slice", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze", "Where",
}

// fitToKind rounds or wraps the node's first output, so that it holds only values of its element type.
func (n *node) fitToKind() {
	op, y := n.source.GetOpType(), n.out.Value
	isRounded := func(v value) bool { return v.rounded }
	n.out.rounded = op != "Shape" && op != "Size" && slices.ContainsFunc(n.inputs, isRounded)
	if y == graph.None || n.failed() || slices.Contains(copyingOperators, op) {
		return
	}
	if !n.out.kind.floating() && (op == "ReduceMean" || op == "ReduceL2") {
		n.out.Value = n.truncate(y)
	}
	n.out.Value = n.narrowed(n.out.Value, n.out.kind)
	if n.out.Value != y {
		n.noteCorrection()
	}
	// Fold works in float64, where 20 times the float32 nearest to 0.7 would stay under 14.
	arithmetic := slices.Contains([]string{"Add", "Sub", "Mul", "Div"}, op)
	if arithmetic && n.out.kind == single && n.Shape(y).Size() <= graph.MaxAxes && n.FoldInFloat32(y) {
		n.out.rounded = true
	}
}
