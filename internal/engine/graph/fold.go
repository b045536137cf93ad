package graph

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/stride"
)

// These constants limit constant folding, which happens while a graph is built.
const (
	maxFolded      = 1 << 16 // the most values that one folded tensor may have
	maxFoldedInAll = 1 << 22
)

// Fold returns the values of a small tensor that depends on constants alone, such as a
// shape. It works in float64, where every whole number that a shape holds is exact, and
// only through operators that give the same bits on every machine.
func (g *Graph) Fold(v Value) (values []float64, ok bool) {
	if v == None {
		return nil, false
	}
	n := g.nodes[v]
	if values, known := g.folded[v]; known {
		return values, values != nil
	} else if n.op == Constant {
		return n.attr.Values, true
	} else if g.folded == nil {
		g.folded = map[Value][]float64{}
	}
	g.folded[v] = nil
	in := make([][]float64, len(n.inputs))
	for i, x := range n.inputs {
		in[i], ok = g.Fold(x)
		if !ok {
			return nil, false
		}
	}
	element := g.exactly(n, in)
	g.foldedValues += min(n.shape.Size(), maxFolded)
	if element == nil || n.shape.Size() > maxFolded || g.foldedValues > maxFoldedInAll {
		return nil, false
	}
	values = make([]float64, n.shape.Size())
	for i := range values {
		values[i] = element(i)
	}
	g.folded[v] = values
	return values, true
}

// FoldInFloat32 makes Fold round the values of v to float32, unless v is itself a Constant. It reports whether the
// rounding changed any value. What a plan computes stays the same.
func (g *Graph) FoldInFloat32(v Value) (changed bool) {
	exact, ok := g.Fold(v)
	if !ok || g.nodes[v].op == Constant {
		return false
	}
	for i, x := range exact {
		exact[i] = float64(float32(x))
		changed = changed || exact[i] != x
	}
	return changed
}

func choose(condition bool, a, b float64) float64 {
	if condition {
		return a
	}
	return b
}

// rounded rounds x to a binary floating-point type that has the given number of significant bits, and whose finite
// values lie below 2^limit.
func rounded(x float64, bits, limit int) float64 {
	_, exponent := math.Frexp(x)
	unit := max(exponent, 3-limit) - bits
	x = math.Ldexp(math.RoundToEven(math.Ldexp(x, -unit)), unit)
	return choose(math.Abs(x) < math.Ldexp(1, limit), x, x*math.Inf(1))
}

// exactly returns a function that computes value i of a node's result in float64, or nil if the operator does not fold.
func (g *Graph) exactly(n node, in [][]float64) func(i int) float64 {
	operands := append(slices.Clone(in), nil, nil)
	a, b := operands[0], operands[1]
	switch n.op {
	case opReshape:
		return func(i int) float64 { return a[i] }
	case Add:
		return func(i int) float64 { return a[i] + b[i] }
	case Sub:
		return func(i int) float64 { return a[i] - b[i] }
	case Mul:
		return func(i int) float64 { return a[i] * b[i] }
	case Div:
		return func(i int) float64 { return a[i] / b[i] }
	case Less:
		return func(i int) float64 { return choose(a[i] < b[i], 1, 0) }
	case Equal:
		return func(i int) float64 { return choose(a[i] == b[i], 1, 0) }
	case Where:
		return func(i int) float64 { return choose(a[i] != 0, b[i], in[2][i]) }
	case Floor:
		return func(i int) float64 { return math.Floor(a[i]) }
	case Sqrt:
		return func(i int) float64 { return math.Sqrt(a[i]) }
	case Remainder:
		return func(i int) float64 { return math.Mod(a[i], b[i]) }
	case ToFloat16:
		return func(i int) float64 { return rounded(a[i], 11, 16) }
	case ToBfloat16:
		return func(i int) float64 { return rounded(a[i], 8, 128) }
	case Expand:
		inner := n.shape[n.attr.To:].Size()
		return func(i int) float64 { return a[i/n.shape[n.attr.From:].Size()*inner+i%inner] }
	case Transpose, Slice:
		v := n.attr.view(g.Shape(n.inputs[0]), n.shape)
		return func(i int) float64 { return a[v.Offset+v.walk.At(i)] }
	case Gather:
		from := g.Shape(n.inputs[0])[n.attr.From:]
		inner := from[1:].Size()
		return func(i int) float64 {
			if entry := Entry(b[i/inner%len(b)], from[0]); entry >= 0 {
				return a[(i/inner/len(b)*from[0]+entry)*inner+i%inner]
			}
			return math.NaN()
		}
	case Concat:
		var joined []float64
		for rows, row := n.shape[:n.attr.From].Size(), 0; row < rows && n.shape.Size() <= maxFolded; row++ {
			for _, part := range in {
				joined = append(joined, part[row*len(part)/rows:][:len(part)/rows]...)
			}
		}
		return func(i int) float64 { return joined[i] }
	default:
		return nil
	}
}

// view returns where the result of a Transpose or Slice, of shape part, lies within a dense operand of shape whole.
func (a *Attributes) view(whole, part Shape) view {
	if a.Axes == nil {
		return sliced(denseView(Place{}, whole.Size()), whole, a.From, a.Start, part[a.From], a.Step)
	}
	var v view
	for _, axis := range a.Axes {
		v.walk = stride.Join(v.walk, stride.Along(whole[axis], whole[axis+1:].Size()))
	}
	return v
}
