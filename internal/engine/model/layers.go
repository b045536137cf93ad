package model

import (
	"math"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/random"
)

// An Architecture is a kind of built-in network.
type Architecture interface {
	// build gives so many outputs for each of a row's labels.
	build(b *builder, outputs int) error
}

// Build returns a built-in model with so many outputs for each of a row's labels.
func Build(a Architecture, c Card, outputs int) (*Model, error) {
	b := &builder{Card: c}
	if err := a.build(b, outputs); err != nil {
		return nil, err
	}
	out := graph.Shape{c.Data.Targets * outputs}
	if c.Data.Targets > 1 && outputs > 1 {
		out = graph.Shape{c.Data.Targets, outputs}
	}
	return &Model{Model: b.Model(c.Data.Shape, out, b.tokens), Card: c, starts: b.starts}, nil
}

// A start fills a tensor that is all zeros.
type start func(s random.Stream, values []float32)

func zeros(random.Stream, []float32) {}

func ones(_ random.Stream, values []float32) {
	for i := range values {
		values[i] = 1
	}
}

// byFanIn is how PyTorch's layers start: uniform within ±1/√inputs.
func byFanIn(inputs int) start {
	return func(s random.Stream, values []float32) { s.Uniform(values, float32(1/math.Sqrt(float64(inputs)))) }
}

func normal(deviation float64) start {
	return func(s random.Stream, values []float32) { s.AddNormal(values, float32(deviation)) }
}

// A builder has the layers of torch.nn, with their names for tensors.
type builder struct {
	onnx.Builder
	Card
	starts []start
	tokens bool // the input is whole numbers
}

type attributes = onnx.Attributes

func (b *builder) parameter(name string, from start, shape ...int) string {
	b.starts = append(b.starts, from)
	return b.Tensor(onnx.Tensor{Name: name, Shape: shape})
}

func (b *builder) op(op string, inputs ...string) string { return b.Node(op, nil, inputs...) }

func (b *builder) linear(name, x string, inputs, outputs int, weight, bias start) string {
	return b.Node("Gemm", attributes{"transB", 1}, x, b.parameter(name+".weight", weight, outputs, inputs), b.parameter(name+".bias", bias, outputs))
}

// head is the last layer.
func (b *builder) head(name, x string, inputs, outputs int) {
	y := b.linear(name, x, inputs, b.Data.Targets*outputs, byFanIn(inputs), byFanIn(inputs))
	if b.Data.Targets > 1 && outputs > 1 {
		b.op("Reshape", y, b.Wholes(-1, b.Data.Targets, outputs))
	}
}

// window is a square one whose padding keeps an image's size at a stride of 1.
func window(size, stride int) attributes {
	pad := (size - 1) / 2
	return attributes{"kernel_shape", []int{size, size}, "strides", []int{stride, stride}, "pads", []int{pad, pad, pad, pad}}
}

func (b *builder) batchNorm(name, x string, channels int, scale start) string {
	inputs := []string{x, b.parameter(name+".weight", scale, channels), b.parameter(name+".bias", zeros, channels)}
	for _, statistic := range []string{".running_mean", ".running_var"} {
		inputs = append(inputs, b.Tensor(onnx.Tensor{Name: name + statistic, Shape: graph.Shape{channels}, Statistic: true}))
	}
	b.starts = append(b.starts, zeros, ones)
	return b.op("BatchNormalization", inputs...)
}

func (b *builder) layerNorm(name, x string, width int) string {
	return b.op("LayerNormalization", x, b.parameter(name+".weight", ones, width), b.parameter(name+".bias", zeros, width))
}
