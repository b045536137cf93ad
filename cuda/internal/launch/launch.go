// Package launch compiles a graph.Plan into launches of the kernels in cuda/kernels. Each launch has a description: a
// struct of arguments, in the memory layout that the kernel reads. The package never calls the driver. Its choices of
// tiles, splits and merges decide the speed, and must never change a bit of a result.
package launch

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/assay/assay/internal/engine/graph"
)

// Pieces is the device memory that holds the table of the merged kernel's pieces.
const Pieces = graph.Constants - 1

// A Launch is one run of a kernel, on a one-dimensional grid of thread blocks.
type Launch struct {
	Kernel               string
	FirstBlock, Blocks   int
	Threads, SharedBytes int
	Description          []byte
	// After lists the earlier launches that must end before this one starts. Any order that respects these lists gives
	// the same result.
	After []int
}

// A Device holds what Compile needs to know about a GPU.
type Device struct {
	Multiprocessors int
	// Tile, unless empty, names the kernel that computes every product. Checks use it to reach each of TileNames.
	Tile string
	// LaunchWork is the most multiply-adds that one launch may give each multiprocessor, or 0 for the default.
	LaunchWork int
	// Unmerged gives all work its own launches, and none to the merged kernel.
	Unmerged bool
}

// defaultLaunchWork takes a multiprocessor some tens of milliseconds. A card that drives a display ends any launch that
// takes more than about two seconds.
const defaultLaunchWork = 1 << 32

// A Program is a plan that has been compiled for a device. The host does not have to do anything between its launches.
type Program struct {
	// ArenaSize and PiecesSize are the numbers of values in the spaces graph.Arena and Pieces.
	ArenaSize, PiecesSize int

	compiler *compiler
	groups   []*group
}

// A work is what one kernel has to do, before it is merged with other works or cut into several launches.
type work struct {
	Launch
	// blockWork is the number of multiply-adds, or of similar steps, in one block.
	blockWork     int
	reads, writes []graph.Space // the tensors of the work's step
	light         *light        // nil if the merged kernel cannot do the work
}

type compiler struct {
	Device
	plan       *graph.Plan
	spaces     map[graph.Space]uint64
	tensors    map[graph.Space]*tensor
	workspaces int
	works      []work
	launches   int // the number of launches that the works would take unmerged
	// reads and writes list the tensors of the current step.
	reads, writes []graph.Space
	err           error
}

// Compile decides how a device runs a plan, and how much memory that takes.
func Compile(plan *graph.Plan, d Device) (*Program, error) {
	c := &compiler{Device: d, plan: plan, tensors: map[graph.Space]*tensor{}}
	if c.LaunchWork == 0 {
		c.LaunchWork = defaultLaunchWork
	}
	c.listWorks()
	if c.err != nil {
		return nil, c.err
	}
	p := &Program{compiler: c, groups: c.group()}
	p.ArenaSize = c.place(p.groups)
	for _, g := range p.groups {
		if g.works > 1 {
			p.PiecesSize += g.works * binary.Size(piece{}) / 4
		}
	}
	return p, nil
}

// Bind returns the program's launches, and the bytes that the space Pieces must hold before they first run. spaces
// holds the device address at which each space starts. Every address must be a multiple of 16, and so must the size of
// every space's allocation.
func (p *Program) Bind(spaces map[graph.Space]uint64) (launches []Launch, pieces []byte) {
	c := p.compiler
	c.spaces = spaces
	c.listWorks() // this gives the same works as in Compile, now with their addresses
	var (
		order ordering
		table []piece
	)
	for _, g := range p.groups {
		w, first := c.works[g.parts[0].body[0]], len(launches)
		if g.works > 1 {
			w = c.merge(g, &table)
		}
		for l, most := w.Launch, c.mostBlocks(w); l.FirstBlock < w.Blocks; l.FirstBlock += most {
			l.Blocks, l.After = min(most, w.Blocks-l.FirstBlock), []int{len(launches) - 1}
			launches = append(launches, l)
		}
		reads, writes := c.touched(g)
		launches[first].After = order.add(c.extents(reads), c.extents(writes), len(launches)-1)
	}
	return launches, Describe(table)
}

// listWorks translates the plan's steps into works.
func (c *compiler) listWorks() {
	c.works, c.workspaces, c.launches = c.works[:0], 0, 0
	steps, readers := c.plan.Steps, map[int]int{}
	for i := range steps {
		for _, e := range steps[i].Reads {
			readers[e.Tensor]++
		}
	}
	for i := 0; i < len(steps) && c.err == nil; i++ {
		s, first := steps[i], len(c.works)
		compile, known := operators[s.Op]
		if !known {
			c.err = fmt.Errorf("the CUDA back end has no operator %s", s.Op)
			return
		}
		if i+1 < len(steps) && onlyTransposesForSum(&s, &steps[i+1], readers) {
			i++
			s, compile = steps[i], (*compiler).sumTransposed
			s.In, s.Reads = steps[i-1].In, steps[i-1].Reads
		}
		s.In, c.reads = c.renamed(s.In, s.Reads)
		s.Out, c.writes = c.renamed(s.Out, s.Writes)
		compile(c, &s)
		for n := first; n < len(c.works); n++ {
			c.works[n].reads, c.works[n].writes = c.reads, c.writes
		}
	}
}

// count converts n to the kernels' 32-bit counts. It fails the compilation if n is 2^31 or more.
func (c *compiler) count(n int) uint32 {
	if n > math.MaxInt32 {
		c.err = fmt.Errorf("one of the model's tensors has %d values, and the limit on a GPU is 2^31; "+
			"make the batch or the model smaller", n)
	}
	return uint32(n)
}

// Describe encodes the description of a launch, which must be a struct of a fixed size.
func Describe(description any) []byte {
	encoded, err := binary.Append(nil, binary.LittleEndian, description)
	if err != nil {
		panic(err)
	}
	return encoded
}

// launch adds the work of all the blocks of l. blockWork is the number of multiply-adds, or of similar steps, in one
// block.
func (c *compiler) launch(l Launch, blockWork int, description any) {
	const mostLaunches = 1 << 20
	l.Description = Describe(description)
	w := work{Launch: l, blockWork: blockWork}
	c.works = append(c.works, w)
	c.launches += pieces(int(c.count(l.Blocks)), c.mostBlocks(w))
	if c.launches > mostLaunches {
		c.err = fmt.Errorf("the model takes over %d launches on a GPU; make the batch or the model smaller",
			mostLaunches)
	}
}

// mostBlocks returns how many blocks of a work one launch may run, so that no launch takes too long.
func (c *compiler) mostBlocks(w work) int {
	// Blocks that run side by side end together, so there is no gain in launching fewer than fill the device.
	const leastEach = 4
	return c.Multiprocessors * max(c.LaunchWork/w.blockWork, leastEach)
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
