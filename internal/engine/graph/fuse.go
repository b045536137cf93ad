package graph

import (
	"slices"

	"github.com/assay/assay/internal/engine/stride"
)

// These constants limit the size of a Fused step, which a GPU holds in shared memory.
const (
	MaxInstructions = 24
	MaxFusedInputs  = 12
)

// A group collects element-wise operators of one size that will become one Fused step. It stays open until another step
// needs one of its results. Only the results that are read outside the group are written to memory.
type group struct {
	size    int
	inputs  []input
	members []member
}

type input struct {
	Place
	Repeat
}

// A member is one operator of a group. An arg below MaxFusedInputs is the index of one of the group's inputs, and
// MaxFusedInputs+i is the result of member i.
type member struct {
	op     Op
	args   []int
	result Place
}

// repeat returns the Repeat that reads the same offsets as the walk w, and reports whether one exists.
func repeat(w stride.Walk) (r Repeat, ok bool) {
	r = Repeat{1, 1}
	if len(w) > 0 && w[0].Stride == 0 {
		w = w[1:]
	}
	if len(w) > 0 && w.Inner().Stride == 0 {
		r.Hold, w = w.Inner().Length, w[:len(w)-1]
	}
	r.Period = w.Size()
	return r, w.Dense()
}

func (l *lowering) fuse(n node) view {
	size, layout := n.shape.Size(), l.layoutOf(n)
	operands := make([]input, len(n.inputs))
	for i, x := range n.inputs {
		ordered, fits := inOrderOf(layout, l.views[x].walk)
		if r, repeats := repeat(ordered); fits && repeats {
			operands[i] = input{l.views[x].Place, r}
		} else {
			operands[i] = input{l.laid(x, layout), Repeat{1, size}}
		}
		if b := l.buffer(operands[i].Place); b != nil && (b.size != size || operands[i].Period != size) {
			l.await(operands[i].Place)
		}
	}
	g := l.groupWithRoom(size, len(operands))
	m := member{op: n.op, result: l.reserve(n.shape).Place}
	for _, o := range operands {
		if i := slices.IndexFunc(g.members, func(m member) bool { return m.result == o.Place }); i >= 0 {
			m.args = append(m.args, MaxFusedInputs+i)
			continue
		} else if !slices.Contains(g.inputs, o) {
			g.inputs = append(g.inputs, o)
		}
		m.args = append(m.args, slices.Index(g.inputs, o))
	}
	g.members, l.buffer(m.result).pending = append(g.members, m), g
	return view{m.result, layout}
}

func (l *lowering) groupWithRoom(size, inputs int) *group {
	const mostOpen = 64
	if i := slices.IndexFunc(l.open, func(g *group) bool { return g.size == size }); i >= 0 {
		g := l.open[i]
		if len(g.members) < MaxInstructions && len(g.inputs)+inputs <= MaxFusedInputs {
			return g
		}
		l.close(g)
	} else if len(l.open) == mostOpen {
		l.close(l.open[0])
	}
	l.open = append(l.open, &group{size: size})
	return l.open[len(l.open)-1]
}

// await closes the open group, if there is one, that has yet to write the buffer at a place.
func (l *lowering) await(at Place) {
	if b := l.buffer(at); b != nil && b.pending != nil {
		l.close(b.pending)
	}
}

// close emits a group as a Fused step. The step's instructions are compiled later, once it is known which results other
// steps read.
func (l *lowering) close(g *group) {
	l.open = slices.DeleteFunc(l.open, func(other *group) bool { return other == g })
	s := Step{Op: Fused, Outer: g.size}
	for _, in := range g.inputs {
		s.In, s.Repeats = append(s.In, in.Place), append(s.Repeats, in.Repeat)
	}
	for _, m := range g.members {
		l.buffer(m.result).pending = nil
	}
	l.groups[len(l.plan.Steps)] = g
	l.emit(s)
}

// compile writes a group's instructions and outputs into its step. For each output, it returns the inputs that are no
// longer needed when the output is written, and whose memory the output may therefore reuse.
func (g *group) compile(s *Step, wanted func(Place) bool) (spent [][]Place) {
	var lastUse, register [MaxFusedInputs + MaxInstructions]int
	for i, m := range g.members {
		lastUse[MaxFusedInputs+i] = i
		for _, arg := range m.args {
			lastUse[arg] = i
		}
	}
	var holds []int // for each register, the input or member that it holds
	for i := range g.inputs {
		register[i], holds = i, append(holds, i)
	}
	for i, m := range g.members {
		free := slices.IndexFunc(holds, func(held int) bool { return lastUse[held] <= i })
		in := Instruction{Op: m.op, Out: -1, Result: free}
		for _, arg := range m.args {
			in.Args = append(in.Args, register[arg])
		}
		if in.Result < 0 {
			in.Result, holds = len(holds), append(holds, 0)
		}
		holds[in.Result], register[MaxFusedInputs+i] = MaxFusedInputs+i, in.Result
		if wanted(m.result) {
			in.Out, s.Out, spent = len(s.Out), append(s.Out, m.result), append(spent, nil)
			for k, x := range g.inputs {
				alone := !slices.ContainsFunc(g.inputs, func(other input) bool {
					return other.Space == x.Space && other != x
				})
				if alone && x.Period == g.size && lastUse[k] <= i {
					spent[in.Out] = append(spent[in.Out], x.Place)
				}
			}
		}
		s.Instructions = append(s.Instructions, in)
	}
	s.Registers = len(holds)
	return spent
}
