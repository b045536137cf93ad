package onnx

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// An exported file has a wrapper of nodes around the trained graph, for other runtimes. The wrapper scales rows and
// labels, and may scan over the parts of a batch. Parse takes it off again, since Assay does those things itself.

// Every node of the wrapper has a name that starts with wrapperPrefix. The other names here are those of the
// constants from which the whole wrapper can be rebuilt.
const (
	wrapperPrefix = "assay/"

	offsetsName    = wrapperPrefix + "offsets"
	shiftName      = wrapperPrefix + "shift"
	scaleName      = wrapperPrefix + "scale"
	labelShiftName = wrapperPrefix + "label_shift"
	labelScaleName = wrapperPrefix + "label_scale"
	partRowsName   = wrapperPrefix + "part_rows"       // the batch size that the trained graph is fixed to
	perRowName     = wrapperPrefix + "entries_per_row" // the length of the output's first axis for one row
	joinedName     = wrapperPrefix + "joined_shape"    // the shape of the parts' outputs once they are concatenated
)

// These are the names of the values that pass between the wrapper and the trained graph.
const (
	scaledInput    = wrapperPrefix + "scaled_input"
	unscaledOutput = wrapperPrefix + "unscaled_output"
	partInput      = wrapperPrefix + "part"
	partOutput     = wrapperPrefix + "part_output"
)

// constants maps names to the constant tensors that determine all the nodes of a wrapper.
type constants map[string]*onnxpb.Tensor

// setParts makes the wrapper run the graph on parts of a batch. rows is the size of a part, and output is the shape
// of the graph's output for one part.
func (c constants) setParts(rows int, output graph.Shape) {
	if len(output) == 0 {
		output = graph.Shape{1}
	}
	c[partRowsName] = newTensor(int64Type, nil, int64(rows))
	c[perRowName] = newTensor(int64Type, graph.Shape{1}, int64(output[0]/rows))
	c[joinedName] = newTensor(int64Type, graph.Shape{len(output)}, append([]int64{-1}, int64s(output[1:])...)...)
}

// inputOf returns the graph's first input that is not an initializer, or nil if there is none.
func inputOf(g *onnxpb.Graph) *onnxpb.ValueInfo {
	initialized := map[string]bool{}
	for _, t := range g.GetInitializer() {
		initialized[t.GetName()] = true
	}
	for _, input := range g.GetInput() {
		if !initialized[input.GetName()] {
			return input
		}
	}
	return nil
}

func dimensions(v *onnxpb.ValueInfo) []*onnxpb.Dimension {
	return v.GetType().GetTensorType().GetShape().GetDim()
}

func nameFirstAxis(v *onnxpb.ValueInfo, name string) {
	if dims := dimensions(v); len(dims) > 0 {
		dims[0].Value = &onnxpb.Dimension_DimParam{DimParam: name}
	}
}

func setElementType(v *onnxpb.ValueInfo, dataType int32) {
	if t := v.GetType().GetTensorType(); t != nil {
		t.ElemType = &dataType
	}
}

func rename(nodes []*onnxpb.Node, from, to string) {
	for _, n := range nodes {
		for _, names := range [][]string{n.GetInput(), n.GetOutput()} {
			for i := range names {
				if names[i] == from {
					names[i] = to
				}
			}
		}
	}
}

// A chain collects consecutive nodes of a wrapper while they are being built.
type chain struct {
	constants
	nodes []*onnxpb.Node
}

// add appends a node, and returns the name of its output.
func (c *chain) add(name, op string, attributes Attributes, inputs ...string) string {
	c.nodes = append(c.nodes, newNode(op, wrapperPrefix+strings.TrimPrefix(name, wrapperPrefix), attributes, inputs...))
	return c.nodes[len(c.nodes)-1].GetOutput()[0]
}

func (c *chain) constant(name string) string {
	return c.add(name, "Constant", Attributes{"value", c.constants[name]})
}

func (c *chain) ints(name string, shape graph.Shape, values ...int64) string {
	return c.add(name, "Constant", Attributes{"value", newTensor(int64Type, shape, values...)})
}

func (c *chain) cast(name, x string, from, to int32) string {
	if from == to {
		return x
	}
	return c.add(name, "Cast", Attributes{"to", int(to)}, x)
}

// endIn renames the output of the chain's last node, and returns the chain's nodes.
func (c *chain) endIn(name string) []*onnxpb.Node {
	c.nodes[len(c.nodes)-1].Output[0] = name
	return c.nodes
}

// wrap puts the wrapper around a graph. The graph's input and outputs keep their names.
func (c constants) wrap(g *onnxpb.Graph) {
	if c[partRowsName] != nil {
		c.scanParts(g)
	}
	if c[offsetsName] != nil || c[scaleName] != nil {
		c.scaleInput(g)
	}
	if c[labelScaleName] != nil {
		c.scaleOutput(g)
	}
}

func (c constants) scaleInput(g *onnxpb.Graph) {
	w, input := chain{constants: c}, inputOf(g)
	x, taken := input.GetName(), elementType(input)
	if c[offsetsName] != nil {
		setElementType(input, doubleType)
		x = w.add("centred", "Sub", nil, x, w.constant(offsetsName))
	}
	x = w.cast("float_input", x, elementType(input), floatType)
	if c[scaleName] != nil {
		x = w.add("shifted", "Sub", nil, x, w.constant(shiftName))
		x = w.add("divided", "Div", nil, x, w.constant(scaleName))
	}
	w.cast("typed_input", x, floatType, taken)
	rename(g.GetNode(), input.GetName(), scaledInput)
	g.Node = slices.Concat(w.endIn(scaledInput), g.GetNode())
}

func (c constants) scaleOutput(g *onnxpb.Graph) {
	w, output := chain{constants: c}, g.GetOutput()[0]
	y := w.cast("float_output", unscaledOutput, elementType(output), floatType)
	byLabel := w.ints("by_label", graph.Shape{2}, -1, int64(dimsOf(c[labelScaleName]).Size()))
	labels := w.add("standard_labels", "Reshape", nil, y, byLabel)
	labels = w.add("scaled_labels", "Mul", nil, labels, w.constant(labelScaleName))
	labels = w.add("labels", "Add", nil, labels, w.constant(labelShiftName))
	labels = w.add("shaped_labels", "Reshape", nil, labels, w.add("output_shape", "Shape", nil, y))
	w.cast("typed_output", labels, floatType, elementType(output))
	rename(g.GetNode(), output.GetName(), unscaledOutput)
	g.Node = append(g.GetNode(), w.endIn(output.GetName())...)
}

// scanParts makes the graph the body of a Scan node, which runs it on one part of the batch at a time. The last row
// is repeated to fill the last part. Only the graph's first output is kept.
func (c constants) scanParts(g *onnxpb.Graph) {
	input, output := inputOf(g), g.GetOutput()[0]
	body := &onnxpb.Graph{
		Name: new("part"), Node: g.GetNode(),
		Input: []*onnxpb.ValueInfo{proto.CloneOf(input)}, Output: []*onnxpb.ValueInfo{proto.CloneOf(output)},
	}
	rename(body.GetNode(), input.GetName(), partInput)
	rename(body.GetNode(), output.GetName(), partOutput)
	body.Input[0].Name, body.Output[0].Name = new(partInput), new(partOutput)

	w := chain{constants: c}
	zero, one, partRows := w.ints("zero", nil, 0), w.ints("one", nil, 1), w.constant(partRowsName)
	rows := w.add("rows", "Gather", nil, w.add("input_shape", "Shape", nil, input.GetName()), zero)
	lastRow := w.add("last_row", "Sub", nil, rows, one)
	parts := w.add("part_count", "Add", nil, w.add("full_parts", "Div", nil, lastRow, partRows), one)
	picks := w.add("places", "Range", nil, zero, w.add("padded_rows", "Mul", nil, parts, partRows), one)
	picks = w.add("picks", "Min", nil, picks, lastRow)
	first := w.ints("first", graph.Shape{1}, 0)
	byPart := w.add("by_part", "Concat", Attributes{"axis", 0},
		w.ints("any", graph.Shape{1}, -1), w.add("part_shape", "Unsqueeze", nil, partRows, first))
	x := w.add("parts", "Gather", nil, input.GetName(), w.add("picks_by_part", "Reshape", nil, picks, byPart))
	y := w.add("scanned", "Scan", Attributes{"num_scan_inputs", 1, "body", body}, x)
	y = w.add("joined", "Reshape", nil, y, w.constant(joinedName))
	w.add("trimmed", "Slice", nil, y, first, w.add("entries", "Mul", nil, rows, w.constant(perRowName)))

	g.Node, g.Output = w.endIn(output.GetName()), g.GetOutput()[:1]
	nameFirstAxis(input, "batch")
	if t := output.GetType().GetTensorType(); t != nil {
		dims := dimensions(output)
		t.Shape = &onnxpb.Shape{Dim: append([]*onnxpb.Dimension{{}}, dims[min(len(dims), 1):]...)}
	}
}

func inWrapper(n *onnxpb.Node) bool { return strings.HasPrefix(n.GetName(), wrapperPrefix) }

// unwrap removes the wrapper from a graph, and returns the wrapper's constants. It does so only if wrapping the
// remaining graph again gives the same nodes. A wrapper that another tool has changed stays part of the graph.
func unwrap(g *onnxpb.Graph) constants {
	if !slices.ContainsFunc(g.GetNode(), inWrapper) || inputOf(g) == nil {
		return nil
	}
	// The copies leave out the initializers, which are large and which a wrapper never changes.
	bare := &onnxpb.Graph{Node: g.GetNode(), Input: []*onnxpb.ValueInfo{inputOf(g)}, Output: g.GetOutput()}
	core := proto.CloneOf(bare)
	c := peel(core)
	if c == nil {
		return nil
	}
	again := proto.CloneOf(core)
	c.wrap(again)
	if !slices.EqualFunc(again.GetNode(), g.GetNode(), func(a, b *onnxpb.Node) bool { return proto.Equal(a, b) }) {
		return nil
	}
	inputOf(g).Type, g.Node, g.Output = core.GetInput()[0].GetType(), core.GetNode(), core.GetOutput()
	return c
}

// peel removes the wrapper's nodes from a graph that has one input, and returns the wrapper's constants. It returns
// nil if the nodes do not form a valid wrapper.
func peel(g *onnxpb.Graph) constants {
	c, input, output := constants{}, g.GetInput()[0], g.GetOutput()[0]
	var (
		body  []byte
		taken int32 = floatType
	)
	for _, n := range g.GetNode() {
		name := n.GetName()
		for _, a := range n.GetAttribute() {
			switch {
			case !inWrapper(n):
			case a.GetT() != nil && normalize(a.GetT()) == nil:
				c[name] = a.GetT()
			case name == wrapperPrefix+"typed_input":
				taken = int32(a.GetI())
			case a.GetG() != nil:
				body = a.GetG()
			}
		}
	}
	for _, pair := range [][2]string{
		{shiftName, scaleName}, {labelShiftName, labelScaleName},
		{partRowsName, perRowName}, {partRowsName, joinedName},
	} {
		if (c[pair[0]] == nil) != (c[pair[1]] == nil) {
			return nil
		}
	}
	g.Node = slices.DeleteFunc(g.GetNode(), inWrapper)
	rename(g.GetNode(), scaledInput, input.GetName())
	rename(g.GetNode(), unscaledOutput, output.GetName())
	if body != nil {
		part := new(onnxpb.Graph)
		if decodeInto(body, part) != nil || len(part.GetInput()) != 1 || len(part.GetOutput()) != 1 ||
			len(part.GetNode()) > maxNodes {
			return nil
		}
		rename(part.GetNode(), partInput, input.GetName())
		rename(part.GetNode(), partOutput, output.GetName())
		g.Node, input.Type, output.Type = part.GetNode(), part.GetInput()[0].GetType(), part.GetOutput()[0].GetType()
	} else if c[offsetsName] != nil {
		setElementType(input, taken)
	}
	return c
}

// scaling returns the Scaling that the wrapper applied, with the values laid out as in the wrapper's constants.
func (c constants) scaling() Scaling {
	narrow := func(name string) (values []float32) {
		if c[name] != nil {
			for _, v := range numbers(c[name]) {
				values = append(values, float32(v))
			}
		}
		return values
	}
	s := Scaling{Shift: narrow(shiftName), Scale: narrow(scaleName)}
	s.LabelShift, s.LabelScale = narrow(labelShiftName), narrow(labelScaleName)
	if c[offsetsName] != nil {
		s.Offsets = numbers(c[offsetsName])
	}
	return s
}

// WrapperChanged reports whether the graph has nodes of a wrapper that Parse could not take off.
func (m *Model) WrapperChanged() bool {
	return slices.ContainsFunc(m.file.GetGraph().GetNode(), inWrapper)
}
