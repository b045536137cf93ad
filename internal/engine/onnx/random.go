package onnx

import (
	"math"

	"github.com/assay/assay/internal/engine/graph"
)

// steadyDraw is the number in [0, 1) that every draw gives under Call.Steady. It keeps every value in a dropout of any
// usual ratio, and it makes a normal draw that is not zero.
const steadyDraw = 0.125

// noise returns uniform random values in [-1, 1). They follow from the job's seed, so a node's own seed is ignored.
// Outside training every batch gets the same values, so that a prediction depends on its input alone.
func (n *node) noise(shape graph.Shape) graph.Value {
	switch {
	case n.Steady:
		return n.Expand(n.Constant(2*steadyDraw-1), shape)
	case n.Training:
		return n.Uniform(n.Seed, n.Counter, shape)
	}
	return n.Uniform(n.Seed, n.Constants(graph.Shape{graph.CounterSize}, make([]float64, graph.CounterSize)), shape)
}

// unit returns uniform random values in [0, 1).
func (n *node) unit(shape graph.Shape) graph.Value {
	return n.Scale(n.Add(n.noise(shape), n.Constant(1)), 0.5)
}

// drawn returns the lowering of a random operator. The result has the shape and the type of the node's input, unless
// the node's attributes give others.
func drawn(draw func(n *node, shape graph.Shape) graph.Value) func(*node) graph.Value {
	return func(n *node) graph.Value {
		shape := n.shape
		if len(n.inputs) == 0 {
			shape = n.list("shape", -1)
		}
		if n.attribute("dtype") != nil {
			n.out.kind = kindOf(int32(n.intAttr("dtype", floatType)))
		}
		if n.out.kind == unknown {
			return n.fail("the node draws values of a type that is not supported")
		}
		return draw(n, shape)
	}
}

func uniform(n *node, shape graph.Shape) graph.Value {
	low, high := n.floatAttr("low", 0), n.floatAttr("high", 1)
	return n.Add(n.Scale(n.unit(shape), high-low), n.Constant(low))
}

// normal draws by the method of Box and Muller.
func normal(n *node, shape graph.Shape) graph.Value {
	radius := n.Map(graph.Sqrt, n.Scale(n.Map(graph.Log, n.Sub(n.Constant(1), n.unit(shape))), -2))
	standard := n.Mul(radius, n.Map(graph.Cos, n.Scale(n.unit(shape), 2*math.Pi)))
	return n.Add(n.Scale(standard, n.floatAttr("scale", 1)), n.Constant(n.floatAttr("mean", 0)))
}

func bernoulli(n *node, shape graph.Shape) graph.Value { return n.less(n.unit(shape), n.x) }
