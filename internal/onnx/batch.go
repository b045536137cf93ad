package onnx

import (
	"fmt"
	"slices"

	"github.com/assay/assay/internal/graph"
)

// A stretch carries a graph that was exported for one batch size over to another. Such a
// graph spells that size out in its Reshapes.
type stretch struct {
	from, to int
	shapes   map[string]graph.Shape // at the file's own size
}

// trial lowers the model to a graph of its own, for a batch of this size.
func (m *Model) trial(c Call, row graph.Shape, batch int, s *stretch) *lowering {
	g := new(graph.Graph)
	c.X, c.Chance, c.Tensors = g.Input(0, slices.Concat(graph.Shape{batch}, row)), g.Input(0, graph.Shape{graph.ChanceSize}), nil
	for _, t := range m.Tensors {
		c.Tensors = append(c.Tensors, g.Input(0, t.Shape))
	}
	return m.lower(g, c, s)
}

func (m *Model) applyToAnotherBatch(g *graph.Graph, c Call, fixed int) (Result, error) {
	batch, row, forShapes := g.Shape(c.X)[0], g.Shape(c.X)[1:], c
	forShapes.Training = false
	own := m.trial(forShapes, row, fixed, nil)
	if own.err != nil {
		return Result{}, own.err
	}
	s := &stretch{fixed, batch, map[string]graph.Shape{}}
	for name, v := range own.values {
		s.shapes[name] = own.Shape(v.Value)
	}
	if tried := m.trial(forShapes, row, batch, s); tried.err == nil && slices.Equal(s.stretched(tried, m.outputName()), []int{0}) {
		l := m.lower(g, c, s)
		return l.result(), l.err
	}

	// The slow way is always right: the graph once for each part of the batch.
	var ys, logits []graph.Value
	const mostNodes = 1 << 18
	for first := 0; batch%fixed == 0 && batch/fixed*(len(m.file.GetGraph().GetNode())+len(m.Tensors)+len(m.constants)) <= mostNodes; first += fixed {
		part := c
		part.X = g.Slice(c.X, 0, first, fixed, 1)
		l := m.lower(g, part, nil)
		r := l.result()
		if l.err != nil {
			return Result{}, l.err
		} else if len(r.Statistics) > 0 {
			break
		}
		if ys, logits = append(ys, r.Y), append(logits, r.Logits); first+fixed == batch {
			return Result{Y: g.Concat(0, ys...), Activation: r.Activation, Logits: g.Concat(0, logits...)}, nil
		}
	}
	return Result{}, fmt.Errorf("its graph is fixed to batches of %d; set batch_size to that, or export it with a dynamic batch axis", fixed)
}

// stretched returns the axes of a value whose lengths differ from the file's own.
func (s *stretch) stretched(l *lowering, name string) (axes []int) {
	was, is := s.shapes[name], l.Shape(l.values[name].Value)
	for i := range max(len(was), len(is)) {
		if len(was) != len(is) || was[i] != is[i] {
			axes = append(axes, i)
		}
	}
	return axes
}

// reshaped returns the shape of a Reshape whose operand has the batch in its first axis.
// Each row then keeps to its own stretch of memory.
func (s *stretch) reshaped(n *node) (shape graph.Shape, ok bool) {
	if s == nil {
		return nil, false
	}
	shape = slices.Clone(s.shapes[n.source.GetOutput()[0]])
	if batchAxes := s.stretched(n.lowering, n.source.GetInput()[0]); batchAxes == nil {
		return nil, false
	} else if len(shape) == 0 || shape[0]%s.from != 0 || !slices.Equal(batchAxes, []int{0}) {
		n.fail("it may mix the rows of a batch")
		return nil, false
	}
	shape[0] = shape[0] / s.from * s.to
	return shape, true
}

// keepRowsApart fails a node that has come to mix the rows of the batch: it works along
// these axes of its first input, or its result has the batch in two.
func (s *stretch) keepRowsApart(n *node, along []int) {
	if s == nil || len(n.source.GetInput()) == 0 {
		return
	}
	batchAxes := s.stretched(n.lowering, n.source.GetInput()[0])
	if len(s.stretched(n.lowering, n.source.GetOutput()[0])) > 1 || slices.ContainsFunc(along, func(axis int) bool { return slices.Contains(batchAxes, axis) }) {
		n.fail("it would mix the rows of a batch")
	}
}
