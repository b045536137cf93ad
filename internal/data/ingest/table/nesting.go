package table

import (
	"fmt"
	"slices"
)

// A nesting finds the shape of a list that may hold lists, from its brackets and values in the order of the file.
type nesting struct {
	shape      []int // the length of the lists at each depth, or -1 until the first of them has ended
	counts     []int // how many elements each open list has had so far
	valueDepth int   // how many lists enclose a value, or 0 before the first value
	isRagged   bool
}

// reset prepares for another outermost list.
func (n *nesting) reset() { *n = nesting{shape: n.shape[:0], counts: n.counts[:0]} }

// open records the start of a list.
func (n *nesting) open() {
	if len(n.counts) > 0 {
		n.counts[len(n.counts)-1]++
	}
	n.counts = append(n.counts, 0)
	if len(n.counts) > len(n.shape) {
		n.shape = append(n.shape, -1)
	}
}

// value records an element that is not a list.
func (n *nesting) value() {
	n.counts[len(n.counts)-1]++
	n.isRagged = n.isRagged || n.valueDepth != 0 && n.valueDepth != len(n.counts)
	n.valueDepth = len(n.counts)
}

// close records the end of a list.
func (n *nesting) close() {
	last := len(n.counts) - 1
	n.isRagged = n.isRagged || n.shape[last] >= 0 && n.shape[last] != n.counts[last]
	n.shape[last], n.counts = n.counts[last], n.counts[:last]
}

// closeTo records the end of every open list but the outermost few.
func (n *nesting) closeTo(depth int) {
	for len(n.counts) > depth {
		n.close()
	}
}

// repeatedValue records a value of a Parquet column whose lists have the given depth. Parquet has no brackets:
// a value's repetition level is the number of lists that it shares with the value before it.
func (n *nesting) repeatedValue(level, depth int) {
	n.closeTo(level)
	for len(n.counts) < depth {
		n.open()
	}
	n.value()
}

// squeezed returns a shape without its axes of length 1, which move no element: [[1], [2]] means what [1, 2] does.
func squeezed(shape []int) []int {
	return slices.DeleteFunc(slices.Clone(shape), func(length int) bool { return length == 1 })
}

// seeNested records that a row has a list in a field, with so many values at all of its depths together.
func (f *field) seeNested(unit string, at, values int, n *nesting) {
	if f.unreadable == "" && (n.isRagged || n.valueDepth != len(n.shape)) {
		f.unreadable = fmt.Sprintf("a ragged list on %s %d, whose inner lists differ in length or in depth", unit, at)
	}
	f.seeList(unit, at, values)
	switch {
	case f.unreadable != "":
	case f.shape == nil:
		f.shape = slices.Clone(n.shape)
	case !slices.Equal(f.shape, n.shape) && !slices.Equal(squeezed(f.shape), squeezed(n.shape)):
		f.unreadable = fmt.Sprintf("a list of shape %v on %s %d and of shape %v on %[2]s %[5]d",
			f.shape, unit, f.firstAt, n.shape, at)
	}
}
