// Package onnx reads and writes ONNX models, and lowers them to a graph that can be differentiated. Every model goes
// through this package, because the built-in models are ONNX graphs too.
//
// An ONNX file may come from an untrusted source. Nothing in a file may cause a panic, or an allocation far beyond the
// file's own size. This package never opens a path.
package onnx

import (
	"fmt"
	"strings"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

const leastOpset, mostOpset = 13, 21

// A Tensor describes one tensor of a model's weights, which training may change.
type Tensor struct {
	Name  string
	Shape graph.Shape
	// Statistic marks a running mean or variance, which no optimizer may touch.
	Statistic bool
	// Unclear is set if the file does not say whether the tensor is a parameter or a buffer.
	Unclear bool
}

// A Buffer is a constant tensor of the user's PyTorch module. Training never changes it, but load_state_dict expects
// to find it among the exported weights.
type Buffer struct {
	Name    string
	Shape   graph.Shape
	Element codec.Element
	Data    []byte
}

// A Model is a checked ONNX model. It never changes, and may be shared.
type Model struct {
	// Tensors lists the tensors that make up the flat weight vector, in order. Each is row-major.
	Tensors []Tensor
	Buffers []Buffer
	// Warnings say where training or loading back may not do what the user expects.
	Warnings []string
	// Folded reports that PyTorch's exporter has folded BatchNorm into the weights of other layers.
	Folded bool
	// Wrapper is the scaling that Parse removed from a file that Export wrote. It is not part of this model's graph.
	// In its lists, the value for each entry of a row's first axis may be repeated.
	Wrapper Scaling
	// Base holds the frozen tensors of a captured module, which are not among its Tensors. It is nil if there are none,
	// or if the file only declares them. Every plan that the model is part of must be given those tensors.
	Base *graph.Base

	file         *onnxpb.Model
	subgraphs    subgraphs
	opset        int
	revision     int
	inputs       []*onnxpb.ValueInfo
	frozen       []*onnxpb.Tensor       // the tensors of the base
	baseIndex    map[*onnxpb.Tensor]int // the index in the base of each frozen tensor
	phases       []*Model               // the further graphs of a captured module
	initializers map[string]*onnxpb.Tensor
	constants    map[*onnxpb.Tensor][]float64 // the values of every tensor that is not in Tensors
}

// Parse reads and checks an ONNX file, which must have no external data.
func Parse(data []byte) (*Model, error) { return ParseAs(data, Revision) }

// ParseAs is like Parse, for a job that was submitted under the given Revision. The revision decides which of the
// file's tensors are weights.
func ParseAs(data []byte, revision int) (*Model, error) {
	file, err := decode(data)
	if err != nil {
		return nil, err
	}
	takeRows(file)
	m := &Model{file: file, revision: revision, Wrapper: unwrap(file.GetGraph()).scaling()}
	if err := m.subgraphs.decode(outerNodes(file), 0); err != nil {
		return nil, err
	}
	if err := m.checkOperators(); err != nil {
		return nil, err
	}
	inBase := declared(file)
	for _, t := range tensors(file) {
		if inBase[t] {
			_, err = shapeOf(t)
		} else {
			err = normalize(t)
		}
		if err != nil {
			return nil, fmt.Errorf("the tensor %.100q: %w", t.GetName(), err)
		}
	}
	if err := m.indexInitializers(); err != nil {
		return nil, err
	} else if isCaptured(file) {
		return m, m.readCapture(inBase)
	}
	return m, m.classifyInitializers()
}

// describe returns a node's quoted name for an error, or the name of its output if the node has no name.
func describe(n *onnxpb.Node) string {
	if n.GetName() == "" && len(n.GetOutput()) > 0 {
		return fmt.Sprintf("%.100q", n.GetOutput()[0])
	}
	return fmt.Sprintf("%.100q", n.GetName())
}

// checkOperators returns an error if the model's opset or any of its operators is unsupported. The error lists all
// such operators, so that the user can mend the model in one go.
func (m *Model) checkOperators() error {
	standard := func(domain string) bool { return domain == "" || domain == "ai.onnx" }
	for _, set := range m.file.GetOpsetImport() {
		if standard(set.GetDomain()) {
			m.opset = int(set.GetVersion())
		}
	}
	if m.opset < leastOpset || m.opset > mostOpset {
		return fmt.Errorf("the model has opset %d, and Assay reads %d to %d; export it with opset_version=20",
			m.opset, leastOpset, mostOpset)
	}
	var (
		names []string
		nodes = map[string][]string{}
	)
	for _, n := range m.allNodes() {
		name := n.GetOpType()
		if !standard(n.GetDomain()) && !isOwnOperator(n) {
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
		names[i] = fmt.Sprintf("%.100s (node %s)", name, firstFew(nodes[name], 5))
	}
	if len(names) > 0 {
		return fmt.Errorf("the model has unsupported operators: %s", firstFew(names, 50))
	}
	return nil
}

// firstFew joins names with commas for a message. Past the limit most, it only says how many more there are.
func firstFew(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// Size returns the length of the model's flat weight vector.
func (m *Model) Size() (size int) {
	for _, t := range m.Tensors {
		size += t.Shape.Size()
	}
	return size
}

// Split cuts a flat weight vector into one slice for each of the model's Tensors, without copying.
func (m *Model) Split(weights []float32) (parts [][]float32) {
	for _, t := range m.Tensors {
		parts, weights = append(parts, weights[:t.Shape.Size()]), weights[t.Shape.Size():]
	}
	return parts
}

// Weights returns the weights that the file holds, as a flat vector. They are all zero in a model from a Builder.
func (m *Model) Weights() []float32 {
	weights := make([]float32, m.Size())
	for i, part := range m.Split(weights) {
		copy(codec.Bytes(part), m.initializers[m.Tensors[i].Name].GetRawData())
	}
	return weights
}

// Metadata returns the value that the file's metadata holds under a key, or "" if there is none.
func (m *Model) Metadata(key string) string { return lookup(m.file.GetMetadataProps(), key) }

func lookup(entries []*onnxpb.Entry, key string) string {
	for _, e := range entries {
		if e.GetKey() == key {
			return e.GetValue()
		}
	}
	return ""
}

// Ends returns the indices in Tensors of the weights of the model's first and last layers. Those are the first and
// the last tensor of two or more axes that a node reads. Both indices are -1 if there is no such tensor.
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
