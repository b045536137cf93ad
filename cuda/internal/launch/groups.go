package launch

import (
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// This file decides which works share a launch of the merged kernel. merged.cuh explains parts, bodies and tails.

const (
	// maxParts limits the works of a group, and so its parts.
	maxParts = 32
	// window is the number of latest groups that a work may join. Running a work earlier keeps its results in memory
	// for longer.
	window = 6
	// mostBeside is the most values of a work that joins unrelated ones. A larger work takes so long that saving its
	// launch is not worth the merged kernel's slower start of each block.
	mostBeside = 1 << 23
)

// A group is the work of one launch. A work that is not light has a group to itself.
type group struct {
	parts []*part
	works int
	open  bool // whether unrelated works may join the group
}

// A part lists works by their indices.
type part struct {
	group      int
	body, tail []int
	// rows is the number of rows of the body's sums, or 1 if it has none.
	rows int
}

// A dependency says that a work must follow an earlier one, because of a tensor that one of them writes.
type dependency struct {
	work  int
	space graph.Space
}

type grouping struct {
	*compiler
	groups  []*group
	partOf  []*part
	writer  map[graph.Space]int
	readers map[graph.Space][]int // since the last write
}

// group divides the works into groups, which give the plan's results if they run in order.
func (c *compiler) group() []*group {
	g := grouping{compiler: c, writer: map[graph.Space]int{}, readers: map[graph.Space][]int{}}
	for i := range c.works {
		p := g.add(i, g.dependencies(i))
		g.partOf = append(g.partOf, p)
		g.groups[p.group].works++
	}
	return g.groups
}

// dependencies returns the dependencies of the next work that lie in the latest group that has any.
func (g *grouping) dependencies(i int) (all []dependency) {
	w := &g.works[i]
	for _, space := range slices.Concat(w.reads, w.writes) {
		if writer, written := g.writer[space]; written {
			all = append(all, dependency{writer, space})
		}
	}
	for _, space := range w.writes {
		for _, reader := range g.readers[space] {
			all = append(all, dependency{reader, space})
		}
		g.writer[space], g.readers[space] = i, nil
	}
	for _, space := range w.reads {
		g.readers[space] = append(g.readers[space], i)
	}
	latest := 0
	for _, d := range all {
		latest = max(latest, g.partOf[d.work].group)
	}
	return slices.DeleteFunc(all, func(d dependency) bool { return g.partOf[d.work].group < latest })
}

// add puts a work in a part, and returns that part.
func (g *grouping) add(i int, after []dependency) *part {
	w, earliest := &g.works[i], max(len(g.groups)-window, 0)
	isLight := w.light != nil && !g.Unmerged
	if isLight && len(after) > 0 {
		p := g.partOf[after[0].work]
		if p.group >= earliest && g.follow(p, i, after) {
			return p
		}
		earliest = max(earliest, p.group+1)
	}
	own := &part{body: []int{i}, rows: 1}
	open := isLight && w.light.size() <= mostBeside
	if isLight {
		own.rows = w.light.rows
	}
	for own.group = earliest; open && own.group < len(g.groups); own.group++ {
		if other := g.groups[own.group]; other.open && other.works < maxParts {
			other.parts = append(other.parts, own)
			return own
		}
	}
	own.group, g.groups = len(g.groups), append(g.groups, &group{parts: []*part{own}, open: open})
	return own
}

// follow adds a light work to the body or the tail of the part that it depends on, and reports whether it could.
func (g *grouping) follow(p *part, i int, after []dependency) bool {
	l, elsewhere := g.works[i].light, func(d dependency) bool { return g.partOf[d.work] != p }
	switch {
	case g.works[p.body[0]].light == nil || g.groups[p.group].works == maxParts:
		return false
	case slices.ContainsFunc(after, elsewhere):
		return false
	case g.fitsBody(p, l, after):
		p.body, p.rows = append(p.body, i), max(p.rows, l.rows)
	case l.small:
		p.tail = append(p.tail, i)
	default:
		return false
	}
	return true
}

// fitsBody reports whether each block of a part can go on to a work without waiting for the other blocks.
func (g *grouping) fitsBody(p *part, l *light, after []dependency) bool {
	for _, d := range after {
		earlier := g.works[d.work].light
		i := slices.IndexFunc(l.local, func(at graph.Place) bool { return at.Space == d.space })
		if i < 0 || !slices.Contains(earlier.local, l.local[i]) || earlier.size() != l.size() ||
			!slices.Contains(p.body, d.work) {
			return false
		}
	}
	return l.rows == 1 || (p.rows == 1 || p.rows == l.rows) && g.suitsStrips(l)
}

// suitsStrips reports whether element-wise work can be done on the strips of a sum across rows, and keep its speed.
func (c *compiler) suitsStrips(sum *light) bool {
	const fewRows, manyRows = 8, 1024
	hasEnoughStrips := sum.rows <= manyRows || sum.cols >= c.Multiprocessors*narrowestStrip
	fillsBlocks := sum.rows >= fewRows || sum.cols <= c.Multiprocessors*mergedThreads
	return sum.cols%4 == 0 && hasEnoughStrips && fillsBlocks
}
