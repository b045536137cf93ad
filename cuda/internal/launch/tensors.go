package launch

import (
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// A plan places its tensors for steps that run one after another. Here several steps may share a launch, so the
// compiler places the tensors again. Until then each tensor is a space of its own, numbered down from firstTensor.
const firstTensor = Pieces - 1

// A tensor is an intermediate result, an output of the plan, or a workspace within one step.
type tensor struct {
	// home is where the tensor lies. Its space is graph.Arena or graph.Result.
	home graph.Place
	size int
}

// The plan's tensors and the workspaces take turns in the numbering of the spaces.
func planTensor(number int) graph.Space      { return firstTensor - graph.Space(2*number) }
func workspaceTensor(number int) graph.Space { return planTensor(number) - 1 }

// declare adds a tensor, unless an earlier step or an earlier pass over the plan has added it.
func (c *compiler) declare(space graph.Space, t tensor) {
	if c.tensors[space] == nil {
		c.tensors[space] = &t
	}
}

// renamed returns the places of a step's operands in their tensors' own spaces, and lists those spaces.
func (c *compiler) renamed(places []graph.Place, extents []graph.Extent) (own []graph.Place, spaces []graph.Space) {
	for _, at := range places {
		if len(extents) > 0 && at.Space == extents[0].Space {
			// A space starts on a quad, so that an offset into it shows how the values are aligned.
			e, skipped := extents[0], extents[0].Offset%4
			space, home := planTensor(e.Tensor), graph.Place{Space: e.Space, Offset: e.Offset - skipped}
			c.declare(space, tensor{home, skipped + e.Size})
			at = graph.Place{Space: space, Offset: at.Offset - home.Offset}
			spaces, extents = append(spaces, space), extents[1:]
		}
		own = append(own, at)
	}
	return own, spaces
}

// workspace reserves memory for what one launch of the current step passes to the next, such as partial sums.
func (c *compiler) workspace(size int) graph.Place {
	space := workspaceTensor(c.workspaces)
	c.declare(space, tensor{graph.Place{Space: graph.Arena}, int(c.count(size))})
	c.workspaces, c.writes = c.workspaces+1, append(c.writes, space)
	return graph.Place{Space: space}
}

func (c *compiler) address(at graph.Place) uint64 {
	if t := c.tensors[at.Space]; t != nil {
		at = graph.Place{Space: t.home.Space, Offset: t.home.Offset + at.Offset}
	}
	return c.spaces[at.Space] + uint64(at.Offset*c.plan.Element(at).Bytes())
}

// addresses returns the device addresses of up to seven places. The entries for missing places are 0.
func (c *compiler) addresses(places []graph.Place) (all [7]uint64) {
	for i, at := range places {
		all[i] = c.address(at)
	}
	return all
}

// touched lists the tensors that a group of work reads, and those that it writes.
func (c *compiler) touched(g *group) (reads, writes []graph.Space) {
	for _, p := range g.parts {
		for _, i := range slices.Concat(p.body, p.tail) {
			reads, writes = append(reads, c.works[i].reads...), append(writes, c.works[i].writes...)
		}
	}
	slices.Sort(reads)
	slices.Sort(writes)
	return slices.Compact(reads), slices.Compact(writes)
}

// place gives each tensor of the arena a home, which it keeps from the first group that touches it to the last. It
// returns the size of the arena.
func (c *compiler) place(groups []*group) int {
	starting, last := make([][]graph.Space, len(groups)), map[graph.Space]int{}
	for i, g := range groups {
		for _, space := range slices.Concat(c.touched(g)) {
			if _, seen := last[space]; !seen && c.tensors[space].home.Space == graph.Arena {
				starting[i] = append(starting[i], space)
			}
			last[space] = i
		}
	}
	var arena graph.Allocator
	ending := make([][]int, len(groups))
	for i, spaces := range starting {
		for _, space := range spaces {
			t := c.tensors[space]
			t.home.Offset = arena.Take(t.size)
			ending[last[space]] = append(ending[last[space]], t.home.Offset)
		}
		for _, offset := range ending[i] {
			arena.Release(offset)
		}
	}
	return arena.Peak
}

// extents returns the memory of some tensors.
func (c *compiler) extents(spaces []graph.Space) (all []graph.Extent) {
	for _, space := range spaces {
		t := c.tensors[space]
		all = append(all, graph.Extent{Place: t.home, Size: t.size})
	}
	return all
}
