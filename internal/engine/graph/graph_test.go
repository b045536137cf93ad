package graph_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/cpu"
	"github.com/assay/assay/internal/engine/kernel"
)

// A sample is a random graph with its gradients. Port 0 holds the parameters, and
// port 1 the labels.
type sample struct {
	*graph.Graph
	params, grads []graph.Value
	loss          graph.Value
	ports         [2][]float64
}

func (s *sample) param(rng *rand.Rand, shape ...int) graph.Value {
	for range graph.Shape(shape).Size() {
		s.ports[0] = append(s.ports[0], float64(float32(rng.NormFloat64()*0.7)))
	}
	s.params = append(s.params, s.Input(0, shape))
	return s.params[len(s.params)-1]
}

// layer applies a random operator to the matrix x.
func (s *sample) layer(rng *rand.Rand, x graph.Value) graph.Value {
	rows, cols := s.Shape(x)[0], s.Shape(x)[1]
	other := func() graph.Value {
		return s.param(rng, []graph.Shape{{rows, cols}, {cols}, {rows, 1}, {}}[rng.IntN(4)]...)
	}
	switch n := 1 + rng.IntN(5); rng.IntN(25) {
	case 0:
		return s.Gemm(x, s.param(rng, n, cols), s.param(rng, n), false, true)
	case 1:
		return s.Gemm(x, s.param(rng, cols, n), graph.None, false, false)
	case 2:
		return s.Gemm(s.param(rng, rows, n), x, graph.None, true, false)
	case 3:
		return s.Gemm(x, s.param(rng, n, rows), s.param(rng, n), true, true)
	case 4:
		return s.Add(x, s.Relu(s.Add(x, other()))) // two uses of x
	case 5:
		return s.Sub(other(), x)
	case 6:
		return s.Mul(x, other())
	case 7:
		p := other()
		return s.Div(x, s.Add(s.Mul(p, p), s.Constant(1)))
	case 8:
		return s.Reshape(x, graph.Shape{cols, rows})
	case 9:
		cube := s.Mul(s.Reshape(x, graph.Shape{rows, 1, cols}), s.param(rng, n, 1))
		return s.Reshape(s.ReduceSum(cube, 1, 2), s.Shape(x))
	case 10:
		return s.LogSoftmax(x)
	case 11, 12:
		return s.Map([]graph.Op{graph.Tanh, graph.Erf, graph.Sigmoid, graph.Sin, graph.Cos}[rng.IntN(5)], x)
	case 13:
		op := []graph.Op{graph.Sqrt, graph.Log}[rng.IntN(2)]
		return s.Map(op, s.Add(s.Map(graph.Exp, s.Map(graph.Tanh, x)), s.Constant(1)))
	case 14:
		return s.Map(graph.Where, s.Map(graph.Less, x, other()), other(), x)
	case 15:
		y := s.Add(x, s.param(rng, rows, cols)) // without ties
		return s.Sub(x, s.Max(y, [][]int{{0}, {1}, {0, 1}}[rng.IntN(3)]))
	case 16:
		cube := s.Transpose(s.Mul(x, s.param(rng, n, 1, 1)), rng.Perm(3))
		return s.matrix(cube)
	case 17:
		axis := rng.IntN(2)
		long := s.Concat(axis, x, s.param(rng, rows, cols), x)
		return s.Slice(long, axis, s.Shape(long)[axis]-1, s.Shape(x)[axis], -1-rng.IntN(3))
	case 18:
		axis := rng.IntN(2)
		return s.Gather(x, axis, s.Constants(graph.Shape{3}, []float64{-1, float64(rng.IntN(s.Shape(x)[axis])), 0}))
	case 19:
		batch := s.Mul(x, s.param(rng, 2, 1, 1, 1))
		return s.matrix(s.MatMul(batch, s.Transpose(s.param(rng, 3, n, cols), []int{0, 2, 1})))
	case 20:
		p := other()
		return s.Map(graph.Remainder, s.Scale(x, 3), s.Add(s.Mul(p, p), s.Constant(1)))
	default:
		return s.matrix(s.slide(rng, s.Mul(x, s.param(rng, 2, 2, rows, cols))))
	}
}

// matrix returns a small matrix that depends on all of x.
func (s *sample) matrix(x graph.Value) graph.Value {
	shape := s.Shape(x)
	weights := make([]float64, shape.Size())
	for i := range weights {
		weights[i] = 0.1 + float64(i%7)/8
	}
	return s.Reshape(s.Mean(s.Mul(x, s.Constants(shape, weights)), graph.Axes(0, len(shape)-2)), shape[len(shape)-2:])
}

// slide applies a random window to images of two channels.
func (s *sample) slide(rng *rand.Rand, x graph.Value) graph.Value {
	var (
		w    graph.Window
		size [2]int
	)
	for axis := range 2 {
		w.Kernel[axis], w.Stride[axis], w.Dilation[axis] = 1+rng.IntN(3), 1+rng.IntN(2), 1
		w.Pad[axis], size[axis] = rng.IntN(w.Kernel[axis]), (s.Shape(x)[2+axis]-1)/w.Stride[axis]+1
	}
	op := rng.IntN(4)
	if op == 0 {
		return s.Pool(graph.MaxPool, s.Add(x, s.param(rng, s.Shape(x)...)), w, size)
	}
	w.Dilation = [2]int{1 + rng.IntN(2), 1 + rng.IntN(2)}
	switch groups := 1 + rng.IntN(2); op {
	case 1:
		return s.Pool(graph.SumPool, x, w, size)
	case 2:
		return s.Conv(x, s.param(rng, 4, 2/groups, w.Kernel[0], w.Kernel[1]), s.param(rng, 4), w, groups, size)
	default:
		return s.ConvTranspose(x, s.param(rng, 2, 3, w.Kernel[0], w.Kernel[1]), w, groups, [2]int{3, 4})
	}
}

func newSample(seed uint64) *sample {
	rng, s := rand.New(rand.NewPCG(seed, 0)), &sample{Graph: new(graph.Graph)}
	x := s.param(rng, 1+rng.IntN(5), 1+rng.IntN(5))
	for range 1 + rng.IntN(6) {
		x = s.layer(rng, x)
	}
	for range s.Shape(x)[0] {
		s.ports[1] = append(s.ports[1], float64(rng.IntN(s.Shape(x)[1])))
	}
	labels := s.Input(1, s.Shape(x)[:1])
	if rng.IntN(2) == 0 {
		s.loss = s.Mean(s.NegativeLogLikelihoodLoss(s.LogSoftmax(x), labels), []int{0})
	} else {
		s.loss = s.Mean(s.Mul(x, x), []int{0, 1})
	}
	s.grads = s.Gradients(s.loss, s.params)
	for i, grad := range s.grads {
		if grad == graph.None {
			s.grads[i] = s.Expand(s.Constant(0), s.Shape(s.params[i]))
		}
	}
	return s
}

func (s *sample) evaluate(values ...graph.Value) (flat []float64) {
	all := graph.Evaluate(s.Graph, s.ports[:]...)
	for _, v := range values {
		flat = append(flat, all[v]...)
	}
	return flat
}

const samples = 300

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	var graphs []*graph.Graph
	for seed := range uint64(samples) {
		s := newSample(seed)
		graphs = append(graphs, s.Graph)
		for i, got := range s.evaluate(s.grads...) {
			const h = 1e-6
			at := s.ports[0][i]
			s.ports[0][i] = at + h
			above := s.evaluate(s.loss)[0]
			s.ports[0][i] = at - h
			want := (above - s.evaluate(s.loss)[0]) / (2 * h)
			s.ports[0][i] = at
			if !(math.Abs(got-want) <= 1e-6*(1+math.Abs(want))) {
				t.Fatalf("seed %d, parameter %d: gradient %g, finite difference %g", seed, i, got, want)
			}
		}
	}
	graphs = append(graphs, checkRoundingsPassGradientsOn(t),
		checkAttention(t, true), checkAttention(t, false), checkCrossEntropy(t))
	if missing := graph.Undifferentiated(graphs); missing != nil {
		t.Errorf("no sample checks the rules of %v", missing)
	}
}

// checkRoundingsPassGradientsOn covers the rules that finite differences cannot, since a rounding is a staircase.
func checkRoundingsPassGradientsOn(t *testing.T) *graph.Graph {
	g := new(graph.Graph)
	x := g.Input(0, graph.Shape{})
	gradient := g.Gradients(g.Scale(g.Map(graph.ToBfloat16, g.Map(graph.ToFloat16, x)), 3), []graph.Value{x})[0]
	if got := graph.Evaluate(g, []float64{0.1})[gradient][0]; got != 3 {
		t.Errorf("the gradient through two roundings is %g, want 3", got)
	}
	return g
}

// The kernels round by manipulating bits and Fold by exponents and fractions, so this test compares the two.
func TestRoundingsFoldAsTheyRun(t *testing.T) {
	engine, err := kernel.Detect(1)
	if err != nil {
		t.Fatal(err)
	}
	var (
		narrow []float32
		wide   []float64
	)
	for bits := uint64(0); bits < 1<<32; bits += 17 << 12 { // this step hits rounding ties of both types
		narrow = append(narrow, math.Float32frombits(uint32(bits)))
		wide = append(wide, float64(narrow[len(narrow)-1]))
	}
	for op, run := range map[graph.Op]func(dst, a []float32){
		graph.ToFloat16: engine.ToFloat16, graph.ToBfloat16: engine.ToBfloat16,
	} {
		var g graph.Graph
		want, _ := g.Fold(g.Map(op, g.Constants(graph.Shape{len(wide)}, wide)))
		got := make([]float32, len(narrow))
		run(got, narrow)
		for i := range got {
			if math.Float32bits(got[i]) != math.Float32bits(float32(want[i])) && !math.IsNaN(wide[i]) {
				t.Fatalf("%s of %g is %g, and folds to %g", op, narrow[i], got[i], want[i])
			}
		}
	}
}

func TestRowsThatAreCalledApartNeverMeet(t *testing.T) {
	const rows = 3
	apart := 0
	for seed := range uint64(2000) {
		rng, s := rand.New(rand.NewPCG(seed, 1)), &sample{Graph: new(graph.Graph)}
		x := s.param(rng, rows, 1+rng.IntN(4))
		y := s.layer(rng, s.layer(rng, x))
		if !s.RowsApart(x, y) {
			continue
		}
		apart++
		before := s.evaluate(y)
		for i := range s.Shape(x)[1] { // the first row
			s.ports[0][i]++
		}
		if others := len(before) / rows; !slices.Equal(s.evaluate(y)[others:], before[others:]) {
			t.Errorf("seed %d: a change to the first row has reached another", seed)
		}
	}
	if apart < 200 || apart > 1800 {
		t.Errorf("%d of 2,000 graphs keep their rows apart, which tries too little of one side", apart)
	}
}

func TestPlanOnTheCPUMatchesFloat64(t *testing.T) {
	engine, err := kernel.Detect(1)
	if err != nil {
		t.Fatal(err)
	}
	for seed := range uint64(samples) {
		s := newSample(seed)
		// An output that is an input, or that repeats another output, has to be copied.
		outputs := append(slices.Clone(s.grads), s.loss, s.params[0], s.loss)
		plan, err := s.Plan(outputs...)
		if err != nil {
			t.Fatal(err)
		}
		program, err := cpu.Backend{Engine: engine}.Load(plan)
		if err != nil {
			t.Fatal(err)
		}
		for port, values := range s.ports {
			narrow := make([]float32, len(values))
			for i, v := range values {
				narrow[i] = float32(v)
			}
			if err := program.Set(graph.Port(port), narrow); err != nil {
				t.Fatal(err)
			}
		}
		got := make([]float32, plan.ResultSize)
		for range 2 { // the second run meets what the first left in memory
			if err := program.Run(got); err != nil {
				t.Fatal(err)
			}
		}
		for i, want := range s.evaluate(outputs...) {
			if !(math.Abs(float64(got[i])-want) <= 1e-4*(1+math.Abs(want))) {
				t.Fatalf("seed %d, value %d: got %g, want %g", seed, i, got[i], want)
			}
		}
	}
}

func TestPlanReusesMemoryAndDropsUnusedWork(t *testing.T) {
	var g graph.Graph
	x, w := g.Input(0, graph.Shape{64, 64}), g.Input(0, graph.Shape{64, 64})
	for range 20 {
		x = g.Relu(g.Gemm(x, w, graph.None, false, false))
		g.LogSoftmax(x)
	}
	plan, err := g.Plan(x)
	if err != nil {
		t.Fatal(err)
	}
	if plan.ArenaSize != 2*64*64 || len(plan.Steps) != 40 {
		t.Errorf("%d steps in an arena of %d values; want 40 steps that take turns in two tensors",
			len(plan.Steps), plan.ArenaSize)
	}
	if want := uint64(20 * (2*64*64*64 + 64*64)); plan.Operations != want {
		t.Errorf("%d operations, want %d", plan.Operations, want)
	}
}

func TestFirstMistakeIsReported(t *testing.T) {
	var g graph.Graph
	x := g.Input(0, graph.Shape{2, 3})
	loss := g.Mean(g.Relu(g.Gemm(x, x, graph.None, false, false)), []int{0, 1})
	_, err := g.Plan(g.Gradients(loss, []graph.Value{x})...)
	if err == nil || !strings.Contains(err.Error(), "cannot multiply [2 3] by [2 3]") {
		t.Errorf("got %v", err)
	}
}

func TestHugeWindowsAreRefusedBeforeTheyCostMuch(t *testing.T) {
	for _, kernel := range [][2]int{{256, 256}, {1, 1 << 16}} {
		var g graph.Graph
		x, weights := g.Input(0, graph.Shape{1, 1, 1, 1}), g.Input(0, graph.Shape{1, 1, kernel[0], kernel[1]})
		for range 300 {
			window := graph.Window{Kernel: kernel, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}}
			x = g.ConvTranspose(x, weights, window, 1, [2]int{kernel[0], kernel[0]})
			x = g.Sum(x, []int{2, 3})
		}
		if _, err := g.Plan(x); err == nil || !strings.Contains(err.Error(), "too many taps") {
			t.Errorf("a kernel of %v: %v", kernel, err)
		}
	}
}
