package graph_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/cpu"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// compute plans the outputs and runs them on the CPU, with the sample's parameters in port 0.
func (s *sample) compute(t *testing.T, base *graph.Base, outputs ...graph.Value) ([]float32, *graph.Plan) {
	t.Helper()
	plan, err := s.Plan(outputs...)
	jobtest.Check(t, err)
	e, err := kernel.Detect(2)
	jobtest.Check(t, err)
	p, err := cpu.Backend{Engine: e}.Load(plan.WithBase(base))
	jobtest.Check(t, err)
	var params []float32
	for _, v := range s.ports[0] {
		params = append(params, float32(v))
	}
	result := make([]float32, plan.ResultSize)
	jobtest.Check(t, p.Set(0, params))
	jobtest.Check(t, p.Run(result))
	return result, plan
}

// agree checks that two ways to compute a value, and their gradients with respect to all the parameters, are close.
func (s *sample) agree(t *testing.T, fused, plain graph.Value) {
	t.Helper()
	var results [2][]float32
	for i, y := range []graph.Value{fused, plain} {
		loss := s.Sum(s.Map(graph.Sin, y), graph.Axes(0, len(s.Shape(y))))
		results[i], _ = s.compute(t, nil, append(s.Gradients(loss, s.params), y)...)
	}
	for i, want := range results[1] {
		if got := results[0][i]; !(math.Abs(float64(got-want)) <= 2e-5*max(1, math.Abs(float64(want)))) {
			t.Fatalf("value %d of %d is %g, and %g when written out", i, len(results[1]), got, want)
		}
	}
}

// checkAttention compares attention and its gradients with the same formula in simpler operators.
func checkAttention(t *testing.T, causal bool) *graph.Graph {
	const sequences, tokens, heads, keyHeads, width, example = 2, 300, 4, 2, 10, 170
	s, rng := &sample{Graph: new(graph.Graph)}, rand.New(rand.NewPCG(1, 2))
	q := s.param(rng, sequences, tokens, heads, width)
	k, v := s.param(rng, sequences, tokens, keyHeads, width), s.param(rng, sequences, tokens, keyHeads, width)
	var ranges, mask []float64
	for query := range tokens {
		first := query / example * example
		ranges = append(ranges, float64(first), float64(first+example))
		for key := range tokens {
			mask = append(mask, 0)
			if key < first || key >= first+example || causal && key > query {
				mask[len(mask)-1] = math.Inf(-1)
			}
		}
	}
	byHead := func(x graph.Value, order ...int) graph.Value {
		grouped := s.Reshape(x, graph.Shape{sequences, tokens, keyHeads, s.Shape(x)[2] / keyHeads, width})
		return s.Transpose(grouped, order)
	}
	scores := s.Scale(s.MatMul(byHead(q, 0, 2, 3, 1, 4), byHead(k, 0, 2, 3, 4, 1)), 0.3)
	weights := s.Map(graph.Exp, s.LogSoftmax(s.Add(scores, s.Constants(graph.Shape{tokens, tokens}, mask))))
	plain := s.Reshape(s.Transpose(s.MatMul(weights, byHead(v, 0, 2, 3, 1, 4)), []int{0, 3, 1, 2, 4}), s.Shape(q))
	visible := s.Expand(s.Constants(graph.Shape{tokens, 2}, ranges), graph.Shape{sequences, tokens, 2})
	s.agree(t, s.Attention(q, k, v, visible, 0.3, causal), plain)
	return s.Graph
}

// checkCrossEntropy compares the chunked cross-entropy and its gradients with the same formula in simpler operators.
func checkCrossEntropy(t *testing.T) *graph.Graph {
	const rows, width, classes = 300, 3, 33_000 // two chunks
	s, rng := &sample{Graph: new(graph.Graph)}, rand.New(rand.NewPCG(3, 4))
	hidden, weights := s.param(rng, rows, width), s.param(rng, classes, width)
	labels := make([]float64, rows)
	for i := range labels {
		labels[i] = []float64{-100, float64(rng.IntN(classes))}[min(i%4, 1)]
	}
	given := s.Constants(graph.Shape{rows}, labels)
	losses := s.NegativeLogLikelihoodLoss(s.LogSoftmax(s.Gemm(hidden, weights, graph.None, false, true)), given)
	fused := s.LinearCrossEntropy(hidden, weights, given)
	s.agree(t, s.Scale(fused.Sum, 1.0/rows), s.Reshape(s.Mean(losses, []int{0}), graph.Shape{}))
	return s.Graph
}

func TestHitsMarkTheRowsWhoseLabelHasTheLargestLogit(t *testing.T) {
	s := &sample{Graph: new(graph.Graph), ports: [2][]float64{{1, -1, 1}}}
	weights := s.Constants(graph.Shape{2, 1}, []float64{-2, 3})
	labels := s.Constants(graph.Shape{3}, []float64{1, 1, -100})
	got, _ := s.compute(t, nil, s.LinearCrossEntropy(s.Input(0, graph.Shape{3, 1}), weights, labels).Hits)
	if !slices.Equal(got, []float32{1, 0, 0}) {
		t.Errorf("the hits are %v", got)
	}
}

func TestRecomputingSavesMemoryAndChangesNoBit(t *testing.T) {
	var (
		results [2][]float32
		plans   [2]*graph.Plan
	)
	for i := range results {
		s, rng := &sample{Graph: &graph.Graph{Recompute: i == 1}}, rand.New(rand.NewPCG(5, 6))
		x := s.param(rng, 200, 16)
		counter := s.Constants(graph.Shape{3}, []float64{0, 1, 2})
		ranges := s.Constants(graph.Shape{2}, []float64{0, 200})
		for range 12 {
			s.Layer(func() {
				wide := s.Map(graph.Tanh, s.MatMul(x, s.param(rng, 16, 64)))
				wide = s.Reshape(s.Mul(wide, s.Uniform(1, counter, s.Shape(wide))), graph.Shape{1, 200, 4, 16})
				mixed := s.Attention(wide, wide, wide, s.Expand(ranges, graph.Shape{1, 200, 2}), 0.25, true)
				x = s.Add(x, s.MatMul(s.Reshape(mixed, graph.Shape{200, 64}), s.param(rng, 64, 16)))
			})
		}
		results[i], plans[i] = s.compute(t, nil, s.Gradients(s.Sum(x, []int{0, 1}), s.params)...)
	}
	if !slices.Equal(results[0], results[1]) || 3*plans[1].ArenaSize > plans[0].ArenaSize {
		t.Errorf("the gradients differ, or the arena went only from %d to %d", plans[0].ArenaSize, plans[1].ArenaSize)
	}
}

func TestTheResultOfCheapOperatorsIsNotKept(t *testing.T) {
	const layers, rows, wide = 12, 200, 64
	gradients := func(mark func(g *graph.Graph, build func())) ([]float32, *graph.Plan) {
		s, rng := &sample{Graph: new(graph.Graph)}, rand.New(rand.NewPCG(5, 6))
		x := s.param(rng, rows, 2)
		for range layers {
			x = s.MatMul(x, s.param(rng, 2, wide))
			mark(s.Graph, func() { x = s.Map(graph.Sin, x) })
			x = s.MatMul(x, s.param(rng, wide, 2))
		}
		return s.compute(t, nil, s.Gradients(s.Sum(x, []int{0, 1}), s.params)...)
	}
	want, kept := gradients(func(_ *graph.Graph, build func()) { build() })
	got, cheap := gradients((*graph.Graph).Cheap)
	if !slices.Equal(got, want) || kept.ArenaSize-cheap.ArenaSize < (layers-3)*rows*wide {
		t.Errorf("the gradients differ, or the arena went only from %d to %d", kept.ArenaSize, cheap.ArenaSize)
	}
}

func TestAFrozenTensorActsAsItsValuesInFloat32(t *testing.T) {
	const rows, cols = 40, 300
	for _, element := range []codec.Element{codec.F32, codec.F16, codec.BF16} {
		s, rng := &sample{Graph: new(graph.Graph)}, rand.New(rand.NewPCG(7, 8))
		var (
			data   []byte
			values []float64
		)
		for range rows * cols * element.Bytes() / 2 {
			data = binary.LittleEndian.AppendUint16(data, uint16(rng.Uint32())&^0x4000)
		}
		for number := range slices.Chunk(data, element.Bytes()) {
			values = append(values, element.Read(number))
		}
		x, shape := s.param(rng, 5, cols), graph.Shape{rows, cols}
		var results [2][]float32
		for i, w := range []graph.Value{s.FrozenInput(0, element, shape), s.Constants(shape, values)} {
			y := s.Gemm(x, w, graph.None, false, true)
			dx := s.Gradients(s.Sum(s.Mul(y, y), []int{0, 1}), s.params)[0]
			results[i], _ = s.compute(t, &graph.Base{Tensors: [][]byte{data}},
				y, dx, s.Gather(w, 0, s.Constant(7)), s.Scale(w, 2))
		}
		if !slices.Equal(results[0], results[1]) {
			t.Errorf("%s gives other results than the same values in float32", element)
		}
	}
}
