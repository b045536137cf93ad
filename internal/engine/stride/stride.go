// Package stride describes where a tensor's values lie in memory. A transpose, a slice, a broadcast and a convolution's
// windows can then all be ways of reading a tensor, with no copy. The package never touches the values.
package stride

import "slices"

// An Axis is Length positions in memory, each Stride values after the previous one. Stride may be zero or negative.
type Axis struct{ Length, Stride int }

// A Walk is a sequence of memory offsets, visited as nested loops over its axes would, with the first axis outermost.
// Every walk starts at offset 0, and the empty walk visits only that offset.
type Walk []Axis

// Along returns a walk that has a single axis.
func Along(length, stride int) Walk { return Join(Walk{{length, stride}}) }

// Join nests walks, the first outermost, and merges axes so that the result has as few as possible.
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

// Size returns the number of positions that the walk visits.
func (w Walk) Size() int {
	n := 1
	for _, a := range w {
		n *= a.Length
	}
	return n
}

// Inner returns the walk's innermost axis, which changes fastest.
func (w Walk) Inner() Axis {
	if len(w) == 0 {
		return Axis{1, 1}
	}
	return w[len(w)-1]
}

// Dense reports whether the walk visits consecutive values in ascending order. The walk must come from Join.
func (w Walk) Dense() bool { return len(w) <= 1 && w.Inner().Stride == 1 }

// Cut is the inverse of Join: it splits w into nested walks of the given sizes, whose product must be w.Size(). It
// reports false if a boundary between two parts would not divide an axis evenly.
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

// At returns the memory offset of the ith position that the walk visits.
func (w Walk) At(i int) (offset int) {
	for axis := len(w) - 1; i > 0; axis-- {
		offset, i = offset+i%w[axis].Length*w[axis].Stride, i/w[axis].Length
	}
	return offset
}

// Fill sets table to the offsets of consecutive positions, starting at position first, and returns table.
func (w Walk) Fill(table []int, first int) []int {
	inner := w.Inner()
	var index [64]int // a joined walk has no axis shorter than 2, so 64 axes are enough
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
			index[axis], at = index[axis]+1, at+w[axis].Stride
			if index[axis] < w[axis].Length {
				break
			}
			index[axis], at = 0, at-w[axis].Length*w[axis].Stride
		}
	}
	return table
}

// Span returns the least and the greatest offset that the walk visits.
func (w Walk) Span() (least, most int) {
	for _, a := range w {
		reach := (a.Length - 1) * a.Stride
		least, most = least+min(reach, 0), most+max(reach, 0)
	}
	return least, most
}

// Matrices is the memory layout of a batch of matrices. An entry's offset is the sum of its offsets in the three walks.
type Matrices struct{ Batch, Rows, Cols Walk }

// Transposed returns the layout with rows and columns swapped.
func (m Matrices) Transposed() Matrices { return Matrices{m.Batch, m.Cols, m.Rows} }

// Span returns the least and the greatest offset of any entry.
func (m Matrices) Span() (least, most int) {
	for _, w := range [...]Walk{m.Batch, m.Rows, m.Cols} {
		below, above := w.Span()
		least, most = least+below, most+above
	}
	return least, most
}

// A Window is the sliding window of a convolution or a pooling. Each pair of numbers is for the height and then the
// width. The positions within the kernel, called taps, are visited row by row.
type Window struct {
	Kernel, Stride, Dilation [2]int
	Pad                      [2]int // the padding before the plane; the result's size implies the padding after it
}
