package cpu

import (
	"slices"

	"github.com/assay/assay/internal/graph"
	"github.com/assay/assay/internal/kernel"
	"github.com/assay/assay/internal/random"
)

// A call is a step with its tensors.
type call struct {
	*graph.Step
	e       *kernel.Engine
	out     []float32
	in      [][]float32
	scratch [3][]float32 // which lasts from one step to the next
}

var operators = map[graph.Op]func(c *call){
	graph.Constant: func(c *call) {
		for i, v := range c.Values {
			c.out[i] = float32(v)
		}
	},
	graph.Uniform: func(c *call) {
		chance := c.in[0]
		random.Stream{
			Seed: c.Seed, Round: uint32(chance[0])<<16 | uint32(chance[1]), Slot: uint32(chance[2]), Purpose: random.Dropout.Nth(c.Stream),
		}.Uniform(c.out, 1)
	},
	graph.Identity: func(c *call) { copy(c.out, c.in[0]) },

	graph.Add:      binary((*kernel.Engine).Add),
	graph.Sub:      binary((*kernel.Engine).Sub),
	graph.Mul:      binary((*kernel.Engine).Mul),
	graph.Div:      binary((*kernel.Engine).Div),
	graph.Less:     binary((*kernel.Engine).Less),
	graph.Equal:    binary((*kernel.Engine).Equal),
	graph.Where:    elementwise(func(e *kernel.Engine, out []float32, in *[3][]float32) { e.Where(out, in[0], in[1], in[2]) }),
	graph.Relu:     unary((*kernel.Engine).Relu),
	graph.ReluGrad: binary((*kernel.Engine).ReluGrad),
	graph.Floor:    unary((*kernel.Engine).Floor),
	graph.Sqrt:     unary((*kernel.Engine).Sqrt),
	graph.Exp:      unary((*kernel.Engine).Exp),
	graph.Log:      unary((*kernel.Engine).Log),
	graph.Tanh:     unary((*kernel.Engine).Tanh),
	graph.Erf:      unary((*kernel.Engine).Erf),
	graph.Sigmoid:  unary((*kernel.Engine).Sigmoid),
	graph.Sin:      unary((*kernel.Engine).Sin),
	graph.Cos:      unary((*kernel.Engine).Cos),

	graph.Expand:     expand,
	graph.ReduceSum:  reduceSum,
	graph.ReduceMax:  reduceMax,
	graph.Transpose:  readView,
	graph.Slice:      readView,
	graph.SliceGrad:  writeView,
	graph.Concat:     concat,
	graph.Gather:     gather,
	graph.GatherGrad: gatherGrad,

	graph.Gemm:           gemm,
	graph.Conv:           func(c *call) { c.e.Conv(c.out, c.in[0], c.in[1], c.bias(), c.conv(c.In[0], c.Out)) },
	graph.ConvInputGrad:  func(c *call) { c.e.ConvInputGrad(c.out, c.in[0], c.in[1], c.conv(c.Out, c.In[0])) },
	graph.ConvWeightGrad: func(c *call) { c.e.ConvWeightGrad(c.out, c.in[0], c.in[1], c.conv(c.In[1], c.In[0])) },
	graph.MaxPool:        func(c *call) { c.e.MaxPool(c.out, c.in[0], c.conv(c.In[0], c.Out).Window) },
	graph.MaxPoolGrad:    func(c *call) { c.e.MaxPoolGrad(c.out, c.in[0], c.in[1], c.in[2], c.conv(c.Out, c.In[0]).Window) },
	graph.SumPool:        func(c *call) { c.e.SumPool(c.out, c.in[0], c.conv(c.In[0], c.Out).Window) },
	graph.SumPoolGrad:    func(c *call) { c.e.SumPoolGrad(c.out, c.in[0], c.conv(c.Out, c.In[0]).Window) },

	graph.LogSoftmax:     func(c *call) { c.e.LogSoftmax(c.out, c.in[0], lastAxis(c.Out)) },
	graph.LogSoftmaxGrad: func(c *call) { c.e.LogSoftmaxGrad(c.out, c.in[0], c.in[1], lastAxis(c.Out)) },
	graph.NegativeLogLikelihoodLoss: func(c *call) {
		clear(c.out)
		eachLabel(c.in[1], lastAxis(c.In[0]), func(row, entry int) { c.out[row] = -c.in[0][entry] })
	},
	graph.NegativeLogLikelihoodLossGrad: func(c *call) {
		clear(c.out)
		eachLabel(c.in[1], lastAxis(c.Out), func(row, entry int) { c.out[entry] = -c.in[0][row] })
	},
}

func unary(run func(e *kernel.Engine, dst, a []float32)) func(*call) {
	return elementwise(func(e *kernel.Engine, out []float32, in *[3][]float32) { run(e, out, in[0]) })
}

func binary(run func(e *kernel.Engine, dst, a, b []float32)) func(*call) {
	return elementwise(func(e *kernel.Engine, out []float32, in *[3][]float32) { run(e, out, in[0], in[1]) })
}

// elementwise runs a kernel a stretch at a time, each of whole repeats of the short operands.
func elementwise(run func(e *kernel.Engine, out []float32, in *[3][]float32)) func(*call) {
	const leastStretch = 2048
	return func(c *call) {
		period := 0
		for _, x := range c.in {
			if len(x) < len(c.out) {
				period = max(period, len(x))
			}
		}
		stretch, in := len(c.out), new([3][]float32)
		if period > 0 {
			stretch = min(stretch, (leastStretch+period-1)/period*period)
		}
		for i, x := range c.in {
			if in[i] = x; len(x) < stretch {
				c.scratch[i] = slices.Grow(c.scratch[i][:0], stretch)[:stretch]
				in[i] = repeat(c.scratch[i], x)
			}
		}
		for at := 0; at < len(c.out); at += stretch {
			for i, x := range c.in {
				if len(x) == len(c.out) {
					in[i] = x[at:]
				}
			}
			run(c.e, c.out[at:min(at+stretch, len(c.out))], in)
		}
	}
}

func lastAxis(o graph.Operand) int { return o.Shape[len(o.Shape)-1] }

func (c *call) bias() []float32 {
	if len(c.in) == 3 {
		return c.in[2]
	}
	return nil
}

func gemm(c *call) {
	m, n := c.Out.Shape[len(c.Out.Shape)-2], lastAxis(c.Out)
	batch := len(c.out) / (m * n)
	k := len(c.in[0]) / (batch * m)
	for i := range batch {
		c.e.Gemm(c.out[i*m*n:],
			kernel.Matrix{Data: c.in[0][i*m*k:], Rows: m, Cols: k, Transposed: c.TransA},
			kernel.Matrix{Data: c.in[1][i*k*n:], Rows: k, Cols: n, Transposed: c.TransB}, c.bias())
	}
}

// conv describes the step's window as it slides over the images x to give y.
func (c *call) conv(x, y graph.Operand) kernel.Conv {
	return kernel.Conv{
		Window: kernel.Window{In: [2]int(x.Shape[2:]), Out: [2]int(y.Shape[2:]), Kernel: c.Kernel, Stride: c.Stride, Dilation: c.Dilation, Pad: c.Pad},
		Batch:  x.Shape[0], Channels: x.Shape[1], Filters: y.Shape[1], Groups: c.Groups,
	}
}

// eachLabel visits the rows whose label is in range, with the entry it picks.
func eachLabel(labels []float32, classes int, visit func(row, entry int)) {
	for row, label := range labels {
		if label >= 0 && label < float32(classes) {
			visit(row, row*classes+int(label))
		}
	}
}
