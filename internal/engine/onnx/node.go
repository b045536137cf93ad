package onnx

import (
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// A node is an ONNX node that is being lowered. After a mistake, the lowering remembers the first error, and the
// node's methods return values that are safe to continue with.
type node struct {
	*lowering
	source *onnxpb.Node
	inputs []value
	// x is the node's first input, and shape is the shape of x.
	x     graph.Value
	shape graph.Shape

	// out is the node's first output, whose kind starts as the kind of x. more holds any further outputs.
	out   value
	more  []value
	along []int // the axes of x that the operator works along
}

// An operator says how to lower one ONNX operator. inputs is the fewest inputs that a node must have, and lower adds
// the node to the graph and returns its first output.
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
			n.fail("the node's input %.100q is not made by an earlier node", name)
		}
		n.inputs = append(n.inputs, v)
	}
	for _, name := range n.source.GetOutput() {
		if _, made := n.values[name]; made && name != "" {
			n.fail("the node's output %.100q has been made before", name)
		}
	}
	if len(n.inputs) < op.inputs || len(n.source.GetOutput()) == 0 {
		n.fail("the node needs %d inputs and an output", op.inputs)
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

// object records that the node may not compute what ONNX defines, which becomes Result.Objection.
func (n *node) object(format string, args ...any) {
	if n.objection == nil {
		problem := fmt.Sprintf(format, args...)
		n.objection = fmt.Errorf("node %s (%s): %s", describe(n.source), n.source.GetOpType(), problem)
	}
}

// noteCorrection records that revision 1 lowered this node in a way that was wrong for some values.
func (n *node) noteCorrection() { n.corrected[n.source.GetOpType()] = true }

// fold returns the values of the node's ith input, if constant folding can compute them while the graph is built.
func (n *node) fold(i int) (values []float64, known bool) {
	values, known = n.Fold(n.in(i))
	if known && n.inputs[i].rounded {
		n.noteCorrection()
	}
	return values, known
}

// in returns the node's ith input, or graph.None if that input is omitted or empty.
func (n *node) in(i int) graph.Value {
	if i >= len(n.inputs) {
		return graph.None
	}
	return n.inputs[i].Value
}

// shaped returns the node's ith input, and fails the node unless the input has this shape.
func (n *node) shaped(i int, shape ...int) graph.Value {
	if has := n.Shape(n.in(i)); !slices.Equal(has, shape) {
		return n.fail("input %d has the shape %v, and must have the shape %v", i+1, has, shape)
	}
	return n.in(i)
}

func (l *lowering) constant(t *onnxpb.Tensor) value {
	return value{Value: l.literal(dimsOf(t), l.model.constants[t]), kind: kindOf(t.GetDataType())}
}

// literal adds a constant tensor to the graph. It returns graph.None for an empty tensor.
func (l *lowering) literal(shape graph.Shape, values []float64) graph.Value {
	if len(values) == 0 {
		return graph.None
	}
	return l.Constants(shape, values)
}

// vector adds the values to the graph as a constant with one axis.
func vector[T int | int64 | float32 | float64](l *lowering, values []T) graph.Value {
	floats := make([]float64, len(values))
	for i, v := range values {
		floats[i] = float64(v)
	}
	return l.literal(graph.Shape{len(values)}, floats)
}

// fixed returns the values of the node's ith input, and fails the node unless they are known while the graph is
// built. It returns nil for an omitted input.
func (n *node) fixed(i int) []float64 {
	values, known := n.fold(i)
	if !known && n.in(i) != graph.None {
		n.fail("input %d must be a small constant, or follow from shapes alone", i+1)
	}
	return values
}

// fixedNumber returns the node's ith input as a constant scalar, or otherwise if the input is omitted.
func (n *node) fixedNumber(i int, otherwise float64) float64 {
	if values := n.fixed(i); len(values) > 0 {
		return values[0]
	}
	return otherwise
}

// maxInteger bounds the magnitude of every integer that is read from a file, so that the sum or product of two cannot
// overflow. ONNX files use far larger integers to mean "to the end".
const maxInteger = 1 << 30

func bounded[T int64 | float64](x T) int {
	if math.IsNaN(float64(x)) {
		return maxInteger
	}
	return int(min(max(x, -maxInteger), maxInteger))
}

func boundedInts[T int64 | float64](values []T) (ints []int) {
	for _, v := range values {
		ints = append(ints, bounded(v))
	}
	return ints
}

// list returns a list of integers that older opsets give as the named attribute, and newer opsets as the numbered
// input. A negative input means that only the attribute exists.
func (n *node) list(name string, input int) []int {
	if a := n.attribute(name); a != nil || input < 0 {
		return boundedInts(a.GetInts())
	}
	return boundedInts(n.fixed(input))
}

func (n *node) attribute(name string) *onnxpb.Attribute {
	for _, a := range n.source.GetAttribute() {
		if a.GetName() == name {
			return a
		}
	}
	return nil
}

func (n *node) intAttr(name string, otherwise int) int {
	if a := n.attribute(name); a != nil {
		return bounded(a.GetI())
	}
	return otherwise
}

func (n *node) floatAttr(name string, otherwise float64) float64 {
	if a := n.attribute(name); a != nil {
		return float64(a.GetF())
	}
	return otherwise
}

func (n *node) stringAttr(name, otherwise string) string {
	if a := n.attribute(name); a != nil {
		return string(a.GetS())
	}
	return otherwise
}

// axes converts ONNX axes, which count from the end if negative, to indices below rank. It fails the node if an axis
// is out of range.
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

// workAlong records the axes of the first input that the operator works along, and returns them as non-negative
// indices.
func (n *node) workAlong(axes ...int) []int {
	n.along = n.axes(len(n.shape), axes...)
	return n.along
}

// onAxis returns the lowering of an operator that works along the axis in its "axis" attribute. otherwise is the
// attribute's default.
func onAxis(otherwise int, lower func(n *node, axis int) graph.Value) func(*node) graph.Value {
	return func(n *node) graph.Value {
		if axes := n.workAlong(n.intAttr("axis", otherwise)); axes != nil {
			return lower(n, axes[0])
		}
		return graph.None
	}
}
