package model

import (
	"math"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/random"
)

// An Architecture is a kind of built-in network.
type Architecture interface {
	// build adds the network's layers to b. outputs is the number of outputs for each of a row's labels.
	build(b *builder, outputs int) error
}

// Build returns a built-in model for the data that the card describes. outputs is the number of outputs for each of a
// row's labels.
func Build(a Architecture, c Card, outputs int) (*Model, error) {
	b := &builder{Card: c}
	if err := a.build(b, outputs); err != nil {
		return nil, err
	}
	out := graph.Shape{c.Data.Targets * outputs}
	if c.Data.Targets > 1 && outputs > 1 {
		out = graph.Shape{c.Data.Targets, outputs}
	}
	return &Model{Model: b.Model(c.Data.Shape, out, b.tokens), Card: c, initializers: b.initializers}, nil
}

// An initializer sets the initial values of a tensor, which it receives filled with zeros.
type initializer func(s random.Stream, values []float32)

func zeros(random.Stream, []float32) {}

func ones(_ random.Stream, values []float32) {
	for i := range values {
		values[i] = 1
	}
}

// byFanIn returns the default initializer of PyTorch's layers, which is uniform within ±1/√inputs.
func byFanIn(inputs int) initializer {
	return func(s random.Stream, values []float32) { s.Uniform(values, float32(1/math.Sqrt(float64(inputs)))) }
}

func normal(deviation float64) initializer {
	return func(s random.Stream, values []float32) { s.AddNormal(values, float32(deviation)) }
}

// A builder writes the layers of torch.nn as ONNX nodes, and names their tensors as PyTorch does.
type builder struct {
	onnx.Builder
	Card
	initializers []initializer // the initializer of each tensor declared so far
	tokens       bool          // whether the model's input is integer token ids
}

type attributes = onnx.Attributes

func (b *builder) parameter(name string, from initializer, shape ...int) string {
	b.initializers = append(b.initializers, from)
	return b.Tensor(onnx.Tensor{Name: name, Shape: shape})
}

func (b *builder) op(op string, inputs ...string) string { return b.Node(op, nil, inputs...) }

func (b *builder) linear(name, x string, inputs, outputs int, weight, bias initializer) string {
	weightName := b.parameter(name+".weight", weight, outputs, inputs)
	biasName := b.parameter(name+".bias", bias, outputs)
	return b.Node("Gemm", attributes{"transB", 1}, x, weightName, biasName)
}

// head adds the model's last dense layer, which has the given number of outputs for each of a row's labels.
func (b *builder) head(name, x string, inputs, outputs int) {
	y := b.linear(name, x, inputs, b.Data.Targets*outputs, byFanIn(inputs), byFanIn(inputs))
	if b.Data.Targets > 1 && outputs > 1 {
		b.op("Reshape", y, b.Ints(-1, b.Data.Targets, outputs))
	}
}

// window returns the attributes of a square sliding window, padded so that a stride of 1 keeps an image's size.
func window(size, stride int) attributes {
	pad := (size - 1) / 2
	return attributes{
		"kernel_shape", []int{size, size},
		"strides", []int{stride, stride},
		"pads", []int{pad, pad, pad, pad},
	}
}

func (b *builder) batchNorm(name, x string, channels int, scale initializer) string {
	inputs := []string{x, b.parameter(name+".weight", scale, channels), b.parameter(name+".bias", zeros, channels)}
	for _, statistic := range []string{".running_mean", ".running_var"} {
		running := onnx.Tensor{Name: name + statistic, Shape: graph.Shape{channels}, Statistic: true}
		inputs = append(inputs, b.Tensor(running))
	}
	b.initializers = append(b.initializers, zeros, ones)
	return b.op("BatchNormalization", inputs...)
}

func (b *builder) layerNorm(name, x string, width int) string {
	scale, bias := b.parameter(name+".weight", ones, width), b.parameter(name+".bias", zeros, width)
	return b.op("LayerNormalization", x, scale, bias)
}
