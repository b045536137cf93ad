package graph

import (
	"errors"
	"slices"
)

// A buffer is a tensor's memory. Until the plan is finished, each buffer is a Space of its own, numbered down from
// firstBuffer.
type buffer struct {
	size     int
	home     Place
	placed   bool   // whether the buffer currently holds memory in the arena
	lastStep int    // the last step that reads or writes the buffer
	read     bool   // whether any step reads the buffer
	pending  *group // the open group that has yet to write the buffer
}

const firstBuffer = Constants - 1

func (l *lowering) buffer(at Place) *buffer {
	if at.Space > firstBuffer {
		return nil
	}
	return l.buffers[firstBuffer-at.Space]
}

func (l *lowering) reserve(shape Shape) view {
	size := shape.Size()
	l.buffers = append(l.buffers, &buffer{size: size})
	return denseView(Place{Space: firstBuffer - Space(len(l.buffers)-1)}, size)
}

// finish assigns every buffer a place for as long as steps use it, and counts the plan's operations.
func (l *lowering) finish() {
	for len(l.open) > 0 {
		l.close(l.open[0])
	}
	if l.err != nil {
		return
	}
	steps := l.plan.Steps
	for i, s := range steps {
		for k, at := range slices.Concat(s.In, s.Out) {
			if b := l.buffer(at); b != nil {
				b.lastStep, b.read = i, b.read || k < len(s.In)
			}
		}
	}
	var (
		memory Allocator
		work   float64
	)
	for i := range steps {
		l.place(i, &memory)
		work += steps[i].operations()
	}
	if work >= 1<<62 {
		l.err = errors.New("the graph takes over 2^62 operations")
	}
	l.plan.ArenaSize, l.plan.Operations = memory.Peak, uint64(work)
}

func (l *lowering) place(i int, memory *Allocator) {
	s := &l.plan.Steps[i]
	spent := make([][]Place, len(s.Out))
	if g := l.groups[i]; g != nil {
		spent = g.compile(s, func(at Place) bool { return l.buffer(at).read || l.buffer(at).home.Space == Result })
	}
	dying := func(at Place) bool { b := l.buffer(at); return b != nil && b.placed && b.lastStep <= i }
	for k, at := range s.Out {
		b := l.buffer(at)
		if b == nil || b.placed || b.home.Space == Result {
			continue
		}
		reusable := func(at Place) bool { return dying(at) && l.buffer(at).size == b.size }
		if j := slices.IndexFunc(spent[k], reusable); j >= 0 {
			old := l.buffer(spent[k][j])
			b.home, old.placed = old.home, false
		} else {
			b.home = Place{Arena, memory.Take(b.size)}
		}
		b.placed = true
	}
	s.Reads, s.Writes = l.extents(s.In), l.extents(s.Out)
	for _, places := range [][]Place{s.In, s.Out} {
		for k, at := range places {
			if dying(at) {
				memory.Release(l.buffer(at).home.Offset)
				l.buffer(at).placed = false
			}
			if b := l.buffer(at); b != nil {
				places[k] = b.home.plus(at.Offset)
			}
		}
	}
}

// extents returns the memory of the buffers that the places lie in.
func (l *lowering) extents(places []Place) (all []Extent) {
	for _, at := range places {
		if b := l.buffer(at); b != nil {
			all = append(all, Extent{b.home, b.size, int(firstBuffer - at.Space)})
		}
	}
	return all
}

// An Allocator places a plan's intermediate tensors in an arena, by first fit.
type Allocator struct {
	taken []span // in ascending order
	Peak  int    // the size that the arena needs
}

type span struct{ from, to int }

// Take returns the offset of size free values.
func (a *Allocator) Take(size int) int {
	const alignment = 64 // in values: 256 bytes suit both cache lines and GPUs
	size = (size + alignment - 1) / alignment * alignment
	offset, i := 0, 0
	for ; i < len(a.taken) && a.taken[i].from-offset < size; i++ {
		offset = a.taken[i].to
	}
	a.taken = slices.Insert(a.taken, i, span{offset, offset + size})
	a.Peak = max(a.Peak, offset+size)
	return offset
}

// Release frees the values at an offset that Take returned.
func (a *Allocator) Release(offset int) {
	a.taken = slices.DeleteFunc(a.taken, func(s span) bool { return s.from == offset })
}
