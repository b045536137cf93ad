// Package launch turns a plan into launches of the kernels in cuda/kernels, each with a description in
// the layout that its kernel reads. It calls no driver. Its choices of tiles and splits decide speed,
// and must never move a bit.
package launch

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/stride"
)

// Workspace holds the sums of blocks that are taken side by side, until they are added up.
const Workspace = graph.Constants - 1

// A Launch is one run of a kernel, in one dimension.
type Launch struct {
	Kernel                       string
	Blocks, Threads, SharedBytes int
	Description                  int // where that starts in Descriptions
}

// A Program is launches to run in order. Nothing is needed from the host between them.
type Program struct {
	Launches      []Launch
	Descriptions  []byte
	WorkspaceSize int // in values
}

// A Device is what the launches must know of one.
type Device struct {
	Multiprocessors int
	// Spaces has the address at which each starts, a multiple of 16.
	Spaces map[graph.Space]uint64
}

type compiler struct {
	Device
	Program
	err error
}

// Compile returns the launches of a plan. WorkspaceSize does not depend on the addresses, so a first call
// without them tells how much to reserve.
func Compile(plan *graph.Plan, d Device) (*Program, error) {
	c := &compiler{Device: d}
	for _, size := range append([]int{plan.ArenaSize, plan.ResultSize}, plan.PortSizes...) {
		c.count(size)
	}
	for i := 0; i < len(plan.Steps) && c.err == nil; i++ {
		step := &plan.Steps[i]
		compile, known := operators[step.Op]
		if !known {
			return nil, fmt.Errorf("the CUDA back end has no operator %s", step.Op)
		}
		compile(c, step)
	}
	return &c.Program, c.err
}

// count narrows a number to what the kernels count in.
func (c *compiler) count(n int) uint32 {
	if n > math.MaxInt32 {
		c.err = fmt.Errorf("it takes %d values or threads at once, and the kernels count to 2^31; make the batch or the model smaller", n)
	}
	return uint32(n)
}

func (c *compiler) address(at graph.Place) uint64 { return c.Spaces[at.Space] + 4*uint64(at.Offset) }

// addresses has 0 for the places that are missing.
func (c *compiler) addresses(places []graph.Place) (all [3]uint64) {
	for i, at := range places {
		all[i] = c.address(at)
	}
	return all
}

func (c *compiler) workspace(size int) graph.Place {
	c.WorkspaceSize = max(c.WorkspaceSize, int(c.count(size)))
	return graph.Place{Space: Workspace}
}

func (c *compiler) launch(l Launch, description any) {
	const alignment = 16
	c.count(l.Blocks)
	c.Descriptions = append(c.Descriptions, make([]byte, -len(c.Descriptions)&(alignment-1))...)
	l.Description = len(c.Descriptions)
	c.Descriptions, _ = binary.Append(c.Descriptions, binary.LittleEndian, description) // all have a fixed size
	c.Launches = append(c.Launches, l)
}

const threads, warp = 256, 32

// each launches at least so many threads.
func (c *compiler) each(kernel string, count int, description any) {
	c.count(count)
	c.launch(Launch{Kernel: kernel, Blocks: pieces(count, threads), Threads: threads}, description)
}

func pieces(n, size int) int { return (n + size - 1) / size }

func flag(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}

// A divisor gives n / Value as (n*Magic>>32 + n) >> Shift, for n below 2^31. See Granlund and Montgomery,
// "Division by Invariant Integers using Multiplication", 1994.
type divisor struct{ Value, Magic, Shift uint32 }

func divideBy(n int) divisor {
	shift := bits.Len(uint(n - 1))
	return divisor{uint32(n), uint32((1<<shift-n)<<32/n + 1), uint32(shift)}
}

type walk struct {
	Lengths [graph.MaxProductAxes - 1]divisor
	Strides [graph.MaxProductAxes]int32
}

func (c *compiler) walk(w stride.Walk) (packed walk) {
	c.count(w.Size())
	for i := range packed.Strides {
		axis := stride.Axis{Length: 1}
		if i < len(w) {
			axis = w[len(w)-1-i]
		}
		if packed.Strides[i] = int32(axis.Stride); i < len(packed.Lengths) {
			packed.Lengths[i] = divideBy(axis.Length)
		}
	}
	return packed
}

// inQuads reports whether every four positions of a walk are neighbours on a boundary of 16 bytes,
// wherever the other walks lead.
func inQuads(at graph.Place, along stride.Walk, others ...stride.Walk) bool {
	if inner := along.Inner(); at.Offset%4 != 0 || inner.Stride != 1 || inner.Length%4 != 0 {
		return false
	}
	for _, w := range append(others, along[:len(along)-1]) {
		for _, axis := range w {
			if axis.Stride%4 != 0 {
				return false
			}
		}
	}
	return true
}
