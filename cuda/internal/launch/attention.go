package launch

import (
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/stride"
)

type attention struct {
	Q, K, V, Ranges, Grad, LogSums, Overlaps uint64
	Out                                      [2]uint64
	Slabs, Heads, Batch                      divisor
	Queries, Keys, KeyHeads, Width, Causal   uint32
	Scale                                    float32
	_                                        uint32
}

// attentionThreads is the size of a thread block of the attention kernels.
const attentionThreads = 128

// attention launches the kernels of an Attention or an AttentionGrad step.
func (c *compiler) attention(s *graph.Step) {
	const side, mostProducts = stride.AttentionBlock, 4
	h, slabs := s.Heads, pieces(s.Heads.Width, side)
	c.count(h.Batch * max(h.Queries, h.Keys) * h.QueryHeads * max(h.Width, 2))
	// run launches a kernel whose blocks each take some of own tokens, and visit up to all the other tokens.
	run := func(kernel string, own, other int, outputs []graph.Place) {
		in, out := c.addresses(s.In), c.addresses(outputs)
		blocks := pieces(own, side) * h.Batch * h.QueryHeads * slabs
		l := Launch{Kernel: kernel, Blocks: blocks, Threads: attentionThreads}
		c.launch(l, mostProducts*side*side*slabs*max(other, side), attention{
			Q: in[0], K: in[1], V: in[2], Ranges: in[3], Grad: in[4], LogSums: in[5], Overlaps: in[6],
			Out:   [2]uint64(out[:]),
			Slabs: divideBy(slabs), Heads: divideBy(h.QueryHeads), Batch: divideBy(h.Batch),
			Queries: uint32(h.Queries), Keys: uint32(h.Keys), KeyHeads: uint32(h.KeyHeads), Width: uint32(h.Width),
			Causal: flag(h.Causal), Scale: h.Scale,
		})
	}
	if s.Op == graph.Attention {
		run("attend", h.Queries, h.Keys, s.Out)
		return
	}
	run("attendQueryGrad", h.Queries, h.Keys, s.Out[:1])
	run("attendKeyGrad", h.Keys, h.Queries, s.Out[1:])
}
