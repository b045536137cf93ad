package graph

import (
	"slices"

	"github.com/assay/assay/internal/engine/stride"
)

// A Space identifies one of a program's buffers: Arena, Result, Constants, a Port, or a frozen tensor.
type Space int

// These constants identify the buffers that every program has. Its other buffers are its ports, which hold its inputs.
const (
	Arena     Space = -1 // intermediate tensors, which reuse each other's memory
	Result    Space = -2 // the outputs, one after another
	Constants Space = -3
)

// A Place is where a tensor starts: a space, and an offset into it that counts values.
type Place struct {
	Space  Space
	Offset int
}

// An Extent is a range of values in one space.
type Extent struct {
	Place
	Size int
	// Tensor tells apart the tensors of a plan, which may lie in the same memory one after another.
	Tensor int
}

// Overlaps reports whether two extents have a value in common.
func (e Extent) Overlaps(other Extent) bool {
	return e.Space == other.Space && e.Offset < other.Offset+other.Size && other.Offset < e.Offset+e.Size
}

// These operators occur only in a plan's steps, never in a graph.
const (
	// Product multiplies the matrices at In[0] and In[1] into Out[0], laid out as Step.Matrices says. In[2], if
	// present, is a bias with one value for each matrix and column.
	Product Op = "Product"
	Fused   Op = "Fused" // runs Instructions on Outer values
	Copy    Op = "Copy"  // reads along From, and writes along To
	Clear   Op = "Clear" // sets Outer values to +0
)

// MaxProductAxes is the largest number of axes that each stride.Walk of a Product step may have.
const MaxProductAxes = 3

// A Step is one piece of work for a back end. Its operator is Product, Fused, Copy, Clear, a reduction, a pooling,
// Uniform, Gather, LogSoftmax, NegativeLogLikelihoodLoss, Attention, the gradient of one of those, SoftmaxLoss,
// BlockSquares or Widen. Operands are dense unless the step's walks say otherwise. No output overlaps an input, except
// as described at Instructions. A frozen tensor of a 16-bit type is read only as the operand of Widen, the table of a
// Gather, or the right operand of a Product.
type Step struct {
	Op      Op
	In, Out []Place
	// Reads and Writes are the intermediate tensors and outputs that the operands lie in, in the operands' order. Two
	// steps may run in either order, or at once, unless one of them writes where the other reads or writes.
	Reads, Writes []Extent

	// The larger operand has the shape [Outer, Length, Inner], and the operator works along the middle axis. For a
	// pooling, the middle axis is a plane. Uniform draws Outer values, and Widen and BlockSquares read Outer values.
	Outer, Length, Inner int
	Picks                int // Gather: the number of indices

	Matrices [3]stride.Matrices
	From, To stride.Walk // Copy: the two walks have equal lengths, axis by axis

	// Instructions is the program of a Fused step. Input i starts in register i. An output may lie exactly over an
	// input that no later instruction reads.
	Instructions []Instruction
	Repeats      []Repeat // how each input of a Fused step is broadcast
	Registers    int

	Window        Window
	Plane, Pooled [2]int // sizes before and after a pooling

	Seed   uint64
	Stream int

	Heads stride.Heads // Attention
}

// An Instruction is one element-wise operator in the program of a Fused step. It reads and writes the step's registers.
type Instruction struct {
	Op     Op
	Args   []int
	Result int
	Out    int // the output that the result is also stored in, or -1
}

// A Repeat broadcasts a short input: position i reads the input's value number i / Hold % Period.
type Repeat struct{ Hold, Period int }

// A Plan is the list of steps that computes some outputs of a graph. All its sizes count values, not bytes.
type Plan struct {
	Steps      []Step
	Constants  []float32
	PortSizes  []int
	ArenaSize  int
	ResultSize int
	// Frozen describes the frozen tensors, by their index in the base. Base holds their values, and is nil until
	// WithBase sets it.
	Frozen []Stored
	Base   *Base
	// Operations is the plan's work: two for each multiply-add of a product, and one for each
	// value that any other operator reads or writes, whichever is more.
	Operations uint64
}

func (s *Step) operations() float64 {
	outer := float64(s.Outer)
	switch s.Op {
	case Product:
		a := s.Matrices[0]
		return 2 * float64(a.Batch.Size()) * float64(a.Rows.Size()) * float64(a.Cols.Size()) *
			float64(s.Matrices[1].Cols.Size())
	case Fused:
		return outer * float64(len(s.Instructions))
	case Copy:
		return float64(s.From.Size())
	case MaxPool, MaxPoolGrad, SumPool, SumPoolGrad:
		taps := s.Pooled[0] * s.Pooled[1] * s.Window.Kernel[0] * s.Window.Kernel[1]
		return outer * float64(s.Inner) * max(float64(taps), float64(s.Plane[0]*s.Plane[1]))
	case Attention:
		return 2 * attentionProduct(s.Heads)
	case AttentionGrad:
		return 5 * attentionProduct(s.Heads)
	case Gather:
		return outer * float64(s.Picks*s.Inner)
	default:
		return outer * float64(max(s.Length, s.Picks, 1)*max(s.Inner, 1))
	}
}

// Plan returns the steps that compute the outputs, or the first mistake made in
// building the graph.
func (g *Graph) Plan(outputs ...Value) (*Plan, error) {
	if g.err != nil {
		return nil, g.err
	}
	l := newLowering(g)
	for v, needed := range g.Needed(outputs...) {
		if needed && l.err == nil {
			l.views[v] = l.lower(g.nodes[v])
		}
	}
	for i := 0; i < len(outputs) && l.err == nil; i++ {
		l.output(outputs[i])
	}
	l.finish()
	if l.err != nil {
		return nil, l.err
	}
	l.plan.PortSizes, l.plan.Frozen = slices.Clone(g.ports), slices.Clone(g.frozen)
	return l.plan, nil
}

// Needed reports, for each Value of the graph, whether the outputs depend on it.
func (g *Graph) Needed(outputs ...Value) []bool {
	needed := make([]bool, len(g.nodes))
	for _, v := range outputs {
		needed[v] = true
	}
	for v, n := range slices.Backward(g.nodes) {
		for _, x := range n.inputs {
			needed[x] = needed[x] || needed[v]
		}
	}
	return needed
}
