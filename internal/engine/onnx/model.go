// Package onnx reads and writes ONNX models, and lowers them to a graph that can be
// differentiated. Every model takes this way: the built-in ones are ONNX graphs too.
//
// A file is data from anyone. Nothing in it may cause a panic, or an allocation far beyond
// its own size, and only ReadFile, which no server calls, opens a path.
package onnx

import (
	"fmt"
	"strings"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

const leastOpset, mostOpset = 13, 21

// A Tensor is one that training may change.
type Tensor struct {
	Name  string
	Shape graph.Shape
	// Statistic marks a running mean or variance, which no optimizer may touch.
	Statistic bool
	// Unclear marks a tensor of which the file does not say whether it is a parameter or a buffer.
	Unclear bool
}

// A Buffer is a tensor of the user's module that never changes, but that loading the
// weights back expects.
type Buffer struct {
	Name    string
	Shape   graph.Shape
	Element codec.Element
	Data    []byte
}

// A Model is a checked ONNX model. It never changes, and may be shared.
type Model struct {
	// Tensors are in the order of the weights: one flat vector, with each row-major.
	Tensors []Tensor
	Buffers []Buffer
	// Warnings say where training or loading back may not do what the user expects.
	Warnings []string
	// Folded reports that PyTorch's exporter has folded BatchNorm into the weights of other layers.
	Folded bool
	// Wrapper is the scaling that a file of Export's did, which is no part of this graph. Its values for the
	// entries of a row's first axis may each be repeated.
	Wrapper Scaling

	file         *onnxpb.Model
	opset        int
	revision     int
	input        *onnxpb.ValueInfo
	initializers map[string]*onnxpb.Tensor
	constants    map[*onnxpb.Tensor][]float64 // all but Tensors
}

// Parse reads a model that is one blob.
func Parse(data []byte) (*Model, error) { return ParseAs(data, Revision) }

// ParseAs reads a model for a job of some revision, which decides the tensors that its weights are made of.
func ParseAs(data []byte, revision int) (*Model, error) {
	file, err := decode(data)
	if err != nil {
		return nil, err
	}
	m := &Model{file: file, revision: revision, Wrapper: unwrap(file.GetGraph()).scaling()}
	if err := m.checkOperators(); err != nil {
		return nil, err
	}
	for _, t := range tensors(file) {
		if err := normalize(t); err != nil {
			return nil, fmt.Errorf("the tensor %.100q: %w", t.GetName(), err)
		}
	}
	return m, m.takeStock()
}

// describe names a node, by its output if it has no name.
func describe(n *onnxpb.Node) string {
	if n.GetName() == "" && len(n.GetOutput()) > 0 {
		return fmt.Sprintf("%.100q", n.GetOutput()[0])
	}
	return fmt.Sprintf("%.100q", n.GetName())
}

// checkOperators lists all that is unsupported at once, so that one change to the model can do.
func (m *Model) checkOperators() error {
	standard := func(domain string) bool { return domain == "" || domain == "ai.onnx" }
	for _, set := range m.file.GetOpsetImport() {
		if standard(set.GetDomain()) {
			m.opset = int(set.GetVersion())
		}
	}
	if m.opset < leastOpset || m.opset > mostOpset {
		return fmt.Errorf("it has opset %d, and Assay reads %d to %d; export it with opset_version=20", m.opset, leastOpset, mostOpset)
	}
	var (
		names []string
		nodes = map[string][]string{}
	)
	for _, n := range m.file.GetGraph().GetNode() {
		name := n.GetOpType()
		if !standard(n.GetDomain()) {
			name = n.GetDomain() + "." + name
		}
		if _, known := operators[name]; !known {
			if nodes[name] == nil {
				names = append(names, name)
			}
			nodes[name] = append(nodes[name], describe(n))
		}
	}
	for i, name := range names {
		names[i] = fmt.Sprintf("%.100s (node %s)", name, some(nodes[name], 5))
	}
	if len(names) > 0 {
		return fmt.Errorf("it has unsupported operators: %s", some(names, 50))
	}
	return nil
}

// some lists the first few names.
func some(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// Size returns the length of the weights.
func (m *Model) Size() (size int) {
	for _, t := range m.Tensors {
		size += t.Shape.Size()
	}
	return size
}

// Split cuts the weights into their Tensors, without copying.
func (m *Model) Split(weights []float32) (parts [][]float32) {
	for _, t := range m.Tensors {
		parts, weights = append(parts, weights[:t.Shape.Size()]), weights[t.Shape.Size():]
	}
	return parts
}

// Weights returns those in the file. A Builder's model has zeros.
func (m *Model) Weights() []float32 {
	weights := make([]float32, m.Size())
	for i, part := range m.Split(weights) {
		copy(codec.Bytes(part), m.initializers[m.Tensors[i].Name].GetRawData())
	}
	return weights
}

// Metadata returns what the file holds under a key.
func (m *Model) Metadata(key string) string { return lookup(m.file.GetMetadataProps(), key) }

func lookup(entries []*onnxpb.Entry, key string) string {
	for _, e := range entries {
		if e.GetKey() == key {
			return e.GetValue()
		}
	}
	return ""
}

// Ends returns the first and the last of the Tensors, in the order of the nodes, that have two axes or more. These
// are the weights of the layers that meet the rows and the labels. Both are -1 if there is none.
func (m *Model) Ends() (first, last int) {
	matrices := map[string]int{}
	for i, t := range m.Tensors {
		if len(t.Shape) > 1 {
			matrices[t.Name] = i
		}
	}
	first, last = -1, -1
	for _, n := range m.file.GetGraph().GetNode() {
		for _, name := range n.GetInput() {
			i, isMatrix := matrices[name]
			if isMatrix && first < 0 {
				first = i
			}
			if isMatrix {
				last = i
			}
		}
	}
	return first, last
}
