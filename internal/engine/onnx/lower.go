package onnx

import (
	"fmt"
	"maps"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// A Call holds the arguments with which a model is added to a graph.
type Call struct {
	// X is a batch of rows, as the dataset shapes them.
	X graph.Value
	// Tensors has a graph value for each of Model.Tensors.
	Tensors []graph.Value
	// Training turns on dropout, which draws random numbers from Seed and the RNG counter. It also makes batch
	// normalisation use the batch's statistics, except in a layer whose running mean is marked in Frozen.
	Training bool
	Seed     uint64
	Counter  graph.Value
	Frozen   []bool // indexed by tensor
}

// A Result holds the graph values that a model produces for a batch, and what was noticed while lowering it.
type Result struct {
	// Y is the model's first output.
	Y graph.Value
	// Activation is "Softmax" or "Sigmoid" if that operator produces Y, and Logits is then the operator's input, from
	// which a loss should start. Otherwise Activation is empty and Logits equals Y.
	Activation string
	Logits     graph.Value
	Statistics []Statistic

	// Lookups lists the table lookups that the model's Gather nodes make.
	Lookups []Lookup
	// Objection, unless nil, says why a new job must not train this graph. A job that is already stored still opens.
	Objection error
	// Corrected lists the model's operators that revision 1 computed wrongly for some values.
	Corrected []string
}

// Revision is the current revision of the ONNX operators, which rises whenever an operator is corrected. A job
// records the revision that it was submitted under, so that a replay can tell a corrected operator from a cheat.
const Revision = 2

// A Lookup picks entries of a table by their indices.
type Lookup struct {
	Table   string
	Entries int
	Indices graph.Value
}

// A Statistic is a BatchNorm layer's mean or variance over one batch. The running statistic, which is
// Model.Tensors[Tensor], should move toward Value by the fraction Rate.
type Statistic struct {
	Tensor   int
	Value    graph.Value
	Rate     float64
	Variance bool
}

// A value is a named tensor or sequence of an ONNX graph, after it has been lowered.
type value struct {
	graph.Value // None for an empty tensor, or a sequence
	kind        kind
	sequence    []value
	activation  string
	logits      graph.Value
	rounded     bool // whether constant folding gives other values for the tensor than it did in revision 1
}

// A lowering is one pass over a model's ONNX nodes, which adds the equivalent operators to a graph.Graph.
type lowering struct {
	*graph.Graph
	Call
	model      *Model
	values     map[string]value
	tensors    map[string]int
	statistics []Statistic
	stretch    *stretch // nil unless the file is for another batch size
	effort     int      // the work of unrolling loops and building sequences so far
	listed     int      // the number of values that node.series has generated so far
	err        error

	lookups   []Lookup
	objection error
	corrected map[string]bool
	resizings map[*onnxpb.Node][]resizing // what each nearest-neighbour Resize node does to each axis
}

// Apply adds the model to a graph.
func (m *Model) Apply(g *graph.Graph, c Call) (_ Result, err error) {
	c.X, err = m.fitInput(g, c.X)
	if err != nil {
		return Result{}, err
	}
	if fixed := m.FixedBatch(); fixed > 0 && fixed != g.Shape(c.X)[0] {
		return m.applyToAnotherBatch(g, c, fixed)
	}
	l := m.lower(g, c, nil)
	return l.result(), l.err
}

func (m *Model) lower(g *graph.Graph, c Call, s *stretch) *lowering {
	l := &lowering{Graph: g, Call: c, model: m, values: map[string]value{}, tensors: map[string]int{}, stretch: s}
	l.corrected, l.resizings = map[string]bool{}, map[*onnxpb.Node][]resizing{}
	for i, t := range m.Tensors {
		l.values[t.Name], l.tensors[t.Name] = value{Value: c.Tensors[i]}, i
	}
	input := value{Value: c.X, kind: kindOf(elementType(m.input))}
	if input.kind == float16 || input.kind == bfloat16 {
		input.Value, l.corrected["Cast"] = l.narrowed(c.X, input.kind), true
	}
	l.values[m.input.GetName()] = input
	for _, t := range m.file.GetGraph().GetInitializer() {
		if _, changes := l.tensors[t.GetName()]; !changes {
			l.values[t.GetName()] = l.constant(t)
		}
	}
	for _, source := range m.file.GetGraph().GetNode() {
		n := &node{lowering: l, source: source}
		n.run()
		if l.failed() {
			l.err = fmt.Errorf("node %s (%s): %.500w", describe(source), source.GetOpType(), l.cause())
			return l
		}
	}
	if y, made := l.values[m.outputName()]; !made || y.Value == graph.None {
		l.err = fmt.Errorf("no node makes its output, %.100q", m.outputName())
	}
	return l
}

func (m *Model) outputName() string { return m.file.GetGraph().GetOutput()[0].GetName() }

func (l *lowering) failed() bool { return l.cause() != nil }

func (l *lowering) cause() error {
	if l.err != nil {
		return l.err
	}
	return l.Err()
}

func (l *lowering) result() Result {
	y := l.values[l.model.outputName()]
	if y.activation == "" {
		y.logits = y.Value
	}
	return Result{
		Y: y.Value, Activation: y.activation, Logits: y.logits, Statistics: l.statistics,
		Lookups: l.lookups, Objection: l.objection, Corrected: slices.Sorted(maps.Keys(l.corrected)),
	}
}

func elementType(v *onnxpb.ValueInfo) int32 { return v.GetType().GetTensorType().GetElemType() }

// TakesFloats reports whether the model's input is of a floating-point type.
func (m *Model) TakesFloats() bool { return kindOf(elementType(m.input)).floating() }

// declaredShape returns the shape that the file declares for its input, with 0 for a length that may vary. It returns
// nil if the file declares no shape.
func (m *Model) declaredShape() (shape graph.Shape) {
	for _, d := range m.input.GetType().GetTensorType().GetShape().GetDim() {
		shape = append(shape, int(min(max(d.GetDimValue(), 0), MaxBytes)))
	}
	return shape
}

// FixedBatch returns the batch size that the file was exported for, or 0 if it takes any.
func (m *Model) FixedBatch() int { return append(m.declaredShape(), 0)[0] }

// fitInput rearranges a batch to the shape that the model declares. It tries the rows unchanged, with their channels
// last as in Keras, flattened, and with axes of length 1 added or dropped.
func (m *Model) fitInput(g *graph.Graph, x graph.Value) (graph.Value, error) {
	if m.declaredShape() == nil || g.Err() != nil {
		return x, g.Err()
	}
	batch, row, want := g.Shape(x)[:1], g.Shape(x)[1:], m.declaredShape()[1:]
	fits := func(want, s graph.Shape) bool {
		return slices.EqualFunc(want, s, func(w, d int) bool { return w == 0 || w == d })
	}
	squeezed := func(s graph.Shape) graph.Shape {
		return slices.DeleteFunc(slices.Clone(s), func(d int) bool { return d == 1 })
	}
	switch {
	case fits(want, row):
		return x, nil
	case len(row) == 3 && fits(want, graph.Shape{row[1], row[2], row[0]}):
		return g.Transpose(x, []int{0, 2, 3, 1}), nil
	case fits(want, graph.Shape{row.Size()}):
		return g.Reshape(x, graph.Shape{batch[0], row.Size()}), nil
	case slices.Equal(squeezed(want), squeezed(row)):
		return g.Reshape(x, slices.Concat(batch, want)), nil
	}
	return graph.None, fmt.Errorf("the model takes rows of shape %.200s, and the data's have the shape %v",
		shapeText(want), row)
}

func shapeText(s graph.Shape) string {
	lengths := make([]any, len(s))
	for i, d := range s {
		lengths[i] = d
		if d == 0 {
			lengths[i] = "any"
		}
	}
	return fmt.Sprint(lengths)
}

// Operators returns the names of the supported ONNX operators, sorted.
func Operators() []string { return slices.Sorted(maps.Keys(operators)) }
