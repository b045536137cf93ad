package onnx

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// A Call holds the arguments with which a model is added to a graph.
type Call struct {
	// X is a batch of rows, as the dataset shapes them.
	X graph.Value
	// Fields names the parts of a row, if the dataset does.
	Fields []dataset.Field
	// Loss names the output that holds the loss, in a model that computes its own. That output is then the Result.
	// Such a model may take the batch's labels as an input, which it gets by calling Labels, unless that is nil.
	Loss   string
	Labels func() graph.Value
	// StandIn, unless nil, makes a value in place of each tensor of the base, so that the graph needs no base.
	StandIn func(graph.Shape) graph.Value
	// Tensors has a graph value for each of Model.Tensors.
	Tensors []graph.Value
	// Training turns on dropout, which draws random numbers from Seed and the RNG counter. It also makes batch
	// normalisation use the batch's statistics, except in a layer whose running mean is marked in Frozen.
	Training bool
	Seed     uint64
	Counter  graph.Value
	Frozen   []bool // indexed by tensor
	// Steady replaces every random number with a fixed one, so that another program can reproduce the result.
	Steady bool

	others []graph.Value // the batches of the model's inputs after the first
}

// A Result holds the graph values that a model produces for a batch, and what was noticed while lowering it.
type Result struct {
	// Y is the model's first output, or the one that Call.Loss names.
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
func (m *Model) Apply(g *graph.Graph, c Call) (Result, error) {
	if g.Err() != nil {
		return Result{}, g.Err()
	}
	rows := g.Shape(c.X)[0]
	m = m.phase(c, rows)
	batches, err := m.bind(g, c)
	if err != nil {
		return Result{}, err
	}
	c.X, c.others = batches[0], batches[1:]
	if fixed := m.FixedBatch(); fixed > 0 && fixed != rows {
		if len(m.inputs) > 1 || c.Loss != "" || c.Training && isCaptured(m.file) {
			return Result{}, fmt.Errorf("the model's graph is fixed to batches of %d, and cannot take one of %d; "+
				"set batch_size to %[1]d, or export it with a dynamic batch axis", fixed, rows)
		}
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
	for i, batch := range slices.Concat([]graph.Value{c.X}, c.others) {
		input := value{Value: batch, kind: kindOf(elementType(m.inputs[i]))}
		if input.kind == float16 || input.kind == bfloat16 {
			input.Value, l.corrected["Cast"] = l.narrowed(batch, input.kind), true
		}
		l.values[m.inputs[i].GetName()] = input
	}
	for _, t := range m.file.GetGraph().GetInitializer() {
		if _, changes := l.tensors[t.GetName()]; !changes {
			l.values[t.GetName()] = l.constant(t)
		}
	}
	for _, t := range m.frozen {
		if c.StandIn != nil {
			l.values[t.GetName()] = value{Value: c.StandIn(dimsOf(t))}
		} else {
			l.values[t.GetName()] = value{Value: g.FrozenInput(m.baseIndex[t], codec.F32, dimsOf(t))}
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
	if y, made := l.values[l.outputName()]; !made || y.Value == graph.None {
		l.err = fmt.Errorf("no node makes its output, %.100q", l.outputName())
	}
	return l
}

func (l *lowering) outputName() string { return cmp.Or(l.Loss, l.model.Outputs()[0]) }

func (l *lowering) failed() bool { return l.cause() != nil }

func (l *lowering) cause() error {
	if l.err != nil {
		return l.err
	}
	return l.Err()
}

func (l *lowering) result() Result {
	y := l.values[l.outputName()]
	if y.activation == "" {
		y.logits = y.Value
	}
	return Result{
		Y: y.Value, Activation: y.activation, Logits: y.logits, Statistics: l.statistics,
		Lookups: l.lookups, Objection: l.objection, Corrected: slices.Sorted(maps.Keys(l.corrected)),
	}
}

// Operators returns the names of the supported ONNX operators, sorted.
func Operators() []string {
	isOwn := func(name string) bool { return name == stopGradient }
	return slices.DeleteFunc(slices.Sorted(maps.Keys(operators)), isOwn)
}
