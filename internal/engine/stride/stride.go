// Package stride says where a tensor's values lie in memory. With it a transpose, a slice,
// a broadcast and a convolution's windows are all ways to read, and none has to be written
// out. It never touches the values.
package stride

import "slices"

// An Axis is so many positions, each Stride values after the last. A stride may be zero
// or negative.
type Axis struct{ Length, Stride int }

// A Walk visits memory as nested loops would, its first axis being the outermost. It starts
// at offset 0. The empty walk visits that alone.
type Walk []Axis

// Along returns the walk of one axis.
func Along(length, stride int) Walk { return Join(Walk{{length, stride}}) }

// Join nests walks, the first outermost, in as few axes as will do.
func Join(walks ...Walk) (joined Walk) {
	for _, a := range slices.Concat(walks...) {
		switch last := len(joined) - 1; {
		case a.Length == 1:
		case last >= 0 && joined[last].Stride == a.Length*a.Stride:
			joined[last] = Axis{joined[last].Length * a.Length, a.Stride}
		default:
			joined = append(joined, a)
		}
	}
	return joined
}

// Size returns the number of positions.
func (w Walk) Size() int {
	n := 1
	for _, a := range w {
		n *= a.Length
	}
	return n
}

// Inner returns the axis that changes fastest.
func (w Walk) Inner() Axis {
	if len(w) == 0 {
		return Axis{1, 1}
	}
	return w[len(w)-1]
}

// Dense reports whether a joined walk visits neighbouring values in order.
func (w Walk) Dense() bool { return len(w) <= 1 && w.Inner().Stride == 1 }

// Cut undoes Join: it returns walks of these sizes, whose product is w's. That cannot be done
// where a cut would fall across an axis.
func (w Walk) Cut(sizes ...int) (parts []Walk, ok bool) {
	rest := slices.Clone(w)
	parts = make([]Walk, len(sizes))
	for i, size := range sizes {
		for size > 1 {
			switch a := rest[0]; {
			case size%a.Length == 0:
				parts[i], rest, size = append(parts[i], a), rest[1:], size/a.Length
			case a.Length%size == 0:
				rest[0].Length /= size
				parts[i], size = append(parts[i], Axis{size, a.Stride * rest[0].Length}), 1
			default:
				return nil, false
			}
		}
	}
	return parts, true
}

// At returns the offset of position i.
func (w Walk) At(i int) (offset int) {
	for axis := len(w) - 1; i > 0; axis-- {
		offset, i = offset+i%w[axis].Length*w[axis].Stride, i/w[axis].Length
	}
	return offset
}

// Fill sets table to the offsets of the positions from first on, and returns it.
func (w Walk) Fill(table []int, first int) []int {
	inner := w.Inner()
	var index [64]int // a joined walk has no axis shorter than 2
	for axis, i := len(w)-1, first; i > 0; axis-- {
		index[axis], i = i%w[axis].Length, i/w[axis].Length
	}
	at, last := w.At(first), max(len(w)-1, 0)
	for rest := table; len(rest) > 0; {
		run := rest[:min(inner.Length-index[last], len(rest))]
		for i := range run {
			run[i], at = at, at+inner.Stride
		}
		rest, index[last], at = rest[len(run):], 0, at-inner.Length*inner.Stride
		for axis := last - 1; axis >= 0; axis-- {
			if index[axis], at = index[axis]+1, at+w[axis].Stride; index[axis] < w[axis].Length {
				break
			}
			index[axis], at = 0, at-w[axis].Length*w[axis].Stride
		}
	}
	return table
}

// Span returns the least and the greatest offset.
func (w Walk) Span() (least, most int) {
	for _, a := range w {
		reach := (a.Length - 1) * a.Stride
		least, most = least+min(reach, 0), most+max(reach, 0)
	}
	return least, most
}

// Matrices is a batch of them. An entry lies at the sum of three offsets.
type Matrices struct{ Batch, Rows, Cols Walk }

// Transposed swaps rows and columns.
func (m Matrices) Transposed() Matrices { return Matrices{m.Batch, m.Cols, m.Rows} }

// Span returns the least and the greatest offset.
func (m Matrices) Span() (least, most int) {
	for _, w := range [...]Walk{m.Batch, m.Rows, m.Cols} {
		below, above := w.Span()
		least, most = least+below, most+above
	}
	return least, most
}

// A Window slides over a plane. Each pair is the height's, then the width's. Its taps are
// taken row by row.
type Window struct {
	Kernel, Stride, Dilation [2]int
	Pad                      [2]int // before the plane; the result's size implies what comes after it
}
