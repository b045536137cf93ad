package graph

import "slices"

// A Space is one of a program's buffers: the arena, the result, or a Port.
type Space int

// The spaces that are not ports.
const (
	Arena  Space = -1 // tensors in between, which take turns in it
	Result Space = -2 // the outputs, end to end
)

// A Place is where a tensor starts, counted in values.
type Place struct {
	Space  Space
	Offset int
}

// An Operand is a tensor with its place.
type Operand struct {
	Place
	Shape Shape
}

// A Step is one operator to run. Out overlaps no operand, except that an
// element-wise operator may write exactly over its first.
type Step struct {
	Op Op
	Attributes
	In  []Operand
	Out Operand
}

// A Plan is the steps that compute some outputs. Sizes count values.
type Plan struct {
	Steps      []Step
	PortSizes  []int
	ArenaSize  int
	ResultSize int
}

// Operations counts the plan's work: two for each multiply-add of a product, and
// one for each value that any other step reads or writes, whichever is more.
func (p *Plan) Operations() uint64 {
	var total uint64
	for _, s := range p.Steps {
		work := s.Out.Shape.Size()
		switch s.Op {
		case Gemm:
			work = 2 * s.In[0].Shape.Size() * s.Out.Shape[len(s.Out.Shape)-1]
		case Conv:
			work = 2 * work * s.In[1].Shape[1:].Size()
		case ConvInputGrad:
			work = 2 * s.In[0].Shape.Size() * s.In[1].Shape[1:].Size()
		case ConvWeightGrad:
			work = 2 * s.In[0].Shape.Size() * s.Out.Shape[1:].Size()
		case MaxPool, SumPool:
			work *= s.Kernel[0] * s.Kernel[1]
		case MaxPoolGrad, SumPoolGrad:
			work = s.In[0].Shape.Size() * s.Kernel[0] * s.Kernel[1]
		default:
			if len(s.In) > 0 {
				work = max(work, s.In[0].Shape.Size())
			}
		}
		total += uint64(work)
	}
	return total
}

var elementwise = []Op{Add, Sub, Mul, Div, Less, Equal, Where, Relu, ReluGrad, Floor, Sqrt, Exp, Log, Tanh, Erf, Sigmoid, Sin, Cos}

// operands returns what a node's step reads. An element-wise step repeats a short operand
// by itself, which saves the Expand. Of its operands, all that repeat are scalars but one.
func (g *Graph) operands(n node) []Value {
	if !slices.Contains(elementwise, n.op) {
		return n.inputs
	}
	operands, taken := slices.Clone(n.inputs), false
	for i, x := range operands {
		if e := g.nodes[g.owner(x)]; e.op == Expand && e.shape[:e.attr.From].Size() == 1 {
			if scalar := g.Shape(e.inputs[0]).Size() == 1; scalar || !taken {
				operands[i], taken = e.inputs[0], taken || !scalar
			}
		}
	}
	return operands
}

// Plan returns the steps that compute the outputs, or the first mistake made in
// building the graph.
func (g *Graph) Plan(outputs ...Value) (*Plan, error) {
	if g.err != nil {
		return nil, g.err
	}
	plan := &Plan{PortSizes: slices.Clone(g.ports)}
	places := map[Value]Place{}
	for v, n := range g.nodes {
		if n.op == opInput {
			places[Value(v)] = n.place
		}
	}
	// An output is computed straight into the result. One that already has a
	// place, being an input or a repeat, is copied there at the end.
	var copies []Step
	for _, v := range outputs {
		out := Operand{Place{Result, plan.ResultSize}, g.Shape(v)}
		plan.ResultSize += out.Shape.Size()
		if from, placed := places[g.owner(v)]; placed {
			copies = append(copies, Step{Op: Identity, In: []Operand{{from, out.Shape}}, Out: out})
		} else {
			places[g.owner(v)] = out.Place
		}
	}

	var memory arena
	lastUse := g.lastUses(outputs)
	for i, n := range g.nodes {
		v := Value(i)
		if lastUse[v] == None || n.op == opInput {
			continue
		}
		step := Step{Op: n.op, Attributes: n.attr}
		var dying []int // offsets in the arena that nothing later reads
		for _, x := range g.operands(n) {
			at := places[g.owner(x)]
			step.In = append(step.In, Operand{at, g.Shape(x)})
			if at.Space == Arena && lastUse[g.owner(x)] == v && !slices.Contains(dying, at.Offset) {
				dying = append(dying, at.Offset)
			}
		}
		if _, placed := places[v]; !placed {
			if slices.Contains(elementwise, n.op) && len(dying) > 0 && step.In[0].Place == (Place{Arena, dying[0]}) && step.In[0].Shape.Size() == n.shape.Size() {
				places[v], dying = step.In[0].Place, dying[1:]
			} else {
				places[v] = Place{Arena, memory.take(n.shape.Size())}
			}
		}
		for _, offset := range dying {
			memory.release(offset)
		}
		step.Out = Operand{places[v], n.shape}
		plan.Steps = append(plan.Steps, step)
	}
	plan.Steps = append(plan.Steps, copies...)
	plan.ArenaSize = memory.peak
	return plan, nil
}

// owner returns the value whose memory v uses.
func (g *Graph) owner(v Value) Value {
	for g.nodes[v].op == opReshape {
		v = g.nodes[v].inputs[0]
	}
	return v
}

// lastUses returns, for each value that owns memory which the outputs need, the
// last node to read it, and None for every other value.
func (g *Graph) lastUses(outputs []Value) []Value {
	last := slices.Repeat([]Value{None}, len(g.nodes))
	for _, v := range outputs {
		last[g.owner(v)] = Value(len(g.nodes))
	}
	for v := Value(len(g.nodes) - 1); v >= 0; v-- {
		if last[v] != None {
			for _, x := range g.operands(g.nodes[v]) {
				last[g.owner(x)] = max(last[g.owner(x)], v)
			}
		}
	}
	return last
}

// An arena hands out the first gap that fits.
type arena struct {
	taken []span // in ascending order
	peak  int
}

type span struct{ from, to int }

func (a *arena) take(size int) int {
	const alignment = 64 // values: 256 bytes suit cache lines and GPUs alike
	size = (size + alignment - 1) / alignment * alignment
	offset, i := 0, 0
	for ; i < len(a.taken) && a.taken[i].from-offset < size; i++ {
		offset = a.taken[i].to
	}
	a.taken = slices.Insert(a.taken, i, span{offset, offset + size})
	a.peak = max(a.peak, offset+size)
	return offset
}

func (a *arena) release(offset int) {
	a.taken = slices.DeleteFunc(a.taken, func(s span) bool { return s.from == offset })
}
