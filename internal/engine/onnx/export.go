package onnx

import (
	"encoding/binary"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// A Scaling describes how an exported file scales rows before the trained graph, and labels after it. Each list may
// be empty.
type Scaling struct {
	// Offsets are subtracted first, in float64, so a file that has them takes float64 input. Shift is subtracted
	// next, and the result is divided by Scale. Each list has one value, or one for each entry of a row's first axis.
	Offsets      []float64
	Shift, Scale []float32
	// A label is the graph's output times LabelScale, plus LabelShift.
	LabelShift, LabelScale []float32
	// Means holds, for each input of a table, the value that stands in for a missing one, before any of the above.
	Means []float64
}

// Encode returns the trained graph as an ONNX file for inference, with these weights and with no scaling added. It
// stores value under key in the file's metadata.
func (m *Model) Encode(weights []float32, key, value string) []byte {
	return marshal(m.forInference(weights, key, value))
}

// Export returns an ONNX file like Encode's, but made for other runtimes. The file does its own scaling, and takes
// any number of rows unless rows interact in the graph. A model with several inputs keeps its batch size, and is never
// scaled. data is the layout of the rows that the model was trained on. The model of a table takes it by columns.
func (m *Model) Export(weights []float32, data *dataset.Layout, scaling Scaling, key, value string) []byte {
	file, row := m.forInference(weights, key, value), graph.Shape(data.Shape)
	if len(m.inputs) > 1 {
		return marshal(file)
	}
	var scratch graph.Graph
	fitted, err := m.bind(&scratch, Call{X: scratch.Input(0, slices.Concat(graph.Shape{1}, row)), Fields: data.Fields})
	if err != nil {
		panic(err) // the model has been trained on such rows
	}
	own := m.trial(scratch.Shape(fitted[0])[1:], m.SmallBatch(), nil)
	e := &export{graph: file.GetGraph(), own: own, constants: constants{}}
	if !own.failed() {
		e.freeBatch()
		e.pinResizings()
		e.dropReplaced()
	}
	e.layOut(scaling, row)
	e.constants.wrap(e.graph)
	if len(data.Columns) > 0 && len(data.Columns) <= maxNamedColumns {
		takeColumns(file, data.Columns, scaling.Means, scratch.Shape(fitted[0])[1:])
	}
	return marshal(file)
}

// SmallBatch returns the batch size that the file is fixed to, or else 2, since a batch of 1 can lose its axis.
func (m *Model) SmallBatch() int {
	if fixed := m.FixedBatch(); fixed > 0 {
		return fixed
	}
	return 2
}

func (m *Model) forInference(weights []float32, key, value string) *onnxpb.Model {
	file, parts := proto.CloneOf(m.file), map[string][]float32{}
	for i, part := range m.Split(weights) {
		parts[m.Tensors[i].Name] = part
	}
	for _, t := range file.GetGraph().GetInitializer() {
		if part, changes := parts[t.GetName()]; changes {
			t.RawData = codec.Bytes(part)
		}
	}
	if isCaptured(file) {
		m.dropPhases(file)
	}
	isTrainingMode := func(a *onnxpb.Attribute) bool { return a.GetName() == "training_mode" }
	for _, n := range file.GetGraph().GetNode() {
		switch n.GetOpType() {
		case "BatchNormalization":
			n.Output = n.GetOutput()[:min(len(n.GetOutput()), 1)]
			n.Attribute = slices.DeleteFunc(n.GetAttribute(), isTrainingMode)
		case "Dropout":
			n.Input = n.GetInput()[:min(len(n.GetInput()), 2)]
		}
	}
	others := slices.DeleteFunc(file.GetMetadataProps(), func(e *onnxpb.Entry) bool { return e.GetKey() == key })
	file.MetadataProps = slices.Concat(others, []*onnxpb.Entry{{Key: &key, Value: &value}})
	return file
}

func marshal(message proto.Message) []byte {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		panic(err) // no field is required, and none is checked for UTF-8, so marshalling cannot fail
	}
	return data
}

// An export is a copy of a model's graph that Export is rewriting for a file.
type export struct {
	graph     *onnxpb.Graph
	own       *lowering // a trial lowering of the original model, whose nodes are in the same order
	constants constants
	replaced  []string // the inputs that rewritten nodes no longer read
}

func newTensor[T float32 | float64 | int64](dataType int32, shape graph.Shape, values ...T) *onnxpb.Tensor {
	data, _ := binary.Append(nil, binary.LittleEndian, values) // values of a fixed size cannot fail
	return &onnxpb.Tensor{DataType: &dataType, Dims: int64s(shape), RawData: data}
}

// ints adds an initializer that holds int64 values, and returns its name. The name starts with a slash, which marks
// a tensor as made by an exporter and not by the user's module.
func (e *export) ints(name string, values []int) string {
	t := newTensor(int64Type, graph.Shape{len(values)}, int64s(values)...)
	t.Name = new("/" + name)
	e.graph.Initializer = append(e.graph.Initializer, t)
	return t.GetName()
}

// freeBatch makes a graph of a fixed batch size accept any batch size, unless its rows interact. It rewrites the
// Reshape nodes if that is enough, and otherwise makes the wrapper run the graph on one part of the batch at a time.
func (e *export) freeBatch() {
	fixed := e.own.model.FixedBatch()
	if fixed == 0 || !e.own.rowsApart() {
		return
	}
	e.graph.ValueInfo = nil // the recorded shapes hold the old batch size
	tried, stretches := e.own.stretchTo(2*fixed + 1)
	stretches = stretches && tried.rowsApart()
	if stretches && fixed > 1 {
		_, stretches = e.own.stretchTo(1)
	}
	if !stretches {
		e.constants.setParts(fixed, e.own.Shape(e.own.result().Y))
		return
	}
	for i, source := range e.own.model.file.GetGraph().GetNode() {
		if shape, stretched := tried.stretch.reshapes[source]; stretched {
			n := e.graph.GetNode()[i]
			e.replaced = append(e.replaced, n.GetInput()[1])
			n.Input[1] = e.ints(n.GetOutput()[0]+"/any_batch", slices.Concat([]int{-1}, shape[1:]))
		}
	}
	nameFirstAxis(inputOf(e.graph), "batch")
	for _, output := range e.graph.GetOutput() {
		dims := dimensions(output)
		for _, axis := range tried.stretch.stretched(tried, output.GetName()) {
			if axis < len(dims) {
				dims[axis].Value = nil
			}
		}
	}
}

// pinResizings replaces each Resize node for which another runtime may pick different pixels by Gather nodes that
// pick the pixels that training picked. The model's input is then fixed to the image size that those pixels are for.
func (e *export) pinResizings() {
	var nodes []*onnxpb.Node
	for i, source := range e.own.model.file.GetGraph().GetNode() {
		n, resizings := e.graph.GetNode()[i], e.own.resizings[source]
		if !slices.ContainsFunc(resizings, func(r resizing) bool { return !r.regular() }) {
			nodes = append(nodes, n)
			continue
		}
		x := n.GetInput()[0]
		for _, r := range resizings {
			y := fmt.Sprintf("%s/axis_%d", n.GetOutput()[0], r.axis)
			nodes = append(nodes, newNode("Gather", y, Attributes{"axis", r.axis}, x, e.ints(y+"/pixels", r.picks)))
			x = y
		}
		nodes[len(nodes)-1].Output[0] = n.GetOutput()[0]
		e.replaced = append(e.replaced, n.GetInput()[1:]...)
		for axis, d := range dimensions(inputOf(e.graph)) {
			if axis > 0 {
				d.Value = &onnxpb.Dimension_DimValue{DimValue: int64(e.own.Shape(e.own.X)[axis])}
			}
		}
	}
	e.graph.Node = nodes
}

// dropReplaced removes the initializers that no node reads any more, because runtimes warn about unused ones.
func (e *export) dropReplaced() {
	unread := map[string]bool{}
	for _, name := range e.replaced {
		unread[name] = true
	}
	for _, n := range slices.Concat(e.graph.GetNode(), e.own.model.subgraphs.nodes) {
		for _, name := range n.GetInput() {
			delete(unread, name)
		}
	}
	for _, v := range slices.Concat(e.graph.GetInput(), e.graph.GetOutput()) {
		delete(unread, v.GetName())
	}
	isUnread := func(t *onnxpb.Tensor) bool { return unread[t.GetName()] }
	e.graph.Initializer = slices.DeleteFunc(e.graph.GetInitializer(), isUnread)
}

// layOut stores the scaling in the wrapper's constants, shaped to broadcast over rows as the graph takes them.
func (e *export) layOut(s Scaling, row graph.Shape) {
	taken := e.own.Shape(e.own.X)[1:]
	if len(s.Offsets) > 0 {
		shape, values := spread(s.Offsets, row, taken)
		e.constants[offsetsName] = newTensor(doubleType, shape, values...)
	}
	if len(s.Scale) > 0 {
		for name, given := range map[string][]float32{shiftName: s.Shift, scaleName: s.Scale} {
			shape, values := spread(given, row, taken)
			e.constants[name] = newTensor(floatType, shape, values...)
		}
	}
	if labels := len(s.LabelScale); labels > 0 {
		e.constants[labelShiftName] = newTensor(floatType, graph.Shape{labels}, s.LabelShift...)
		e.constants[labelScaleName] = newTensor(floatType, graph.Shape{labels}, s.LabelScale...)
	}
}

// spread takes one value for each entry of a row's first axis, and shapes the values to broadcast over the row as the
// graph takes it. row is the row's shape in the dataset, and taken is its shape after fitInput.
func spread[T any](values []T, row, taken graph.Shape) (graph.Shape, []T) {
	switch {
	case len(values) == 1:
		return nil, values
	case slices.Equal(row, taken):
		return slices.Concat(row[:1], slices.Repeat(graph.Shape{1}, len(row)-1)), values
	case len(row) == 3 && slices.Equal(taken, graph.Shape{row[1], row[2], row[0]}):
		return row[:1], values
	}
	var repeated []T
	for _, v := range values {
		repeated = append(repeated, slices.Repeat([]T{v}, row[1:].Size())...)
	}
	return taken, repeated
}
