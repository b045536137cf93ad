// Package model builds networks as graphs, and writes out their weights.
//
// A model's weights are one flat vector: its parameters end to end, in the order
// that the network declares them, each row-major in PyTorch's layout.
package model

import (
	"fmt"
	"math"

	"github.com/assay/assay/internal/graph"
	"github.com/assay/assay/internal/random"
)

// An Architecture is a kind of network.
type Architecture interface {
	// build returns so many outputs for each row of the batch x.
	build(b *builder, x graph.Value, outputs int) graph.Value
}

// MLP is dense layers with ReLU between them, named fc1, fc2 and so on. With no
// hidden layer it is the linear model.
type MLP struct{ Hidden []int }

func (m MLP) build(b *builder, x graph.Value, outputs int) graph.Value {
	shape := b.Shape(x)
	x = b.Reshape(x, graph.Shape{shape[0], shape[1:].Size()})
	for i, width := range m.Hidden {
		x = b.Relu(b.dense(fmt.Sprintf("fc%d", i+1), x, width))
	}
	return b.dense(fmt.Sprintf("fc%d", len(m.Hidden)+1), x, outputs)
}

// A Parameter is one trained tensor.
type Parameter struct {
	Name  string
	Shape graph.Shape
	Value graph.Value
	bound float32 // it starts uniform within plus and minus this
}

// Parameters lists a network's parameters in the order of its weights.
type Parameters []Parameter

// Build adds the network to g, with its weights on the given port. It returns so
// many outputs for each row of the batch x.
func Build(g *graph.Graph, a Architecture, weights graph.Port, x graph.Value, outputs int) (graph.Value, Parameters) {
	b := &builder{Graph: g, port: weights}
	return a.build(b, x, outputs), b.parameters
}

type builder struct {
	*graph.Graph
	port       graph.Port
	parameters Parameters
}

func (b *builder) parameter(name string, bound float32, shape ...int) graph.Value {
	v := b.Input(b.port, shape)
	b.parameters = append(b.parameters, Parameter{name, shape, v, bound})
	return v
}

// dense is torch.nn.Linear, and starts from the same distribution.
func (b *builder) dense(name string, x graph.Value, outputs int) graph.Value {
	inputs := b.Shape(x)[1]
	bound := float32(1 / math.Sqrt(float64(inputs)))
	weight := b.parameter(name+".weight", bound, outputs, inputs)
	return b.Gemm(x, weight, b.parameter(name+".bias", bound, outputs), false, true)
}

// Size returns the length of the weights.
func (ps Parameters) Size() int {
	n := 0
	for _, p := range ps {
		n += p.Shape.Size()
	}
	return n
}

// Initial returns the weights that training starts from. Each parameter draws on
// a stream of its own, numbered by its position.
func (ps Parameters) Initial(seed uint64) []float32 {
	weights := make([]float32, ps.Size())
	rest := weights
	for i, p := range ps {
		random.Stream{Seed: seed, Slot: uint32(i), Purpose: random.InitialWeights}.Uniform(rest[:p.Shape.Size()], p.bound)
		rest = rest[p.Shape.Size():]
	}
	return weights
}
