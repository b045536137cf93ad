package launch

import (
	"math/bits"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

const (
	// A block of the merged kernel has mergedThreads threads, or half as many if their slots need the room.
	mergedThreads = 512
	// mostMergedSlots is the most slots of a fused program that fit in the shared memory of such a half.
	mostMergedSlots = 5
	// A strip has at least narrowestStrip columns, which are the 32 bytes that a GPU reads from memory at a time.
	narrowestStrip = 8
	// smallValues is the most values that a work in a tail may compute, since a single block does that work.
	smallValues = 4096
)

// A kind is a value of the kernels' enum Kind, which says what a piece of the merged kernel does.
type kind uint32

const (
	kindFused kind = iota
	kindSumAcross
	kindFold
	kindFoldQuads
	kindCopy
	kindClear
	kindSumShort
	kindSquares
)

var kindNames = []string{"Fused", "SumAcross", "Fold", "FoldQuads", "Copy", "Clear", "SumShort", "Squares"}

// A light describes a work that the merged kernel can do.
type light struct {
	kind kind
	// The work's values, or its threads, form a matrix of rows by cols. Only a sum across rows has more than one row.
	rows, cols int
	// each is the number of columns that one thread should take, unless the body has a sum across rows.
	each int
	// local lists the tensors in which the work touches only the value at the position that it is computing.
	local []graph.Place
	slots int  // of a fused program
	small bool // whether the work is small enough for a tail
}

func (l *light) size() int { return l.rows * l.cols }

// mayMerge lets the merged kernel do the work that was added last.
func (c *compiler) mayMerge(l light) {
	l.rows = max(l.rows, 1)
	c.works[len(c.works)-1].light = &l
}

type piece struct {
	Kind                          kind
	Rows, Cols, Shift, Arrived, _ uint32
	Description                   [fusedBytes]byte // the fused kernel has the largest description
}

type partRange struct{ Blocks, FirstPiece, FirstOfTail, EndPiece uint32 }

type merged struct {
	Pieces uint64
	Parts  [maxParts]partRange
}

// stripWidth returns the number of columns that each block of a part takes, which is a power of two.
func (c *compiler) stripWidth(p *part, cols, team int) int {
	each, onlySums := 4*fusedQuads, true
	for _, i := range p.body {
		l := c.works[i].light
		each, onlySums = min(each, l.each), onlySums && l.kind == kindSumAcross
	}
	if p.rows == 1 {
		return team * each
	}
	// A strip's sums take one thread for each column and block of rows. Within that limit, strips are as wide as leaves
	// a strip for every multiprocessor.
	width, leastWidth := narrowestStrip, narrowestStrip
	if onlySums {
		leastWidth = warp
	}
	for 2*width*pieces(p.rows, blockK) <= team && (width < leastWidth || cols >= 2*width*c.Multiprocessors) {
		width *= 2
	}
	return width
}

// merge returns the launch of a group of several works, and appends their pieces to the table.
func (c *compiler) merge(g *group, table *[]piece) work {
	slots, team := 0, mergedThreads
	for _, p := range g.parts {
		for _, i := range slices.Concat(p.body, p.tail) {
			slots = max(slots, c.works[i].light.slots)
		}
	}
	if slots > mostMergedSlots/2 {
		team /= 2
	}
	all := work{Launch: Launch{Kernel: "merged", Threads: team, SharedBytes: team * slots * slotBytes}, blockWork: 1}
	add := func(i, rows, width int) (end uint32) {
		w := &c.works[i]
		p := piece{
			Kind: w.light.kind, Rows: uint32(rows), Cols: uint32(w.light.size() / rows),
			Shift: uint32(bits.Len(uint(width - 1))),
		}
		copy(p.Description[:], w.Description)
		*table = append(*table, p)
		return uint32(len(*table))
	}
	d := merged{Pieces: c.spaces[Pieces]}
	for n, p := range g.parts {
		cols := c.works[p.body[0]].light.size() / p.rows
		width, r, partWork := c.stripWidth(p, cols, team), &d.Parts[n], 0
		blocks := pieces(cols, width)
		r.Blocks, r.FirstPiece = uint32(blocks), uint32(len(*table))
		for _, i := range p.body {
			r.FirstOfTail, partWork = add(i, p.rows, width), partWork+c.works[i].blockWork*c.works[i].Blocks
		}
		r.EndPiece = r.FirstOfTail
		for _, i := range p.tail {
			r.EndPiece = add(i, 1, c.works[i].light.cols)
		}
		all.Blocks, all.blockWork = all.Blocks+blocks, max(all.blockWork, partWork/blocks)
	}
	all.Description = Describe(d)
	return all
}
