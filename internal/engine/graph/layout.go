package graph

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/stride"
)

// A tensor need not lie in row-major order. A convolution writes its result with the channels last, which suits the
// vectors of a matrix product, and later steps keep that order for as long as they can. The memory order never changes
// a result.

// channelsLast returns the walk of images that are stored as [image][row][column][channel].
func channelsLast(s Shape) stride.Walk {
	return stride.Join(stride.Along(s[0], s[1:].Size()), stride.Along(s[1], 1), stride.Along(s[2:].Size(), s[1]))
}

type laying struct {
	x    Value
	walk string
}

// laid returns the place where x is stored along walk, which must be gapless. If x is not yet stored in that order,
// laid emits a copy.
func (l *lowering) laid(x Value, walk stride.Walk) Place {
	if slices.Equal(l.views[x].walk, walk) {
		return l.views[x].Place
	}
	key := laying{x, fmt.Sprint(walk)}
	if _, made := l.copies[key]; !made {
		to := view{l.reserve(l.Shape(x)).Place, walk}
		l.copy(x, to)
		l.copies[key] = to.Place
	}
	return l.copies[key]
}

func (l *lowering) dense(x Value) Place { return l.laid(x, stride.Along(l.Shape(x).Size(), 1)) }

// cut splits the walk of x into nested walks of the given sizes, each with at most the given number of axes. If the
// current layout of x does not allow that, cut uses a dense copy of x.
func (l *lowering) cut(x Value, axes int, sizes ...int) (Place, []stride.Walk) {
	parts, ok := l.views[x].walk.Cut(sizes...)
	if ok && !slices.ContainsFunc(parts, func(w stride.Walk) bool { return len(w) > axes }) {
		return l.views[x].Place, parts
	}
	parts, _ = stride.Along(l.Shape(x).Size(), 1).Cut(sizes...)
	return l.dense(x), parts
}

func lengths(w stride.Walk) (all []int) {
	for _, a := range w {
		all = append(all, a.Length)
	}
	return all
}

// copy emits a step that copies x into the view to.
func (l *lowering) copy(x Value, to view) {
	from, parts := l.cut(x, math.MaxInt, lengths(to.walk)...)
	s := Step{Op: Copy, In: []Place{from}, Out: []Place{to.Place}}
	for _, i := range byStride(to.walk) {
		inside := to.walk[i].Length
		for _, a := range parts[i] {
			inside /= a.Length
			s.From = append(s.From, a)
			s.To = append(s.To, stride.Axis{Length: a.Length, Stride: inside * to.walk[i].Stride})
		}
	}
	l.emit(s)
}

// byStride lists a walk's axes from the outermost in memory to the innermost.
func byStride(w stride.Walk) []int {
	apart := func(axis int) int { return max(w[axis].Stride, -w[axis].Stride) }
	return slices.SortedStableFunc(slices.Values(Axes(0, len(w))), func(a, b int) int {
		return cmp.Compare(apart(b), apart(a))
	})
}

// inOrderOf reorders the axes of w to follow the memory order of layout, from the outermost axis to the innermost.
func inOrderOf(layout, w stride.Walk) (ordered stride.Walk, ok bool) {
	parts, ok := w.Cut(lengths(layout)...)
	if !ok {
		return nil, false
	}
	for _, axis := range byStride(layout) {
		ordered = stride.Join(ordered, parts[axis])
	}
	return ordered, true
}

// gapless reports whether a walk visits every value of a contiguous range exactly once, in any order.
func gapless(w stride.Walk) bool {
	ordered, _ := inOrderOf(w, w)
	return ordered.Dense()
}

// layoutOf chooses the memory order of an element-wise result. It takes the order of the first operand that is gapless
// but not row-major, and row-major order if there is no such operand.
func (l *lowering) layoutOf(n node) stride.Walk {
	for _, x := range n.inputs {
		if w := l.views[x].walk; len(w) > 1 && gapless(w) {
			return w
		}
	}
	return stride.Along(n.shape.Size(), 1)
}
