package launch

import (
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/random"
	"github.com/assay/assay/internal/engine/stride"
)

var operators = map[graph.Op]func(*compiler, *graph.Step){
	graph.Product: (*compiler).product,
	graph.Fused:   (*compiler).fused,
	graph.Copy:    (*compiler).copy,
	graph.Clear:   (*compiler).clear,
	graph.Widen:   (*compiler).widen,
	graph.Uniform: (*compiler).uniform,

	graph.ReduceSum:    (*compiler).sum,
	graph.ReduceMax:    (*compiler).max,
	graph.BlockSquares: (*compiler).blockSquares,

	graph.MaxPool:     (*compiler).pool,
	graph.MaxPoolGrad: (*compiler).pool,
	graph.SumPool:     (*compiler).pool,
	graph.SumPoolGrad: (*compiler).pool,

	graph.Attention:     (*compiler).attention,
	graph.AttentionGrad: (*compiler).attention,

	graph.Gather:         func(c *compiler, s *graph.Step) { c.byThread("gather", s, s.Outer*s.Picks*s.Inner, 2) },
	graph.GatherGrad:     (*compiler).gatherGrad,
	graph.LogSoftmax:     func(c *compiler, s *graph.Step) { c.byWarp("logSoftmax", s, s.Outer, 3*s.Length) },
	graph.LogSoftmaxGrad: func(c *compiler, s *graph.Step) { c.byWarp("logSoftmaxGrad", s, s.Outer, 3*s.Length) },
	graph.SoftmaxLoss:    (*compiler).softmaxLoss,

	graph.NegativeLogLikelihoodLoss: func(c *compiler, s *graph.Step) { c.byThread("labelLoss", s, s.Outer, 2) },
	graph.NegativeLogLikelihoodLossGrad: func(c *compiler, s *graph.Step) {
		c.byThread("labelLossGrad", s, s.Outer*s.Length, 2)
	},
}

func (c *compiler) widen(s *graph.Step) { c.byThread("widenAll", s, s.Outer, 1) }

type copyAxis struct {
	Length   divisor
	From, To int32
}

type copying struct {
	From, To                   uint64
	Count, Quads, AxisCount, _ uint32
	Axes                       [32]copyAxis
}

func (c *compiler) copy(s *graph.Step) {
	c.reach(s.From)
	c.reach(s.To)
	quads, count := inQuads(s.In[0], s.From) && inQuads(s.Out[0], s.To), s.To.Size()
	d := copying{From: c.address(s.In[0]), To: c.address(s.Out[0]), Quads: flag(quads), AxisCount: uint32(len(s.To))}
	for i := range s.To {
		from, to := s.From[len(s.To)-1-i], s.To[len(s.To)-1-i]
		d.Axes[i] = copyAxis{Length: divideBy(to.Length), From: int32(from.Stride), To: int32(to.Stride)}
		if i == 0 && quads {
			d.Axes[i], count = copyAxis{divideBy(to.Length / 4), 4, 4}, count/4
		}
	}
	d.Count = uint32(count)
	c.each("copy", count, 4, d)
	// A copy does nothing but wait for memory, so a large one needs all the threads that its own kernel keeps running.
	if count <= c.Multiprocessors*mergedThreads {
		c.mayMerge(light{kind: kindCopy, cols: count, each: 1, small: count <= 2*mergedThreads})
	}
}

type clearing struct {
	To           uint64
	Count, Quads uint32
}

func (c *compiler) clear(s *graph.Step) {
	count, quads := int(c.count(s.Outer)), inQuads(s.Out[0], stride.Along(s.Outer, 1))
	if quads {
		count /= 4
	}
	c.each("clear", count, 4, clearing{c.address(s.Out[0]), uint32(count), flag(quads)})
	c.mayMerge(light{kind: kindClear, cols: count, each: 4 * fusedQuads})
}

type uniform struct {
	Counter, Out, Key uint64
	Purpose, Size     uint32
}

func (c *compiler) uniform(s *graph.Step) {
	c.each("uniform", pieces(s.Outer, 4), 4, uniform{
		Counter: c.address(s.In[0]), Out: c.address(s.Out[0]), Key: s.Seed,
		Purpose: uint32(random.Dropout.Nth(s.Stream)), Size: c.count(s.Outer),
	})
}

type slide struct {
	In, Out, Stride       divisor
	Kernel, Dilation, Pad int32
}

type pool struct {
	X, Y, Dy, Out  uint64
	Count, Largest uint32
	Channels       divisor
	Down, Across   slide
	_              uint32
}

func (c *compiler) pool(s *graph.Step) {
	w, in := s.Window, c.addresses(s.In)
	along := func(axis int) slide {
		c.count(s.Plane[axis] + s.Pooled[axis]*w.Stride[axis] + w.Kernel[axis]*w.Dilation[axis] + w.Pad[axis])
		return slide{
			In: divideBy(s.Plane[axis]), Out: divideBy(s.Pooled[axis]), Stride: divideBy(w.Stride[axis]),
			Kernel: int32(w.Kernel[axis]), Dilation: int32(w.Dilation[axis]), Pad: int32(w.Pad[axis]),
		}
	}
	d := pool{
		X: in[0], Out: c.address(s.Out[0]), Largest: flag(s.Op == graph.MaxPool || s.Op == graph.MaxPoolGrad),
		Channels: divideBy(s.Inner), Down: along(0), Across: along(1),
	}
	c.count(s.Outer * max(s.Plane[0]*s.Plane[1], s.Pooled[0]*s.Pooled[1]) * s.Inner)
	kernel, result := "pool", s.Pooled
	if s.Op == graph.MaxPoolGrad || s.Op == graph.SumPoolGrad {
		kernel, result = "poolGrad", s.Plane
		d.Dy, d.X, d.Y = in[0], in[1], in[2]
	}
	count := s.Outer * result[0] * result[1] * s.Inner
	d.Count = uint32(count)
	c.each(kernel, count, w.Kernel[0]*w.Kernel[1], d)
}

// Search is the description of the kernel that looks for a proof of work.
type Search struct {
	First, Target uint64
	Seed          blob.Hash
	Found         uint64 // the device address of the number of nonces to try, which the kernel lowers
}
