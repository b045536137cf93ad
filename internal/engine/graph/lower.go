package graph

import (
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/stride"
)

// A lowering translates a graph's many operators into the few kinds of step that a plan has. Operators that only
// rearrange values become views, which cost nothing unless a step cannot read through them.
type lowering struct {
	*Graph
	plan    *Plan
	views   []view // indexed by Value
	buffers []*buffer
	open    []*group // the element-wise groups that may still grow, at most one for each size
	groups  map[int]*group
	scalars map[uint32]Place
	padded  map[padding]view
	copies  map[laying]Place
	extras  map[Space][]view // the further results of a step, keyed by the buffer of its first result
	effort  int
	err     error
}

// A view says where a tensor's entries are stored. Its walk visits them in the tensor's row-major order.
type view struct {
	Place
	walk stride.Walk
}

func denseView(at Place, size int) view { return view{at, stride.Along(size, 1)} }

func (p Place) plus(offset int) Place { return Place{p.Space, p.Offset + offset} }

func newLowering(g *Graph) *lowering {
	return &lowering{
		Graph: g, plan: new(Plan), views: make([]view, len(g.nodes)),
		groups: map[int]*group{}, scalars: map[uint32]Place{}, padded: map[padding]view{}, copies: map[laying]Place{},
		extras: map[Space][]view{},
	}
}

func (l *lowering) lower(n node) view {
	switch n.op {
	case opInput:
		return denseView(n.place, n.shape.Size())
	case Constant:
		return l.constant(n.attr.Values)
	case opReshape, opKnownGradients:
		return l.views[n.inputs[0]]
	case opExtra:
		return l.extras[l.views[n.inputs[0]].Space][n.attr.Index]
	case Expand, Transpose, Slice:
		return l.rearranged(n)
	case SliceGrad, Concat:
		return l.assembled(n)
	case Gemm:
		return l.gemm(n)
	case Conv, ConvWeightGrad:
		return l.convolution(n)
	case ConvInputGrad:
		return l.convolutionAdjoint(n)
	}
	if slices.Contains(Elementwise, n.op) {
		return l.fuse(n)
	}
	return l.call(n)
}

func (l *lowering) constant(values []float64) view {
	bits := math.Float32bits(float32(values[0]))
	at, known := l.scalars[bits]
	if !known || len(values) > 1 {
		at = Place{Constants, len(l.plan.Constants)}
		for _, v := range values {
			l.plan.Constants = append(l.plan.Constants, float32(v))
		}
		l.scalars[bits] = at
	}
	return denseView(at, len(values))
}

// emit appends a step to the plan, after closing any element-wise group whose results the step reads.
func (l *lowering) emit(s Step) {
	for _, at := range s.In {
		l.await(at)
	}
	if len(l.plan.Steps) >= maxNodes {
		l.err = fmt.Errorf("the graph takes over %d steps", maxNodes)
		return
	}
	l.plan.Steps = append(l.plan.Steps, s)
}

func (l *lowering) zeros(shape Shape) view {
	out := l.reserve(shape)
	l.emit(Step{Op: Clear, Out: []Place{out.Place}, Outer: shape.Size()})
	return out
}

// around returns the number of values in the axes before, within and after the range [from, to) of a shape.
func around(s Shape, from, to int) (outer, length, inner int) {
	return s[:from].Size(), s[from:to].Size(), s[to:].Size()
}

func (l *lowering) rearranged(n node) view {
	x := n.inputs[0]
	switch n.op {
	case Expand:
		outer, copies, inner := around(n.shape, n.attr.From, n.attr.To)
		at, parts := l.cut(x, math.MaxInt, outer, inner)
		return view{at, stride.Join(parts[0], stride.Along(copies, 0), parts[1])}
	case Transpose:
		at, parts := l.cut(x, math.MaxInt, l.Shape(x)...)
		var walk stride.Walk
		for _, axis := range n.attr.Axes {
			walk = stride.Join(walk, parts[axis])
		}
		return view{at, walk}
	default:
		outer, length, inner := around(l.Shape(x), n.attr.From, n.attr.From+1)
		whole := l.views[x]
		if parts, ok := whole.walk.Cut(outer, length, inner); !ok || len(parts[1]) > 1 {
			whole = denseView(l.dense(x), l.Shape(x).Size())
		}
		return sliced(whole, l.Shape(x), n.attr.From, n.attr.Start, n.shape[n.attr.From], n.attr.Step)
	}
}

// sliced returns the view of a slice along an axis. The axis must have a single stride in whole.
func sliced(whole view, shape Shape, axis, start, length, step int) view {
	outer, entries, inner := around(shape, axis, axis+1)
	parts, _ := whole.walk.Cut(outer, entries, inner)
	apart := parts[1].Inner().Stride
	return view{whole.plus(start * apart), stride.Join(parts[0], stride.Along(length, step*apart), parts[2])}
}

func (l *lowering) assembled(n node) view {
	axis := n.attr.From
	if n.op == SliceGrad {
		reserve := l.zeros
		if l.Shape(n.inputs[0])[axis] == n.shape[axis] { // a reversal leaves no entry unwritten
			reserve = l.reserve
		}
		out := reserve(n.shape)
		l.copy(n.inputs[0], sliced(out, n.shape, axis, n.attr.Start, l.Shape(n.inputs[0])[axis], n.attr.Step))
		return out
	}
	out, start := l.reserve(n.shape), 0
	for _, x := range n.inputs {
		l.copy(x, sliced(out, n.shape, axis, start, l.Shape(x)[axis], 1))
		start += l.Shape(x)[axis]
	}
	return out
}

// call lowers an operator that back ends implement directly, as one step.
func (l *lowering) call(n node) view {
	s, first := Step{Op: n.op, Window: n.attr.Window}, l.Shape(n.inputs[0])
	whole, part := first, n.shape
	if slices.Contains([]Op{GatherGrad, MaxPoolGrad, SumPoolGrad, NegativeLogLikelihoodLossGrad}, n.op) {
		whole, part = part, whole
	}
	layout := func(s Shape) stride.Walk { return stride.Along(s.Size(), 1) }
	switch n.op {
	case ReduceSum, ReduceMax:
		s.Outer, s.Length, s.Inner = around(whole, n.attr.From, n.attr.To)
		if s.Length == 1 {
			return l.views[n.inputs[0]]
		}
		// If the rows are stored one after another, they can be summed whatever the memory order within a row.
		parts, ok := l.views[n.inputs[0]].walk.Cut(s.Length, s.Outer*s.Inner)
		if s.Outer == 1 && ok && gapless(parts[1]) {
			layout = func(of Shape) stride.Walk {
				return stride.Join(stride.Along(of.Size()/s.Inner, s.Inner), parts[1])
			}
		}
	case Gather, GatherGrad:
		s.Outer, s.Length, s.Inner = around(whole, n.attr.From, n.attr.From+1)
		s.Picks = l.Shape(n.inputs[1]).Size()
	case MaxPool, MaxPoolGrad, SumPool, SumPoolGrad:
		s.Outer, s.Inner, s.Plane, s.Pooled = whole[0], whole[1], [2]int(whole[2:]), [2]int(part[2:])
		layout = channelsLast
	case Uniform:
		s.Outer, s.Seed, s.Stream = n.shape.Size(), n.attr.Seed, n.attr.Stream
	case Widen, BlockSquares:
		s.Outer = whole.Size()
	case Attention, AttentionGrad:
		s.Heads = n.attr.Heads
	default:
		s.Outer, s.Length, s.Inner = around(whole, len(whole)-1, len(whole))
	}
	for _, x := range n.inputs {
		s.In = append(s.In, l.laid(x, layout(l.Shape(x))))
	}
	out := view{l.reserve(n.shape).Place, layout(n.shape)}
	s.Out = []Place{out.Place}
	for _, shape := range extraShapes(n) {
		extra := l.reserve(shape)
		s.Out, l.extras[out.Space] = append(s.Out, extra.Place), append(l.extras[out.Space], extra)
	}
	l.emit(s)
	return out
}

// extraShapes returns the shapes of a node's further results.
func extraShapes(n node) []Shape {
	switch h := n.attr.Heads; n.op {
	case SoftmaxLoss:
		return []Shape{n.shape[:1], n.shape[:1]}
	case Attention:
		return []Shape{n.shape[:3]}
	case AttentionGrad:
		byQueryHead := Shape{h.Batch, h.Keys, h.QueryHeads, h.Width}
		return []Shape{byQueryHead, byQueryHead}
	}
	return nil
}

// output appends v to the plan's result. v is computed in place there if possible, and copied there otherwise.
func (l *lowering) output(v Value) {
	size, from := l.Shape(v).Size(), l.views[v]
	to := denseView(Place{Result, l.plan.ResultSize}, size)
	l.plan.ResultSize += size
	if b := l.buffer(from.Place); b != nil && b.home.Space != Result && b.size == size && from.walk.Dense() {
		b.home = to.Place
	} else {
		l.copy(v, to)
	}
}
