package onnx

import (
	"fmt"
	"maps"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// A Call is what a model is applied to.
type Call struct {
	// X is a batch of rows, as the dataset shapes them.
	X graph.Value
	// Tensors are the model's.
	Tensors []graph.Value
	// Training turns on dropout, which draws on Seed and Counter, and has batch normalisation
	// use the batch's statistics, except where Frozen marks its running mean.
	Training bool
	Seed     uint64
	Counter   graph.Value
	Frozen   []bool // by tensor
}

// A Result is what a model gives for a batch.
type Result struct {
	Y graph.Value
	// Activation names the Softmax or Sigmoid that gives Y, if one does. A loss should then
	// start from its operand, Logits. Otherwise that is Y.
	Activation string
	Logits     graph.Value
	Statistics []Statistic

	// Lookups are the model's Gathers.
	Lookups []Lookup
	// Objection says why a new job must not train this graph, or is nil. A stored job still opens.
	Objection error
	// Corrected lists the operators here that revision 1 got wrong for some values.
	Corrected []string
}

// Revision counts the corrections of operators. A job records the one that it was submitted under, so that a
// replay can tell a corrected operator from a cheat.
const Revision = 2

// A Lookup picks entries of a table by their indices.
type Lookup struct {
	Table   string
	Entries int
	Indices graph.Value
}

// A Statistic is a batch's value for a running one, which should move toward it by Rate.
type Statistic struct {
	Tensor   int
	Value    graph.Value
	Rate     float64
	Variance bool
}

// A value is a named result within a model.
type value struct {
	graph.Value // None for an empty tensor, or a sequence
	kind        kind
	sequence    []value
	activation  string
	logits      graph.Value
	rounded     bool // Fold gives other values for it than revision 1 did
}

// A lowering is one pass over a model's nodes.
type lowering struct {
	*graph.Graph
	Call
	model      *Model
	values     map[string]value
	tensors    map[string]int
	statistics []Statistic
	stretch    *stretch // nil unless the file is for another batch size
	listed     int      // the values of all series
	err        error

	lookups   []Lookup
	objection error
	corrected map[string]bool
	resizings map[*onnxpb.Node][]resizing // of the nodes that pick the nearest pixel
}

// Apply adds the model to a graph.
func (m *Model) Apply(g *graph.Graph, c Call) (_ Result, err error) {
	if c.X, err = m.fitInput(g, c.X); err != nil {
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
		if n.run(); l.failed() {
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

// TakesFractions reports whether the model's input is of a floating-point type.
func (m *Model) TakesFractions() bool { return kindOf(elementType(m.input)).floating() }

// declaredShape returns the input's, with 0 for a length that may vary, or nil if it has none.
func (m *Model) declaredShape() (shape graph.Shape) {
	for _, d := range m.input.GetType().GetTensorType().GetShape().GetDim() {
		shape = append(shape, int(min(max(d.GetDimValue(), 0), MaxBytes)))
	}
	return shape
}

// FixedBatch returns the batch size that the file was exported for, or 0 if it takes any.
func (m *Model) FixedBatch() int { return append(m.declaredShape(), 0)[0] }

// fitInput lays out a batch as the model takes it: as it is, with the channels last as in
// Keras, flattened, or with axes of length 1 added or dropped.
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
	return graph.None, fmt.Errorf("the model takes rows of shape %.200s, and the data's have the shape %v", shapeText(want), row)
}

func shapeText(s graph.Shape) string {
	lengths := make([]any, len(s))
	for i, d := range s {
		if lengths[i] = d; d == 0 {
			lengths[i] = "any"
		}
	}
	return fmt.Sprint(lengths)
}

// Operators lists the ones that can be trained.
func Operators() []string { return slices.Sorted(maps.Keys(operators)) }
