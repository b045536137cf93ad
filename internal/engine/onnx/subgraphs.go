package onnx

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// A graph has no control flow, so a Loop is unrolled, and an If is replaced by the branch that it takes.

// These constants limit the subgraphs of a file. docs/models.md states them.
const (
	maxSubgraphBytes = 16 << 20 // the size of all subgraphs, in which a nested one counts again
	maxNesting       = 8
	// maxEffort limits the work of unrolling loops and of building sequences. A node in a subgraph takes effortOfANode
	// each time that it is lowered, and one more for each byte of its names and attributes.
	maxEffort, effortOfANode, effortOfAnEntry = 1 << 25, 64, 16
)

// A subgraph is the body of a Loop, or a branch of an If.
type subgraph struct {
	*onnxpb.Graph
	defined []string // the names of the values that the subgraph makes or takes
	effort  int      // the effort of lowering the subgraph once
}

// subgraphs holds a model's decoded subgraphs, at every depth.
type subgraphs struct {
	byAttribute   map[*onnxpb.Attribute]*subgraph
	nodes         []*onnxpb.Node
	constants     map[*onnxpb.Tensor][]float64
	bytes, fields int
}

// decode decodes and checks the subgraphs of these nodes, which lie at the given depth of nesting.
func (s *subgraphs) decode(nodes []*onnxpb.Node, depth int) error {
	for _, n := range nodes {
		for _, a := range n.GetAttribute() {
			if a.G == nil || n.GetOpType() != "Loop" && n.GetOpType() != "If" {
				continue
			}
			if err := s.add(a, depth+1); err != nil {
				return fmt.Errorf("node %s (%s): %w", describe(n), n.GetOpType(), err)
			}
		}
	}
	return nil
}

func (s *subgraphs) add(a *onnxpb.Attribute, depth int) error {
	body := &subgraph{Graph: new(onnxpb.Graph), effort: effortOfANode}
	left := maxFields - s.fields
	countFields(a.GetG(), body.ProtoReflect().Descriptor(), &left)
	s.bytes, s.fields = s.bytes+len(a.GetG()), maxFields-left
	if depth > maxNesting || s.bytes > maxSubgraphBytes || left < 0 {
		return fmt.Errorf("the model's subgraphs are nested over %d deep, or have over %d MiB or %d fields",
			maxNesting, maxSubgraphBytes>>20, maxFields)
	} else if proto.Unmarshal(a.GetG(), body.Graph) != nil {
		return errors.New("the node's subgraph is malformed")
	}
	if s.byAttribute == nil {
		s.byAttribute, s.constants = map[*onnxpb.Attribute]*subgraph{}, map[*onnxpb.Tensor][]float64{}
	}
	s.byAttribute[a], s.nodes = body, append(s.nodes, body.GetNode()...)
	for _, t := range tensors(&onnxpb.Model{Graph: body.Graph}) {
		if err := normalize(t); err != nil {
			return fmt.Errorf("the tensor %.100q: %w", t.GetName(), err)
		}
		s.constants[t] = numbers(t)
	}
	if err := body.survey(); err != nil {
		return err
	}
	return s.decode(body.GetNode(), depth)
}

// survey lists the names that a subgraph defines, and measures its effort. It refuses what training or an export would
// have to change, because both change only the outer graph.
func (s *subgraph) survey() error {
	for _, t := range s.GetInitializer() {
		if kindOf(t.GetDataType()).floating() && dimsOf(t).Size() > 1 {
			return fmt.Errorf("the tensor %.100q lies in a subgraph, where it cannot be trained", t.GetName())
		}
		s.defined, s.effort = append(s.defined, t.GetName()), s.effort+effortOfANode+proto.Size(t)
	}
	for _, v := range s.GetInput() {
		s.defined = append(s.defined, v.GetName())
	}
	for _, v := range slices.Concat(s.GetInput(), s.GetOutput()) {
		s.effort += effortOfAnEntry + len(v.GetName())
	}
	for _, n := range s.GetNode() {
		if slices.Contains([]string{"BatchNormalization", "Dropout", "Resize"}, n.GetOpType()) {
			return fmt.Errorf("%s (node %s) is not supported in a subgraph", n.GetOpType(), describe(n))
		}
		read := &onnxpb.Node{Input: n.GetInput(), Output: n.GetOutput(), Attribute: n.GetAttribute()}
		s.defined, s.effort = append(s.defined, n.GetOutput()...), s.effort+effortOfANode+proto.Size(read)
	}
	slices.Sort(s.defined)
	for _, v := range s.GetOutput() {
		if _, own := slices.BinarySearch(s.defined, v.GetName()); !own {
			return fmt.Errorf("no node of the subgraph makes its output, %.100q", v.GetName())
		}
	}
	return nil
}

// reads returns the set of the names that the nodes of subgraphs read.
func (s *subgraphs) reads() map[string]bool {
	names := map[string]bool{}
	for _, n := range s.nodes {
		for _, name := range n.GetInput() {
			names[name] = true
		}
	}
	return names
}

// allNodes returns the nodes of the model's graph, and then those of its subgraphs.
func (m *Model) allNodes() []*onnxpb.Node {
	return slices.Concat(outerNodes(m.file), m.subgraphs.nodes)
}

// spend adds to the effort of the lowering, and reports whether the lowering may continue.
func (l *lowering) spend(effort int) bool {
	l.effort += effort
	if l.effort > maxEffort {
		l.fail("the model's loops and sequences are too long to unroll")
	}
	return !l.failed()
}

// call lowers the subgraph in the named attribute, and returns its outputs. It returns nil if that fails, or unless
// there are exactly this many outputs.
func (n *node) call(attribute string, inputs []value, outputs int) (results []value) {
	body := n.model.subgraphs.byAttribute[n.attribute(attribute)]
	if body == nil || len(body.GetInput()) != len(inputs) || len(body.GetOutput()) != outputs {
		n.fail("the node needs a subgraph %s with %d inputs and %d outputs", attribute, len(inputs), outputs)
	} else if n.stretch != nil {
		n.fail("a subgraph cannot be stretched to another batch size")
	}
	if n.failed() || !n.spend(body.effort) {
		return nil
	}
	defer n.hide(body.defined)()
	for _, t := range body.GetInitializer() {
		n.values[t.GetName()] = n.constant(t)
	}
	for i, input := range body.GetInput() {
		n.values[input.GetName()] = inputs[i]
	}
	for _, source := range body.GetNode() {
		(&node{lowering: n.lowering, source: source}).run()
		if n.failed() {
			n.err = fmt.Errorf("node %s (%s): %w", describe(source), source.GetOpType(), n.cause())
			return nil
		}
	}
	for _, output := range body.GetOutput() {
		v, made := n.values[output.GetName()]
		if !made {
			n.fail("the subgraph's output %.100q is not computed", output.GetName())
			return nil
		}
		results = append(results, v)
	}
	return results
}

// hide frees these names for a subgraph's own values. The function that it returns gives them their old meaning back.
func (l *lowering) hide(names []string) (restore func()) {
	hidden := map[string]value{}
	for _, name := range names {
		if v, made := l.values[name]; made {
			hidden[name] = v
		}
		delete(l.values, name)
	}
	return func() {
		for _, name := range names {
			delete(l.values, name)
		}
		maps.Copy(l.values, hidden)
	}
}

// holds returns the value of a condition, and fails the node unless it is known while the graph is built.
func (n *node) holds(condition graph.Value) bool {
	values, known := n.Fold(condition)
	if !known || len(values) != 1 {
		n.fail("the node's condition must follow from constants and shapes alone, and not from the data")
		return false
	}
	return values[0] != 0
}

// give sets all the outputs of the ONNX node that is being lowered, and returns the first.
func (n *node) give(outputs []value) graph.Value {
	if n.failed() {
		return graph.None
	}
	n.out, n.more = outputs[0], outputs[1:]
	return n.out.Value
}

// branch lowers If.
func branch(n *node) graph.Value {
	taken := "else_branch"
	if n.holds(n.x) {
		taken = "then_branch"
	}
	return n.give(n.call(taken, nil, len(n.source.GetOutput())))
}

// loop lowers Loop. The body takes the iteration's number, the condition and the carried values. It gives the next
// condition, the next carried values, and then the scan outputs, which are stacked over the iterations.
func loop(n *node) graph.Value {
	count, carried := bounded(n.fixedNumber(0, maxInteger)), n.inputs[2:]
	if len(n.source.GetOutput()) < len(carried) {
		return n.fail("the node needs an output for each of its %d carried values", len(carried))
	}
	scans, condition := make([][]value, len(n.source.GetOutput())-len(carried)), n.in(1)
	for i := 0; i < count && (condition == graph.None || n.holds(condition)); i++ {
		counters := []value{{Value: n.Constant(float64(i)), kind: integer}, {Value: n.Constant(1), kind: boolean}}
		results := n.call("body", slices.Concat(counters, carried), 1+len(carried)+len(scans))
		if results == nil {
			return graph.None
		}
		if n.in(1) != graph.None { // without a first condition, ONNX ignores the body's
			condition = results[0].Value
		}
		carried = results[1 : 1+len(carried)]
		for k, v := range results[1+len(carried):] {
			scans[k] = append(scans[k], v)
		}
	}
	outputs := slices.Clone(carried)
	for _, parts := range scans {
		outputs = append(outputs, n.join(parts, 0, true))
	}
	return n.give(outputs)
}
