// Package graph describes a computation on tensors, differentiates it, and plans
// its memory. It does no arithmetic: a Backend runs the plan.
//
// Build a Graph from inputs and operators, which are named and shaped after
// ONNX's. Gradients adds the backward pass as more of the same operators. Plan
// keeps what some outputs need, lowers it to a few kinds of step, fuses element-wise
// work, and gives every tensor a fixed place. Shapes are
// all known in advance, so building and planning allocate no tensor, and a model
// can be measured before it is accepted.
package graph

import (
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/stride"
)

// MaxAxes is the largest number of axes that a tensor may have.
const MaxAxes = 16

// These constants also limit a graph, which may come from an untrusted source.
const (
	maxValues = 1 << 32 // the most values that one tensor may have
	maxNodes  = 1 << 19
)

// A Shape lists a tensor's dimensions. Tensors are row-major, and float32 unless they are frozen.
type Shape []int

// Size returns the number of values in a tensor of this shape.
func (s Shape) Size() int {
	n := 1
	for _, d := range s {
		n *= d
	}
	return n
}

func (s Shape) tooLarge() bool {
	size := 1.0 // a float, so that the product cannot wrap around
	for _, d := range s {
		size *= float64(d)
	}
	return size > maxValues
}

// A Value is a tensor of a Graph: the result of one node.
type Value int

// None stands for an absent operand, and for the result of a failed operator.
const None Value = -1

// A Port is a flat buffer that the caller fills. It holds the inputs declared on it, one after another, in the order of
// their declaration. Ports count from 0.
type Port int

// Attributes are an operator's settings. Each operator reads only the fields whose comments name it.
type Attributes struct {
	TransA, TransB bool // Gemm
	// From and To select the axes in [From, To) for Expand and the reductions. From alone is the axis of Slice, Gather
	// and Concat.
	From, To    int
	Values      []float64 // Constant; a back end rounds them to float32
	Axes        []int     // Transpose: the operand's axis for each of the result's
	Start, Step int       // Slice
	Window                // convolution and pooling
	Groups      int       // convolution
	Parts       int       // Gather: the number of parts that GatherInParts promises, or 0
	Seed        uint64    // Uniform
	Stream      int       // Uniform

	Heads     stride.Heads // Attention
	Index     int          // opExtra: which of its operand's further results it is
	Gradients []Value      // opKnownGradients: the gradient of each operand after the first
}

type node struct {
	op     Op
	attr   Attributes
	inputs []Value
	shape  Shape
	place  Place // where an input lies in its port
}

// A Graph is a list of nodes, each after its operands. The zero Graph is empty.
//
// A mistake, such as shapes that do not fit, is remembered and reported by Plan,
// so that building needs no check after every operator.
type Graph struct {
	// Recompute makes Gradients compute each Layer again in the backward pass, instead of keeping the layer's
	// intermediate tensors until then. That saves memory, costs time, and changes no bit.
	Recompute bool

	nodes        []node
	streams      int // the number of random streams that Uniform has used
	folded       map[Value][]float64
	foldedValues int
	ports        []int // the number of values declared so far on each port
	frozen       []Stored
	layers       []layer
	cheap        []layer // the ranges of nodes that Cheap added
	err          error
}

// Shape returns the shape of v, which the caller must not change.
func (g *Graph) Shape(v Value) Shape {
	if v == None {
		return nil
	}
	return g.nodes[v].shape
}

// Input declares an input tensor. It is stored in the given port, after the inputs already declared on that port.
func (g *Graph) Input(port Port, shape Shape) Value {
	for len(g.ports) <= int(port) {
		g.ports = append(g.ports, 0)
	}
	v := g.add(opInput, Attributes{}, shape)
	if v != None {
		g.nodes[v].place = Place{Space: Space(port), Offset: g.ports[port]}
		g.ports[port] += shape.Size()
	}
	return v
}

func (g *Graph) add(op Op, attr Attributes, shape Shape, inputs ...Value) Value {
	if slices.ContainsFunc(shape, func(d int) bool { return d < 1 }) {
		return g.fail("%s: shape %v is empty", op, shape)
	}
	switch {
	case g.err != nil:
		return None
	case slices.Contains(inputs, None):
		return g.fail("%s: an operand is missing or empty", op)
	case shape.tooLarge() || len(shape) > MaxAxes:
		return g.fail("%s: shape %.200s is past the limit of 2^32 values on %d axes", op, fmt.Sprint(shape), MaxAxes)
	case len(g.nodes) >= maxNodes:
		return g.fail("the graph has over %d operators", maxNodes)
	}
	g.nodes = append(g.nodes, node{op: op, attr: attr, inputs: inputs, shape: shape})
	return Value(len(g.nodes) - 1)
}

// Err returns the first mistake made in building the graph.
func (g *Graph) Err() error { return g.err }

func (g *Graph) fail(format string, args ...any) Value {
	if g.err == nil {
		g.err = fmt.Errorf(format, args...)
	}
	return None
}
