package onnx

import (
	"fmt"
	"math"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// A node is one of the file's, while it is being lowered. The first mistake is remembered,
// and its methods then return values that are safe to go on with.
type node struct {
	*lowering
	source *onnxpb.Node
	inputs []value
	// x is the first input, and shape its shape.
	x     graph.Value
	shape graph.Shape

	// The first output starts with x's kind. Some operators set more.
	out   value
	more  []value
	along []int // the axes of x that the operator works along
}

// An operator lowers a node that has at least so many inputs, and returns its first output.
type operator struct {
	inputs int
	lower  func(n *node) graph.Value
}

func (n *node) run() {
	op := operators[n.source.GetOpType()]
	for _, name := range n.source.GetInput() {
		v, made := n.values[name]
		if name == "" {
			v = value{Value: graph.None}
		} else if !made {
			n.fail("its input %.100q is not made by an earlier node", name)
		}
		n.inputs = append(n.inputs, v)
	}
	for _, name := range n.source.GetOutput() {
		if _, made := n.values[name]; made && name != "" {
			n.fail("its output %.100q has been made before", name)
		}
	}
	if len(n.inputs) < op.inputs || len(n.source.GetOutput()) == 0 {
		n.fail("it needs %d inputs and an output", op.inputs)
	}
	if n.failed() {
		return
	}
	n.x, n.shape = n.in(0), n.Shape(n.in(0))
	if len(n.inputs) > 0 {
		n.out.kind = n.inputs[0].kind
	}
	first := op.lower(n)
	n.out.Value = first
	n.fitToKind()
	for i, v := range append([]value{n.out}, n.more...) {
		if i < len(n.source.GetOutput()) {
			n.values[n.source.GetOutput()[i]] = v
		}
	}
	n.stretch.keepRowsApart(n, n.along)
}

func (l *lowering) fail(format string, args ...any) graph.Value {
	if l.err == nil {
		l.err = fmt.Errorf(format, args...)
	}
	return graph.None
}

// object notes that the node may not compute what ONNX defines. See Result.Objection.
func (n *node) object(format string, args ...any) {
	if n.objection == nil {
		problem := fmt.Sprintf(format, args...)
		n.objection = fmt.Errorf("node %s (%s): %s", describe(n.source), n.source.GetOpType(), problem)
	}
}

// noteCorrection notes that the node is lowered in a way that revision 1 got wrong for some values.
func (n *node) noteCorrection() { n.corrected[n.source.GetOpType()] = true }

// fold returns the values of an input, if they are known as the graph is built.
func (n *node) fold(i int) (values []float64, known bool) {
	values, known = n.Fold(n.in(i))
	if known && n.inputs[i].rounded {
		n.noteCorrection()
	}
	return values, known
}

// in returns an input, or None if it is left out or empty.
func (n *node) in(i int) graph.Value {
	if i >= len(n.inputs) {
		return graph.None
	}
	return n.inputs[i].Value
}

func (l *lowering) constant(t *onnxpb.Tensor) value {
	return value{Value: l.literal(dimsOf(t), l.model.constants[t]), kind: kindOf(t.GetDataType())}
}

// literal returns None for an empty tensor.
func (l *lowering) literal(shape graph.Shape, values []float64) graph.Value {
	if len(values) == 0 {
		return graph.None
	}
	return l.Constants(shape, values)
}

// vector returns a constant of one axis.
func vector[T int | int64 | float32 | float64](l *lowering, values []T) graph.Value {
	floats := make([]float64, len(values))
	for i, v := range values {
		floats[i] = float64(v)
	}
	return l.literal(graph.Shape{len(values)}, floats)
}

// fixed returns the values of an input that must be known as the graph is built.
func (n *node) fixed(i int) []float64 {
	values, known := n.fold(i)
	if !known && n.in(i) != graph.None {
		n.fail("input %d must be a small constant, or follow from shapes alone", i+1)
	}
	return values
}

// fixedNumber is fixed for a scalar with a default.
func (n *node) fixedNumber(i int, otherwise float64) float64 {
	if values := n.fixed(i); len(values) > 0 {
		return values[0]
	}
	return otherwise
}

// farthest bounds every whole number that a file gives, so that sums and products of two
// cannot wrap around. ONNX says "to the end" with far larger ones.
const farthest = 1 << 30

func bounded[T int64 | float64](x T) int {
	if math.IsNaN(float64(x)) {
		return farthest
	}
	return int(min(max(x, -farthest), farthest))
}

func wholes[T int64 | float64](values []T) (ints []int) {
	for _, v := range values {
		ints = append(ints, bounded(v))
	}
	return ints
}

// list returns whole numbers that are an attribute in older opsets, and an input in newer.
// A negative input stands for none.
func (n *node) list(name string, input int) []int {
	if a := n.attribute(name); a != nil || input < 0 {
		return wholes(a.GetInts())
	}
	return wholes(n.fixed(input))
}

func (n *node) attribute(name string) *onnxpb.Attribute {
	for _, a := range n.source.GetAttribute() {
		if a.GetName() == name {
			return a
		}
	}
	return nil
}

func (n *node) whole(name string, otherwise int) int {
	if a := n.attribute(name); a != nil {
		return bounded(a.GetI())
	}
	return otherwise
}

func (n *node) number(name string, otherwise float64) float64 {
	if a := n.attribute(name); a != nil {
		return float64(a.GetF())
	}
	return otherwise
}

func (n *node) text(name, otherwise string) string {
	if a := n.attribute(name); a != nil {
		return string(a.GetS())
	}
	return otherwise
}

// axes turns negative axes into their places among so many.
func (n *node) axes(rank int, axes ...int) (places []int) {
	for _, axis := range axes {
		if axis < -rank || axis >= rank {
			n.fail("there is no axis %d among %d", axis, rank)
			return nil
		}
		places = append(places, (axis+rank)%rank)
	}
	return places
}

// workAlong is axes for those of x that the operator works along.
func (n *node) workAlong(axes ...int) []int {
	n.along = n.axes(len(n.shape), axes...)
	return n.along
}

// onAxis lowers an operator that works along the axis which its attribute names.
func onAxis(otherwise int, lower func(n *node, axis int) graph.Value) func(*node) graph.Value {
	return func(n *node) graph.Value {
		if axes := n.workAlong(n.whole("axis", otherwise)); axes != nil {
			return lower(n, axes[0])
		}
		return graph.None
	}
}
