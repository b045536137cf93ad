package onnx

import (
	"fmt"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// Input is the name of the input of every model that a Builder writes.
const Input = "input"

// A Builder writes an ONNX model node by node. The model's tensors hold no values, so that even a huge model can be
// measured before it is accepted. The zero Builder is ready to use.
type Builder struct {
	graph   onnxpb.Graph
	tensors []Tensor
}

// Attributes lists a node's attributes as alternating names and values. A value is an int, a []int, a string or a
// float64.
type Attributes []any

// Tensor declares the next tensor of the weights, and returns its name.
func (b *Builder) Tensor(t Tensor) string {
	b.tensors = append(b.tensors, t)
	b.graph.Initializer = append(b.graph.Initializer,
		&onnxpb.Tensor{Name: &t.Name, DataType: new(int32(floatType)), Dims: int64s(t.Shape)})
	return t.Name
}

func int64s(values []int) (wide []int64) {
	for _, v := range values {
		wide = append(wide, int64(v))
	}
	return wide
}

// Node adds a node, and returns the name of its output.
func (b *Builder) Node(op string, attributes Attributes, inputs ...string) string {
	name := fmt.Sprintf("/%s_%d", op, len(b.graph.GetNode()))
	b.graph.Node = append(b.graph.Node, newNode(op, name, attributes, inputs...))
	return name
}

// newNode returns a node whose one output has the node's name.
func newNode(op, name string, attributes Attributes, inputs ...string) *onnxpb.Node {
	n := &onnxpb.Node{Name: &name, OpType: &op, Input: inputs, Output: []string{name}}
	for i := 0; i < len(attributes); i += 2 {
		a := &onnxpb.Attribute{Name: new(attributes[i].(string))}
		switch v := attributes[i+1].(type) {
		case float64:
			a.Type, a.F = new(int32(1)), new(float32(v))
		case int:
			a.Type, a.I = new(int32(2)), new(int64(v))
		case string:
			a.Type, a.S = new(int32(3)), []byte(v)
		case *onnxpb.Tensor:
			a.Type, a.T = new(int32(4)), v
		case *onnxpb.Graph:
			a.Type, a.G = new(int32(5)), marshal(v)
		case []string:
			a.Type = new(int32(8))
			for _, text := range v {
				a.Strings = append(a.Strings, []byte(text))
			}
		case []int:
			a.Type, a.Ints = new(int32(7)), int64s(v)
		}
		n.Attribute = append(n.Attribute, a)
	}
	return n
}

// Number adds a constant float scalar to the model, and returns its name.
func (b *Builder) Number(x float64) string { return b.Node("Constant", Attributes{"value_float", x}) }

// Ints adds a constant vector of int64 values to the model, and returns its name.
func (b *Builder) Ints(values ...int) string {
	return b.Node("Constant", Attributes{"value", newTensor(int64Type, graph.Shape{len(values)}, int64s(values)...)})
}

// batchOf returns the ONNX description of a batch that has any number of rows of the given shape.
func batchOf(name string, dataType int32, row graph.Shape) *onnxpb.ValueInfo {
	dims := []*onnxpb.Dimension{{Value: &onnxpb.Dimension_DimParam{DimParam: "batch"}}}
	for _, length := range int64s(row) {
		dims = append(dims, &onnxpb.Dimension{Value: &onnxpb.Dimension_DimValue{DimValue: length}})
	}
	tensorType := &onnxpb.TensorType{ElemType: &dataType, Shape: &onnxpb.Shape{Dim: dims}}
	return &onnxpb.ValueInfo{Name: &name, Type: &onnxpb.Type{TensorType: tensorType}}
}

// Model finishes the model, whose output is the output of the last node. in and out are the shapes of one row of the
// input and of the output. The input is int64 if tokens is set, and float32 otherwise.
func (b *Builder) Model(in, out graph.Shape, tokens bool) *Model {
	const irVersion, opset = 9, 20
	inputType := int32(floatType)
	if tokens {
		inputType = int64Type
	}
	g := &b.graph
	g.Name, g.Node[len(g.GetNode())-1].Output[0] = new("model"), "output"
	g.Input = []*onnxpb.ValueInfo{batchOf(Input, inputType, in)}
	g.Output = []*onnxpb.ValueInfo{batchOf("output", floatType, out)}
	m := &Model{
		Tensors:   b.tensors,
		opset:     opset,
		inputs:    g.GetInput(),
		constants: map[*onnxpb.Tensor][]float64{},
		file: &onnxpb.Model{
			IrVersion:    new(int64(irVersion)),
			ProducerName: new("assay"),
			Graph:        g,
			OpsetImport:  []*onnxpb.OperatorSet{{Domain: new(""), Version: new(int64(opset))}},
		},
	}
	for _, t := range tensors(m.file) {
		m.constants[t] = numbers(t)
	}
	return m
}
