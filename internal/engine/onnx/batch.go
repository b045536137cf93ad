package onnx

import (
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// A stretch adapts a graph that was exported for one batch size to another batch size. Such a graph has its batch
// size written into its Reshape nodes, so their target shapes have to change.
type stretch struct {
	from, to int                    // the batch size of the file, and the batch size that is wanted
	shapes   map[string]graph.Shape // the shape of each value at the file's batch size

	reshapes map[*onnxpb.Node]graph.Shape // the Reshape nodes that were changed, with their new shapes
	combines bool                         // whether a node was found to sum over the batch, or to pair its rows
}

// trial lowers the model for inference, to a graph of its own, for a batch of this size.
func (m *Model) trial(row graph.Shape, batch int, s *stretch) *lowering {
	g := new(graph.Graph)
	c := Call{X: g.Input(0, slices.Concat(graph.Shape{batch}, row))}
	for _, t := range m.Tensors {
		c.Tensors = append(c.Tensors, g.Input(0, t.Shape))
	}
	return m.lower(g, c, s)
}

// rowsApart reports whether the lowering succeeded, and each row of the output depends only on the same row of the
// input.
func (l *lowering) rowsApart() bool { return !l.failed() && l.RowsApart(l.X, l.result().Y) }

// stretchTo lowers the model again for another batch size, given the trial l at the file's own batch size. It returns
// the new trial, and whether the graph could be stretched to that size.
func (l *lowering) stretchTo(batch int) (tried *lowering, holds bool) {
	s := &stretch{from: l.Shape(l.X)[0], to: batch}
	s.shapes, s.reshapes = map[string]graph.Shape{}, map[*onnxpb.Node]graph.Shape{}
	for name, v := range l.values {
		s.shapes[name] = l.Shape(v.Value)
	}
	tried = l.model.trial(l.Shape(l.X)[1:], batch, s)
	return tried, tried.err == nil && slices.Equal(s.stretched(tried, l.outputName()), []int{0})
}

// applyToAnotherBatch adds a model that is fixed to one batch size to a graph that has another. It stretches the
// model if it can, and otherwise applies the model to one part of the batch at a time.
func (m *Model) applyToAnotherBatch(g *graph.Graph, c Call, fixed int) (r Result, err error) {
	batch := g.Shape(c.X)[0]
	own := m.trial(g.Shape(c.X)[1:], fixed, nil)
	if own.err != nil {
		return Result{}, own.err
	}
	tried, stretches := own.stretchTo(batch)
	if stretches {
		l := m.lower(g, c, tried.stretch)
		r, err = l.result(), l.err
	} else {
		r, err = m.applyInParts(g, c, fixed)
	}
	// A graph for a batch of one row cannot show rows interacting, even though they would interact in the module that
	// the graph was exported from.
	if !own.rowsApart() || stretches && !tried.rowsApart() || fixed == 1 && tried.stretch.combines {
		r.Objection = fmt.Errorf("the model's graph is fixed to batches of %d, "+
			"and the rows of a batch may interact in it, so a batch of %d would train something else; "+
			"set batch_size to %[1]d, or export it with a dynamic batch axis",
			fixed, batch)
	}
	return r, err
}

// applyInParts cuts the batch into parts of the model's fixed batch size, and adds the model once for each part.
func (m *Model) applyInParts(g *graph.Graph, c Call, fixed int) (Result, error) {
	const mostNodes = 1 << 18
	batch, nodes := g.Shape(c.X)[0], len(m.file.GetGraph().GetNode())+len(m.Tensors)+len(m.constants)
	refusal := fmt.Errorf("the model's graph is fixed to batches of %d; "+
		"set batch_size to that, or export it with a dynamic batch axis", fixed)
	if batch%fixed != 0 || batch/fixed*nodes > mostNodes {
		return Result{}, refusal
	}
	var (
		r          Result
		ys, logits []graph.Value
		lookups    []Lookup
	)
	for first := 0; first < batch; first += fixed {
		part := c
		part.X = g.Slice(c.X, 0, first, fixed, 1)
		l := m.lower(g, part, nil)
		r = l.result()
		if l.err != nil {
			return Result{}, l.err
		} else if len(r.Statistics) > 0 {
			return Result{}, refusal
		}
		ys, logits, lookups = append(ys, r.Y), append(logits, r.Logits), append(lookups, r.Lookups...)
	}
	r.Y, r.Logits, r.Lookups = g.Concat(0, ys...), g.Concat(0, logits...), lookups
	return r, nil
}

// stretched returns the axes of the named value whose lengths in l differ from those at the file's batch size.
func (s *stretch) stretched(l *lowering, name string) (axes []int) {
	was, is := s.shapes[name], l.Shape(l.values[name].Value)
	for i := range max(len(was), len(is)) {
		if len(was) != len(is) || was[i] != is[i] {
			axes = append(axes, i)
		}
	}
	return axes
}

// reshaped returns the stretched target shape of a Reshape node whose operand has the batch on its first axis. Each
// row then keeps its own range of memory. ok is false if the node is not to be stretched.
func (s *stretch) reshaped(n *node) (shape graph.Shape, ok bool) {
	if s == nil {
		return nil, false
	}
	shape = slices.Clone(s.shapes[n.source.GetOutput()[0]])
	if batchAxes := s.stretched(n.lowering, n.source.GetInput()[0]); batchAxes == nil {
		return nil, false
	} else if len(shape) == 0 || shape[0]%s.from != 0 || !slices.Equal(batchAxes, []int{0}) {
		n.fail("the node may mix the rows of a batch")
		return nil, false
	}
	shape[0] = shape[0] / s.from * s.to
	s.reshapes[n.source] = shape
	return shape, true
}

// keepRowsApart fails a node that would mix the rows of the stretched batch. A node does so if it works along the
// batch axis of its first input, or if its result has the batch on two axes. along lists the axes that the node works
// along.
func (s *stretch) keepRowsApart(n *node, along []int) {
	if s == nil || len(n.source.GetInput()) == 0 {
		return
	}
	batchAxes := s.stretched(n.lowering, n.source.GetInput()[0])
	paired := len(s.stretched(n.lowering, n.source.GetOutput()[0])) > 1
	crossed := slices.IndexFunc(along, func(axis int) bool { return slices.Contains(batchAxes, axis) })
	if !paired && crossed < 0 {
		return
	}
	op := n.source.GetOpType()
	sums := strings.HasPrefix(op, "Reduce") || strings.HasSuffix(op, "Softmax") ||
		strings.HasSuffix(op, "Normalization") || strings.HasSuffix(op, "Loss") ||
		slices.Contains([]string{"ArgMax", "ArgMin", "CumSum", "Einsum", "GRU", "LSTM", "RNN", "TopK"}, op)
	multiplies := op == "MatMul" || op == "Gemm" || op == "Einsum"
	s.combines = paired && multiplies || crossed >= 0 && sums && n.shape[along[crossed]] == s.to
	n.fail("the node would mix the rows of a batch")
}
