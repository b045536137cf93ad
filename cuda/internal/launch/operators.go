package launch

import (
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/random"
	"github.com/assay/assay/internal/engine/stride"
)

var operators = map[graph.Op]func(*compiler, *graph.Step){
	graph.Product:   (*compiler).product,
	graph.Fused:     (*compiler).fused,
	graph.Copy:      (*compiler).copy,
	graph.Clear:     (*compiler).clear,
	graph.Uniform:   (*compiler).uniform,
	graph.ReduceSum: (*compiler).sum,

	graph.MaxPool:     (*compiler).pool,
	graph.MaxPoolGrad: (*compiler).pool,
	graph.SumPool:     (*compiler).pool,
	graph.SumPoolGrad: (*compiler).pool,

	graph.ReduceMax:      func(c *compiler, s *graph.Step) { c.along("maxAcross", s, s.Outer*s.Inner, 1) },
	graph.Gather:         func(c *compiler, s *graph.Step) { c.along("gather", s, s.Outer*s.Picks*s.Inner, 1) },
	graph.GatherGrad:     (*compiler).gatherGrad,
	graph.LogSoftmax:     func(c *compiler, s *graph.Step) { c.along("logSoftmax", s, s.Outer, warp) },
	graph.LogSoftmaxGrad: func(c *compiler, s *graph.Step) { c.along("logSoftmaxGrad", s, s.Outer, warp) },

	graph.NegativeLogLikelihoodLoss: func(c *compiler, s *graph.Step) { c.along("labelLoss", s, s.Outer, 1) },
	graph.NegativeLogLikelihoodLossGrad: func(c *compiler, s *graph.Step) {
		c.along("labelLossGrad", s, s.Outer*s.Length, 1)
	},
}

// along launches a kernel whose description is the struct Axes. It starts the given number of teams, each of team
// threads.
func (c *compiler) along(kernel string, s *graph.Step, teams, team int) {
	in := c.addresses(s.In)
	c.each(kernel, teams*team, struct {
		In                                    [2]uint64
		Out                                   uint64
		Count, Outer, Length, Inner, Picks, _ uint32
	}{
		In: [2]uint64(in[:]), Out: c.address(s.Out[0]),
		Count: uint32(teams), Outer: uint32(s.Outer), Length: uint32(s.Length),
		Inner: uint32(s.Inner), Picks: uint32(s.Picks),
	})
}

// gatherGrad launches the gradient of a Gather, in which every warp scans all the indices. It refuses a step so large
// that it would occupy the device for far longer than the job pays for.
func (c *compiler) gatherGrad(s *graph.Step) {
	const maxLooks = 1 << 33
	warps := s.Outer * s.Length * pieces(s.Inner, warp)
	if warps*pieces(s.Picks, warp) > maxLooks {
		c.err = fmt.Errorf("the gradient of picking %d of %d entries is too slow on a GPU; lower batch_size",
			s.Picks, s.Length)
	}
	c.along("gatherGrad", s, warps, warp)
}

func (c *compiler) sum(s *graph.Step) {
	switch size, blocks := s.Outer*s.Inner, pieces(s.Length, blockK); {
	case s.Inner == 1:
		c.along("sumAlong", s, s.Outer, warp)
	case blocks == 1:
		c.along("sumAcross", s, size, 1)
	default:
		parts := *s
		parts.Out = []graph.Place{c.workspace(blocks * size)}
		c.along("sumAcross", &parts, blocks*size, 1)
		c.each("fold", size, fold{
			Parts: c.address(parts.Out[0]), C: c.target(s.Out[0], rowMajor(1, 1, size), 0),
			Size: uint32(size), PartCount: uint32(blocks),
		})
	}
}

func (c *compiler) fused(s *graph.Step) {
	const apart, inQuad, allSame = 0, 1, 2
	type input struct {
		Values       uint64
		Hold, Period divisor
		Spread, _    uint32
	}
	type instruction struct {
		Out           uint64
		Op            uint32
		Args          [3]uint32
		Result, Quads uint32
	}
	d := struct {
		Size, InputCount, InstructionCount, _ uint32
		Inputs                                [graph.MaxFusedInputs]input
		Instructions                          [graph.MaxInstructions]instruction
	}{Size: c.count(s.Outer), InputCount: uint32(len(s.In)), InstructionCount: uint32(len(s.Instructions))}
	for i, r := range s.Repeats {
		d.Inputs[i] = input{
			Values: c.address(s.In[i]), Hold: divideBy(r.Hold), Period: divideBy(r.Period), Spread: apart,
		}
		if r.Period == 1 || r.Hold%4 == 0 {
			d.Inputs[i].Spread = allSame
		} else if r.Hold == 1 && inQuads(s.In[i], stride.Along(r.Period, 1)) {
			d.Inputs[i].Spread = inQuad
		}
	}
	for i, in := range s.Instructions {
		packed := &d.Instructions[i]
		packed.Op, packed.Result = uint32(slices.Index(graph.Elementwise, in.Op)), uint32(in.Result)
		for k, register := range in.Args {
			packed.Args[k] = uint32(register)
		}
		if in.Out >= 0 {
			packed.Out, packed.Quads = c.address(s.Out[in.Out]), flag(inQuads(s.Out[in.Out], stride.Along(s.Outer, 1)))
		}
	}
	const quadBytes, maxSharedBytes = 16, 48 << 10
	team := 128
	for team*s.Registers*quadBytes > maxSharedBytes {
		team /= 2
	}
	c.launch(Launch{
		Kernel: "fused", Blocks: pieces(s.Outer, 4*team), Threads: team, SharedBytes: team * s.Registers * quadBytes,
	}, d)
}

func (c *compiler) copy(s *graph.Step) {
	type axis struct {
		Length   divisor
		From, To int32
	}
	quads, count := inQuads(s.In[0], s.From) && inQuads(s.Out[0], s.To), s.To.Size()
	d := struct {
		From, To                   uint64
		Count, Quads, AxisCount, _ uint32
		Axes                       [32]axis
	}{From: c.address(s.In[0]), To: c.address(s.Out[0]), Quads: flag(quads), AxisCount: uint32(len(s.To))}
	for i := range s.To {
		from, to := s.From[len(s.To)-1-i], s.To[len(s.To)-1-i]
		d.Axes[i] = axis{Length: divideBy(to.Length), From: int32(from.Stride), To: int32(to.Stride)}
		if i == 0 && quads {
			d.Axes[i], count = axis{divideBy(to.Length / 4), 4, 4}, count/4
		}
	}
	d.Count = uint32(count)
	c.each("copy", count, d)
}

func (c *compiler) clear(s *graph.Step) {
	count, quads := s.Outer, inQuads(s.Out[0], stride.Along(s.Outer, 1))
	if quads {
		count /= 4
	}
	c.each("clear", count, struct {
		To           uint64
		Count, Quads uint32
	}{c.address(s.Out[0]), uint32(count), flag(quads)})
}

func (c *compiler) uniform(s *graph.Step) {
	c.each("uniform", pieces(s.Outer, 4), struct {
		Counter, Out, Key uint64
		Purpose, Size     uint32
	}{
		Counter: c.address(s.In[0]), Out: c.address(s.Out[0]), Key: s.Seed,
		Purpose: uint32(random.Dropout.Nth(s.Stream)), Size: uint32(s.Outer),
	})
}

func (c *compiler) pool(s *graph.Step) {
	type slide struct {
		In, Out, Stride       divisor
		Kernel, Dilation, Pad int32
	}
	var d struct {
		X, Y, DY, Out  uint64
		Count, Largest uint32
		Channels       divisor
		Slides         [2]slide
		_              uint32
	}
	w, in := s.Window, c.addresses(s.In)
	for axis := range d.Slides {
		c.count(s.Plane[axis] + s.Pooled[axis]*w.Stride[axis] + w.Kernel[axis]*w.Dilation[axis] + w.Pad[axis])
		d.Slides[axis] = slide{
			In: divideBy(s.Plane[axis]), Out: divideBy(s.Pooled[axis]), Stride: divideBy(w.Stride[axis]),
			Kernel: int32(w.Kernel[axis]), Dilation: int32(w.Dilation[axis]), Pad: int32(w.Pad[axis]),
		}
	}
	kernel, result := "pool", s.Pooled
	d.X = in[0]
	if s.Op == graph.MaxPoolGrad || s.Op == graph.SumPoolGrad {
		kernel, result = "poolGrad", s.Plane
		d.DY, d.X, d.Y = in[0], in[1], in[2]
	}
	count := s.Outer * result[0] * result[1] * s.Inner
	d.Out, d.Count, d.Channels = c.address(s.Out[0]), uint32(count), divideBy(s.Inner)
	d.Largest = flag(s.Op == graph.MaxPool || s.Op == graph.MaxPoolGrad)
	c.each(kernel, count, d)
}
