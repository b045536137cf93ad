package conformance

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
)

// Tiles names a small case that reads and writes matrices in every way that a kernel for products must know. A back end
// with several such kernels runs it with each.
const Tiles = "tiles"

// LightWork names a small case that has every kind of light work in short chains. A back end that can merge such work
// runs it both with and without merging.
const LightWork = "light work"

// Cases lists every conformance case.
var Cases = slices.Concat(SmallCases, []Case{
	{"large products", largeProducts}, {"long attention", longAttention}, {"large norms", largeNorms},
	{"random light work", randomLightWork},
})

// SmallCases lists the cases that are quick enough to run whenever a device starts. They reach every operator.
var SmallCases = []Case{
	{"functions", functions},
	{"broadcasts", broadcasts},
	{"long element-wise chains", chains},
	{"reductions", reductions},
	{"rearrangements", rearrangements},
	{"gathers", gathers},
	{"softmax and loss", losses},
	{"random numbers", func(b *builder) {
		counter := b.given(graph.Shape{graph.CounterSize}, []float32{3, 65535, 9})
		b.compare(b.Uniform(1<<63+5, counter, graph.Shape{1027}), b.Uniform(7, counter, graph.Shape{2}))
	}},
	{"products", products},
	{Tiles, tiles},
	{LightWork, lightWork},
	{"convolutions", convolutions},
	{"pooling", pooling},
	{"frozen tensors", frozenTensors},
	{"attention", attention},
	{"cross-entropy in chunks", crossEntropy},
}

// functions is the case that runs every element-wise operator on values from the whole range of float32.
func functions(b *builder) {
	infinity := float32(math.Inf(1))
	x := []float32{0, float32(math.Copysign(0, -1)), 1, infinity, -infinity, float32(math.NaN()),
		88.72, 88.73, -103.9, -104, -87.4, 9.1, -3.95}
	// These values test the rounding to float16 and bfloat16.
	x = append(x, 0x1p-149, 0x3p-149, 0x1p-25, 0x3p-25, 2049, 2051, 257, 259, 65519, 65520, math.MaxFloat32)
	special := len(x)
	for bits := uint64(0); bits < 1<<32; bits += 1_000_003 {
		x = append(x, math.Float32frombits(uint32(bits)), float32(8*b.rng.NormFloat64()))
	}
	other := slices.Clone(x)
	b.rng.Shuffle(len(x)-special, func(i, j int) {
		other[special+i], other[special+j] = other[special+j], other[special+i]
	})
	for i := range special * special {
		x, other = append(x, x[i/special]), append(other, x[i%special])
	}
	operands := []graph.Value{b.given(graph.Shape{len(x)}, x), b.given(graph.Shape{len(x)}, other), b.noise(len(x))}
	for i, op := range graph.Elementwise {
		count := 1
		if op == graph.Where {
			count = 3
		} else if i <= slices.Index(graph.Elementwise, graph.Equal) || op == graph.ReluGrad || op == graph.Remainder {
			count = 2
		}
		b.compare(b.Map(op, operands[:count]...))
	}
}

func broadcasts(b *builder) {
	for _, whole := range []graph.Shape{{3, 5, 7}, {4, 8, 12}, {2, 2, 9000}, {5, 1030, 2}} {
		for _, part := range []graph.Shape{{}, {whole[2]}, {whole[1], 1}, {whole[0], 1, 1}, {whole[0], 1, whole[2]}} {
			b.differentiate(b.Div(b.Sub(b.param(whole...), b.param(part...)), b.param(part...)))
		}
	}
}

// chains builds element-wise work with more inputs, instructions and live values than one fused step can hold.
func chains(b *builder) {
	live := []graph.Value{b.param(37, 41)}
	for i := range 40 {
		op := []graph.Op{graph.Tanh, graph.Sigmoid, graph.Erf, graph.Relu, graph.Sin, graph.Cos}[i%6]
		x := b.Map(op, live[b.rng.IntN(len(live))])
		live = append(live, b.Add(b.Mul(x, live[len(live)-1]), b.param(41)))
	}
	b.differentiate(live[len(live)-1])
}

func reductions(b *builder) {
	for _, s := range [][3]int{
		{3, 2, 1}, {9, 63, 1}, {2, 64, 1}, {2, 97, 1}, {1, 12_345, 1},
		{2, 5, 3}, {3, 256, 17}, {2, 777, 36}, {1, 3, 2100}, {2, 4200, 3},
	} {
		b.differentiate(b.Sum(b.param(s[:]...), []int{1}))
		b.differentiate(b.Max(b.Mul(b.param(s[:]...), b.wholes(0, 1, s[:]...)), []int{1}))
		b.compare(b.BlockSquares(b.noise(s[:]...)))
	}
}

func rearrangements(b *builder) {
	for _, s := range []graph.Shape{{2, 3, 5, 7}, {4, 8, 12, 16}, {1, 33, 1, 70}} {
		for range 6 {
			axis := b.rng.IntN(4)
			long := b.Concat(axis, b.param(s...), b.param(s...), b.param(s...))
			part := b.Slice(long, axis, s[axis], s[axis], []int{1, 2, -1}[b.rng.IntN(3)])
			b.differentiate(b.Transpose(b.Reshape(b.Transpose(part, b.rng.Perm(4)), s), b.rng.Perm(4)))
		}
	}
}

func gathers(b *builder) {
	for _, s := range [][4]int{{1, 7, 1, 3}, {3, 5, 33, 70}, {1, 40, 164, 200}, {1, 3, 2, 4500}} {
		b.differentiate(b.Gather(b.param(s[:3]...), 1, b.wholes(-s[1], s[1]-1, s[3])))
		b.differentiate(b.Gather(b.param(s[:3]...), 1, b.wholes(-2*s[1], 2*s[1], s[3])))
	}
}

func losses(b *builder) {
	for _, s := range [][2]int{{1, 1}, {19, 10}, {9, 64}, {300, 77}, {2, 5000}} {
		masked := b.Map(graph.Where, b.wholes(0, 5, s[:]...), b.param(s[:]...), b.Constant(-200))
		b.differentiate(b.LogSoftmax(masked))
		b.differentiate(b.NegativeLogLikelihoodLoss(b.param(s[:]...), b.wholes(-1, s[1], s[0])))
	}
}

func products(b *builder) {
	for i, s := range [][3]int{
		{1, 1, 1}, {3, 5, 7}, {64, 16, 64}, {65, 17, 33}, {8, 256, 12}, {9, 257, 70}, {20, 772, 36}, {130, 40, 5},
	} {
		left, right := []int{s[0], s[1]}, []int{s[1], s[2]}
		if i&1 != 0 {
			slices.Reverse(left)
		}
		if i&2 != 0 {
			slices.Reverse(right)
		}
		b.differentiate(b.Gemm(b.param(left...), b.param(right...), b.param(s[2]), i&1 != 0, i&2 != 0))
	}
	heads := func() graph.Value { return b.Transpose(b.param(2, 20, 3, 12), []int{0, 2, 1, 3}) }
	b.differentiate(b.MatMul(b.MatMul(heads(), b.Transpose(heads(), []int{0, 1, 3, 2})), heads()))
	// A sum that underflows to -0 keeps its sign only if the back end adds no padding terms to it.
	tiny := func(v float32) graph.Value { return b.given(graph.Shape{5, 5}, slices.Repeat([]float32{v}, 25)) }
	b.compare(b.Gemm(tiny(-1e-30), tiny(1e-30), graph.None, false, false))
}

func largeProducts(b *builder) {
	for _, s := range [][3]int{{250, 20, 1020}, {2040, 9, 60}, {2001, 7, 31}, {380, 260, 381}, {40, 1300, 24}} {
		b.compare(b.Gemm(b.noise(s[0], s[1]), b.noise(s[2], s[1]), b.noise(s[2]), false, true))
	}
	const depth = 256*2200 + 3 // more blocks than a GPU takes in one wave
	b.compare(b.Gemm(b.noise(3, depth), b.noise(depth, 2), b.noise(2), false, false))
}

func tiles(b *builder) {
	const rows, cols = 132, 68
	for _, s := range [][3]int{{rows, 36, cols}, {rows - 1, 19, cols - 1}} {
		b.compare(b.Gemm(b.noise(s[0], s[1]), b.noise(s[2], s[1]), b.noise(s[2]), false, true),
			b.Gemm(b.noise(s[1], s[0]), b.noise(s[1], s[2]), graph.None, true, false))
	}
	b.compare(b.Gemm(b.noise(rows, 8), b.frozen(codec.BF16, cols, 8), graph.None, false, true),
		b.MatMul(b.noise(rows, 8), b.frozen(codec.F16, 8, cols)),
		b.Gemm(b.noise(5, 777), b.noise(777, 8), b.noise(8), false, false))
}

// normalized normalises each channel of x over the other axes, as batch normalisation does.
func (b *builder) normalized(x graph.Value, axes ...int) graph.Value {
	centred := b.Sub(x, b.Mean(x, axes))
	variance := b.Mean(b.Mul(centred, centred), axes)
	return b.Mul(centred, b.Div(b.param(b.Shape(variance)...), b.Map(graph.Sqrt, b.Add(variance, b.Constant(1e-5)))))
}

// normalizedConvolution differentiates a padded convolution with a normalised result.
func (b *builder) normalizedConvolution(batch, filters, side int) {
	same := graph.Window{Kernel: [2]int{3, 3}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Pad: [2]int{1, 1}}
	x := b.Conv(b.param(batch, 1, side, side), b.param(filters, 1, 3, 3), graph.None, same, 1, [2]int{side, side})
	b.differentiate(b.Relu(b.normalized(x, 0, 2, 3)))
}

func lightWork(b *builder) {
	b.normalizedConvolution(3, 9, 10)
	b.differentiate(b.normalized(b.param(300, 20), 0))
	for _, cols := range []int{8, 7} { // the products are so narrow that a GPU divides them along k
		b.compare(b.normalized(b.Gemm(b.noise(9, 2100), b.noise(2100, cols), b.noise(cols), false, false), 0))
	}
	b.compare(b.Sum(b.Transpose(b.noise(5, 3), []int{1, 0}), []int{1}), b.BlockSquares(b.noise(4100)))
}

func largeNorms(b *builder) {
	b.normalizedConvolution(260, 8, 4)
	b.normalizedConvolution(8, 24, 18)
	b.differentiate(b.normalized(b.param(2100, 20), 0))
	b.differentiate(b.normalized(b.param(9, 4400), 0))
}

// randomLightWork builds random graphs of light operators, whose steps depend on each other in every way.
func randomLightWork(b *builder) {
	for _, side := range []int{6, 12, 72, 96} {
		live := []graph.Value{b.param(side, side), b.param(side, side)}
		pick := func() graph.Value { return live[max(len(live)-1-b.rng.IntN(5), 0)] }
		for range 30 {
			x, axis, cut := pick(), b.rng.IntN(2), 1+b.rng.IntN(side-1)
			switch b.rng.IntN(5) {
			case 0:
				x = b.Transpose(x, []int{1, 0})
			case 1:
				x = b.Concat(axis, b.Slice(x, axis, cut, side-cut, 1), b.Slice(pick(), axis, 0, cut, 1))
			case 2, 3:
				x = b.Map(graph.Tanh, b.Mean(x, []int{axis}))
			}
			live = append(live, b.Map(graph.Tanh, b.Sub(b.Mul(x, pick()), live[len(live)-1])))
		}
		b.differentiate(live[len(live)-1])
	}
}

// window returns a random window, with the sizes of its operand and its result.
func (b *builder) window() (w graph.Window, in, out [2]int) {
	for axis := range in {
		w.Kernel[axis], w.Stride[axis] = 1+b.rng.IntN(3), 1+b.rng.IntN(3)
		w.Dilation[axis], w.Pad[axis] = 1+b.rng.IntN(2), b.rng.IntN(3)
		in[axis] = 1 + b.rng.IntN(12)
		out[axis] = in[axis]/w.Stride[axis] + 1
	}
	return w, in, out
}

func convolutions(b *builder) {
	same := graph.Window{Kernel: [2]int{3, 3}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Pad: [2]int{1, 1}}
	x := b.Relu(b.Conv(b.param(5, 3, 8, 8), b.param(32, 3, 3, 3), b.param(32), same, 1, [2]int{8, 8}))
	x = b.Sub(x, b.Mean(x, []int{0, 2, 3}))
	b.differentiate(b.Conv(x, b.param(20, 32, 3, 3), graph.None, same, 1, [2]int{8, 8}))
	for range 16 {
		w, in, out := b.window()
		groups, batch, channels, filters := 1+b.rng.IntN(2), 1+b.rng.IntN(3), 1+b.rng.IntN(9), 1+b.rng.IntN(12)
		weights := func() graph.Value { return b.param(groups*filters, channels, w.Kernel[0], w.Kernel[1]) }
		images := b.param(batch, groups*channels, in[0], in[1])
		b.differentiate(b.Conv(images, weights(), b.param(groups*filters), w, groups, out))
		b.differentiate(b.ConvTranspose(b.param(batch, groups*filters, out[0], out[1]), weights(), w, groups, in))
	}
}

func pooling(b *builder) {
	for range 16 {
		w, in, out := b.window()
		shape := []int{1 + b.rng.IntN(2), 1 + b.rng.IntN(40), in[0], in[1]}
		b.differentiate(b.Pool(graph.SumPool, b.param(shape...), w, out))
		b.trained = []graph.Value{b.wholes(-2, 2, shape...)} // with many ties
		b.differentiate(b.Pool(graph.MaxPool, b.trained[0], w, out))
		awkward := b.Div(b.Mul(b.wholes(0, 1, shape...), b.wholes(-1, 0, shape...)), b.wholes(0, 9, shape...))
		b.compare(b.Pool(graph.MaxPool, awkward, w, out))
	}
}
