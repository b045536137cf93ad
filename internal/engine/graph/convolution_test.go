package graph_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/cpu"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// terms holds the factors of one dot product, in order.
type terms struct{ a, b []float32 }

func (t *terms) add(a, b float32) { t.a, t.b = append(t.a, a), append(t.b, b) }

func (t terms) dot(e *kernel.Engine) float32 {
	var sum [1]float32
	if n := len(t.a); n > 0 {
		e.Product(kernel.RowMajor(sum[:], 1, 1), kernel.RowMajor(t.a, 1, n), kernel.RowMajor(t.b, n, 1), nil)
	}
	return sum[0]
}

// This test implements the convolution rule of docs/arithmetic.md literally. It uses enough channels for the zeros of
// the padding to move the boundaries between summation blocks.
func TestConvolutionFollowsItsRule(t *testing.T) {
	e, rng := jobtest.Engine(t), rand.New(rand.NewPCG(1, 2))
	for range 60 {
		var (
			w       graph.Window
			in, out [2]int
			g       graph.Graph
		)
		for axis := range 2 {
			w.Kernel[axis], w.Stride[axis] = 1+rng.IntN(3), 1+rng.IntN(2)
			w.Dilation[axis], in[axis] = 1+rng.IntN(2), 1+rng.IntN(6)
			w.Pad[axis], out[axis] = rng.IntN(w.Kernel[axis])*w.Dilation[axis], 1+rng.IntN(5)
		}
		batch, channels, filters := 1+rng.IntN(2), 1+rng.IntN(70), 1+rng.IntN(70)
		shapes := []graph.Shape{
			{batch, channels, in[0], in[1]}, {filters, channels, w.Kernel[0], w.Kernel[1]},
			{batch, filters, out[0], out[1]},
		}
		var values [3][]float32
		var tensors [3]graph.Value
		for i, shape := range shapes {
			for tensors[i] = g.Input(graph.Port(i), shape); len(values[i]) < shape.Size(); {
				values[i] = append(values[i], float32(rng.NormFloat64()))
			}
		}
		y := g.Conv(tensors[0], tensors[1], graph.None, w, 1, out)
		plan, err := g.Plan(append(g.Gradients(g.Sum(g.Mul(y, tensors[2]), graph.Axes(0, 4)), tensors[:2]), y)...)
		jobtest.Check(t, err)
		p, err := cpu.Backend{Engine: e}.Load(plan)
		for i := 0; i < 3 && err == nil; i++ {
			err = p.Set(graph.Port(i), values[i])
		}
		got := make([]float32, plan.ResultSize)
		jobtest.Check(t, err)
		jobtest.Check(t, p.Run(got))

		read := func(axis, output, tap int) int { return output*w.Stride[axis] + tap*w.Dilation[axis] - w.Pad[axis] }
		counts := func(axis, tap int) bool { return read(axis, out[axis]-1, tap) >= 0 && read(axis, 0, tap) < in[axis] }
		// source returns the output whose tap lies on an input, and whether the tap counts for that input.
		source := func(axis, input, tap int) (int, bool) {
			step, start := w.Stride[axis], input-read(axis, 0, tap)
			if out[axis] == 1 {
				step = (w.Kernel[axis]-1)*w.Dilation[axis] + 1
			}
			first, last := start-input/step*step, start+(in[axis]-1-input)/step*step
			return start / step, start%step == 0 && last >= 0 && first/step < out[axis]
		}
		at := func(tensor, n, c, row, col int) (index int, value float32) {
			s := shapes[tensor]
			index = ((n*s[1]+c)*s[2]+row)*s[3] + col
			if row < 0 || row >= s[2] || col < 0 || col >= s[3] {
				return -1, 0
			}
			return index, values[tensor][index]
		}
		sums := [3][]terms{make([]terms, len(values[0])), make([]terms, len(values[1])), make([]terms, len(values[2]))}
		for n := range batch {
			for i, weight := range values[1] {
				f, c := i/shapes[1][1:].Size(), i/shapes[1][2:].Size()%channels
				ky, kx := i/w.Kernel[1]%w.Kernel[0], i%w.Kernel[1]
				for place := 0; counts(0, ky) && counts(1, kx) && place < out[0]*out[1]; place++ {
					_, x := at(0, n, c, read(0, place/out[1], ky), read(1, place%out[1], kx))
					o, dy := at(2, n, f, place/out[1], place%out[1])
					sums[2][o].add(x, weight)
					sums[1][i].add(x, dy)
				}
				for place := range in[0] * in[1] {
					row, down := source(0, place/in[1], ky)
					if col, across := source(1, place%in[1], kx); down && across {
						_, dy := at(2, n, f, row, col)
						sums[0][(n*channels+c)*in[0]*in[1]+place].add(dy, weight)
					}
				}
			}
		}
		for tensor, all := range sums {
			for i, sum := range all {
				if want := sum.dot(e); math.Float32bits(got[i]) != math.Float32bits(want) {
					t.Fatalf("%+v on %v: value %d of result %d is %x, want %x", w, shapes, i, tensor, got[i], want)
				}
			}
			got = got[len(all):]
		}
	}
}
