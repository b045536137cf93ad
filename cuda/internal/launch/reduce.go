package launch

import (
	"slices"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/stride"
)

type axes struct {
	In                                          [2]uint64
	Out                                         [3]uint64
	Count, Outer, Length, Inner, Picks, Element uint32
}

// axes describes a step for a kernel that works along an axis, with count threads or warps.
func (c *compiler) axes(s *graph.Step, count int) axes {
	c.count(s.Outer * max(s.Length, s.Picks, 1) * max(s.Inner, 1))
	in, out := c.addresses(s.In), c.addresses(s.Out)
	return axes{
		In: [2]uint64(in[:]), Out: [3]uint64(out[:]),
		Count: uint32(count), Outer: uint32(s.Outer), Length: uint32(s.Length), Inner: uint32(s.Inner),
		Picks: uint32(s.Picks), Element: elements[c.plan.Element(s.In[0])],
	}
}

// byThread launches a kernel that takes an axes, with count threads that each read the given number of values.
func (c *compiler) byThread(kernel string, s *graph.Step, count, reads int) {
	c.each(kernel, count, reads, c.axes(s, count))
}

// byWarp is like byThread for a kernel that works by warps.
func (c *compiler) byWarp(kernel string, s *graph.Step, count, reads int) {
	c.each(kernel, count*warp, pieces(reads, warp), c.axes(s, count))
}

// inStages splits a reduction in two. The first stage leaves the given number of partial results for each output in the
// workspace, and the second stage reads them.
func (c *compiler) inStages(s *graph.Step, parts int) (first, second *graph.Step) {
	partial := []graph.Place{c.workspace(parts * s.Outer * s.Inner)}
	first, second = new(*s), new(*s)
	first.Out, second.In, second.Length = partial, partial, parts
	return first, second
}

func (c *compiler) sum(s *graph.Step) {
	if s.Inner > 1 {
		c.sumAcross(s)
		return
	}
	if s.Length <= blockK && s.Outer*s.Length <= smallValues {
		c.sumShort(s, s.Length, 1)
		return
	}
	blocks := pieces(s.Length, graph.SumBlock)
	if blocks == 1 {
		c.byWarp("sumAlong", s, s.Outer, s.Length)
		return
	}
	first, second := c.inStages(s, blocks)
	c.byWarp("sumAlong", first, s.Outer*blocks, graph.SumBlock)
	c.byThread("totalBlocks", second, s.Outer, blocks)
}

// shortRowThreads is the number of threads that sum one row in the kernel sumShort.
const shortRowThreads = 8

type shortRows struct {
	In, Out                             uint64
	Rows, Length, RowStride, TermStride uint32
}

// sumShort sums rows of at most one block each, whose starts and terms lie the given strides apart.
func (c *compiler) sumShort(s *graph.Step, rowStride, termStride int) {
	const mostSmall = 1 << 15
	count, size := pieces(s.Outer*shortRowThreads, warp)*warp, int(c.count(s.Outer*s.Length))
	c.each("sumShort", count, pieces(s.Length, shortRowThreads), shortRows{
		In: c.address(s.In[0]), Out: c.address(s.Out[0]),
		Rows: uint32(s.Outer), Length: uint32(s.Length), RowStride: uint32(rowStride), TermStride: uint32(termStride),
	})
	c.mayMerge(light{kind: kindSumShort, cols: count, each: 1, small: count <= smallValues && size <= mostSmall})
}

// sumTransposed sums the rows of a matrix that is stored column by column.
func (c *compiler) sumTransposed(s *graph.Step) { c.sumShort(s, 1, s.Outer) }

// onlyTransposesForSum reports whether a step is a transposition that only the next step reads, and that next step a
// sum which sumTransposed can take. That is how a plan sums each channel over the positions of an image. readers counts
// the reads of each tensor.
func onlyTransposesForSum(s, next *graph.Step, readers map[int]int) bool {
	const longest = 1024
	if s.Op != graph.Copy || next.Op != graph.ReduceSum || next.Inner != 1 || next.Length > longest ||
		len(s.Writes) == 0 || !slices.Equal(s.Writes, next.Reads) {
		return false
	}
	t, rows, length := s.Writes[0], next.Outer, next.Length
	return t.Space == graph.Arena && readers[t.Tensor] == 1 && t.Size == rows*length &&
		slices.Equal(s.From, stride.Walk{{Length: rows, Stride: 1}, {Length: length, Stride: rows}}) &&
		slices.Equal(s.To, stride.Walk{{Length: rows, Stride: length}, {Length: length, Stride: 1}})
}

func (c *compiler) sumAcross(s *graph.Step) {
	const mostTogether = 16 // the blocks of rows that one thread block can take, with a warp for each
	size, blocks := s.Outer*s.Inner, pieces(s.Length, blockK)
	alone := new(*s)
	alone.Picks = 1
	switch {
	case blocks == 1:
		c.byThread("sumAcross", alone, size, s.Length)
	case blocks <= mostTogether:
		alone.Picks = blocks
		l := Launch{Kernel: "sumAcross", Blocks: pieces(size, warp), Threads: blocks * warp}
		c.launch(l, l.Threads*blockK, c.axes(alone, size))
	default:
		first, _ := c.inStages(alone, blocks)
		c.byThread("sumAcross", first, blocks*size, blockK)
		c.fold(first.Out[0], blocks, s.Out[0], rowMajor(1, 1, size), 0, false)
		return
	}
	if s.Outer == 1 {
		c.mayMerge(light{kind: kindSumAcross, rows: s.Length, cols: s.Inner, local: s.In})
	}
}

func (c *compiler) max(s *graph.Step) {
	size, blocks := s.Outer*s.Inner, pieces(s.Length, graph.SumBlock)
	if blocks == 1 {
		c.byThread("maxAcross", s, size, s.Length)
		return
	}
	first, second := c.inStages(s, blocks)
	c.byThread("maxAcross", first, blocks*size, graph.SumBlock)
	second.Outer, second.Inner = 1, size
	c.max(second)
}

func (c *compiler) blockSquares(s *graph.Step) {
	row := new(*s)
	row.Outer, row.Length = 1, s.Outer
	blocks := pieces(s.Outer, graph.SumBlock)
	c.byWarp("blockSquares", row, blocks, graph.SumBlock)
	c.mayMerge(light{kind: kindSquares, cols: blocks * warp, each: 1})
}

func (c *compiler) softmaxLoss(s *graph.Step) {
	const valuesEach, mostThreads, valueWork = 16, 1024, 128
	team := min(pieces(s.Length, valuesEach*warp)*warp, mostThreads)
	c.launch(Launch{Kernel: "softmaxLoss", Blocks: s.Outer, Threads: team}, s.Length*valueWork, c.axes(s, s.Outer))
}

// sortRun is the number of picks that one thread block sorts for the gradient of a Gather.
const sortRun = 2048

// gatherGrad sorts the picks into the workspace, and then sums the gradient of each entry.
func (c *compiler) gatherGrad(s *graph.Step) {
	const keyValues, warpColumns, searchReads = 2, 4 * warp, 24
	runs, sorting, summing := pieces(s.Picks, sortRun), new(*s), new(*s)
	keys := c.workspace(runs * sortRun * keyValues)
	sorting.Out, summing.In = []graph.Place{keys}, []graph.Place{s.In[0], keys}
	c.launch(Launch{Kernel: "sortPicks", Blocks: runs, Threads: sortRun / 2}, sortRun*sortRun, c.axes(sorting, runs))
	c.byWarp("gatherGrad", summing, s.Outer*s.Length*pieces(s.Inner, warpColumns),
		runs*searchReads+pieces(s.Picks, s.Length)*warpColumns)
}
