// Package launch compiles a graph.Plan into launches of the kernels in cuda/kernels. Each launch has a description: a
// struct of arguments, in the memory layout that the kernel reads. The package never calls the driver. Its choices of
// tiles and splits decide the speed, and must never change a bit of a result.
package launch

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/stride"
)

// Workspace is the device memory that holds the partial sums of blocks that are computed in parallel, until the fold
// kernel adds them up.
const Workspace = graph.Constants - 1

// A Launch is one run of a kernel, on a one-dimensional grid of thread blocks.
type Launch struct {
	Kernel                       string
	Blocks, Threads, SharedBytes int
	Description                  int // the offset of the kernel's description in Program.Descriptions
}

// A Program is a list of launches to run in order. The host does not have to do anything between them.
type Program struct {
	Launches      []Launch
	Descriptions  []byte
	WorkspaceSize int // in values
}

// A Device holds what Compile needs to know about a GPU.
type Device struct {
	Multiprocessors int
	// Spaces holds the device address at which each space starts. Every address is a multiple of 16.
	Spaces map[graph.Space]uint64
}

type compiler struct {
	Device
	Program
	err error
}

// Compile returns the launches that run a plan. WorkspaceSize does not depend on the addresses in d, so a first call
// without addresses tells the caller how much memory to reserve.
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

// count converts n to the kernels' 32-bit counts. It fails the compilation if n is 2^31 or more.
func (c *compiler) count(n int) uint32 {
	if n > math.MaxInt32 {
		c.err = fmt.Errorf("the model takes %d values or threads at once, "+
			"and the kernels count to 2^31; make the batch or the model smaller", n)
	}
	return uint32(n)
}

func (c *compiler) address(at graph.Place) uint64 { return c.Spaces[at.Space] + 4*uint64(at.Offset) }

// addresses returns the device addresses of up to three places. The entries for missing places are 0.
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
	// Every description has a fixed size, so encoding it cannot fail.
	c.Descriptions, _ = binary.Append(c.Descriptions, binary.LittleEndian, description)
	c.Launches = append(c.Launches, l)
}

const threads, warp = 256, 32

// each launches a kernel with at least count threads.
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

// A divisor lets a kernel divide by a multiplication: for n below 2^31, n / Value is (n*Magic>>32 + n) >> Shift. See
// Granlund and Montgomery, "Division by Invariant Integers using Multiplication", 1994.
type divisor struct{ Value, Magic, Shift uint32 }

func divideBy(n int) divisor {
	shift := bits.Len(uint(n - 1))
	return divisor{Value: uint32(n), Magic: uint32((1<<shift-n)<<32/n + 1), Shift: uint32(shift)}
}

// A walk is a stride.Walk in the layout of the kernels' struct Walk, with the innermost axis first.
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
		packed.Strides[i] = int32(axis.Stride)
		if i < len(packed.Lengths) {
			packed.Lengths[i] = divideBy(axis.Length)
		}
	}
	return packed
}

// inQuads reports whether a kernel can move the walk along in quads: groups of four adjacent values that start on a
// 16-byte boundary. That must hold at every offset that the other walks add.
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
