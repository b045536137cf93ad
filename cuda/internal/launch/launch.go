// Package launch compiles a graph.Plan into launches of the kernels in cuda/kernels. Each launch has a description: a
// struct of arguments, in the memory layout that the kernel reads. The package never calls the driver. Its choices of
// tiles and splits decide the speed, and must never change a bit of a result.
package launch

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/assay/assay/internal/engine/graph"
)

// Workspace is the device memory that holds what one launch of a step passes to the next, such as the partial sums that
// the fold kernel adds up.
const Workspace = graph.Constants - 1

// A Launch is one run of a kernel, on a one-dimensional grid of thread blocks.
type Launch struct {
	Kernel               string
	FirstBlock, Blocks   int
	Threads, SharedBytes int
	Description          []byte
	// Step is the index of the plan's step that the launch belongs to.
	Step int
	// After lists the earlier launches that must end before this one starts. Any order that respects these lists gives
	// the same result.
	After []int
}

// A Program is a list of launches. The host does not have to do anything between them.
type Program struct {
	Launches      []Launch
	WorkspaceSize int // in values
}

// A Device holds what Compile needs to know about a GPU.
type Device struct {
	Multiprocessors int
	// Spaces holds the device address at which each space starts. Every address is a multiple of 16, and so is the size
	// of every space's allocation.
	Spaces map[graph.Space]uint64
	// Tile, unless empty, names the kernel that computes every product. Checks use it to reach each of TileNames.
	Tile string
	// LaunchWork is the most multiply-adds that one launch may give each multiprocessor, or 0 for the default.
	LaunchWork int
}

// defaultLaunchWork takes a multiprocessor some tens of milliseconds. A card that drives a display ends any launch that
// takes more than about two seconds.
const defaultLaunchWork = 1 << 32

type compiler struct {
	Device
	Program
	plan *graph.Plan
	// scratch is the part of the workspace that the current step uses.
	scratch graph.Extent
	err     error
}

// Compile returns the launches that run a plan. WorkspaceSize does not depend on the addresses in d, so a first call
// without addresses tells the caller how much memory to reserve.
func Compile(plan *graph.Plan, d Device) (*Program, error) {
	c := &compiler{Device: d, plan: plan}
	if c.LaunchWork == 0 {
		c.LaunchWork = defaultLaunchWork
	}
	var order ordering
	for i := range plan.Steps {
		step, first := &plan.Steps[i], len(c.Launches)
		compile, known := operators[step.Op]
		if !known {
			return nil, fmt.Errorf("the CUDA back end has no operator %s", step.Op)
		}
		c.scratch = graph.Extent{Place: graph.Place{Space: Workspace, Offset: c.nextScratch()}}
		compile(c, step)
		if c.err != nil {
			return nil, c.err
		}
		for n := first; n < len(c.Launches); n++ {
			c.Launches[n].Step, c.Launches[n].After = i, []int{n - 1}
		}
		c.Launches[first].After = order.add(step, c.scratch, len(c.Launches)-1)
	}
	return &c.Program, nil
}

// count converts n to the kernels' 32-bit counts. It fails the compilation if n is 2^31 or more.
func (c *compiler) count(n int) uint32 {
	if n > math.MaxInt32 {
		c.err = fmt.Errorf("one of the model's tensors has %d values, and the limit on a GPU is 2^31; "+
			"make the batch or the model smaller", n)
	}
	return uint32(n)
}

func (c *compiler) address(at graph.Place) uint64 {
	return c.Spaces[at.Space] + uint64(at.Offset*c.plan.Element(at).Bytes())
}

// addresses returns the device addresses of up to seven places. The entries for missing places are 0.
func (c *compiler) addresses(places []graph.Place) (all [7]uint64) {
	for i, at := range places {
		all[i] = c.address(at)
	}
	return all
}

// nextScratch returns where the next step's part of the workspace starts. Steps take their parts from a ring, so that
// neighbouring steps can run at once.
func (c *compiler) nextScratch() int {
	const ringValues = 1 << 17 // for each multiprocessor
	if next := c.scratch.Offset + c.scratch.Size; next < c.Multiprocessors*ringValues {
		return next
	}
	return 0
}

// workspace reserves memory until the end of the current step.
func (c *compiler) workspace(size int) graph.Place {
	const alignment = 64
	at := graph.Place{Space: Workspace, Offset: c.scratch.Offset + c.scratch.Size}
	c.scratch.Size += pieces(int(c.count(size)), alignment) * alignment
	c.WorkspaceSize = max(c.WorkspaceSize, c.scratch.Offset+c.scratch.Size)
	return at
}

// Describe encodes the description of a launch, which must be a struct of a fixed size.
func Describe(description any) []byte {
	encoded, err := binary.Append(nil, binary.LittleEndian, description)
	if err != nil {
		panic(err)
	}
	return encoded
}

// launch adds the launches that run all the blocks of l. blockWork is the number of multiply-adds, or of similar steps,
// in one block. Work that would take too long in one launch is cut into several.
func (c *compiler) launch(l Launch, blockWork int, description any) {
	// Blocks that run side by side end together, so there is no gain in launching fewer than fill the device.
	const leastEach, mostLaunches = 4, 1 << 20
	blocks, most := int(c.count(l.Blocks)), c.Multiprocessors*max(c.LaunchWork/blockWork, leastEach)
	if len(c.Launches)+blocks/most > mostLaunches {
		c.err = fmt.Errorf("the model takes over %d launches on a GPU; make the batch or the model smaller",
			mostLaunches)
		blocks = 1
	}
	l.Description = Describe(description)
	for ; l.FirstBlock < blocks; l.FirstBlock += most {
		l.Blocks = min(most, blocks-l.FirstBlock)
		c.Launches = append(c.Launches, l)
	}
}

const threads, warp = 256, 32

// each launches a kernel with at least count threads, each of which reads about the given number of values.
func (c *compiler) each(kernel string, count, reads int, description any) {
	const readWork = 32 // a multiprocessor does about this many multiply-adds in the time of one read
	team := threads
	if count < c.Multiprocessors*threads { // spread little work over more multiprocessors
		team = 2 * warp
	}
	c.count(count)
	c.launch(Launch{Kernel: kernel, Blocks: pieces(count, team), Threads: team}, team*reads*readWork, description)
}

func pieces(n, size int) int { return (n + size - 1) / size }

func flag(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}
