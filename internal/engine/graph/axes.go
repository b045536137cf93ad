package graph

import "slices"

// withRank returns a copy of s, padded with leading ones to the given rank.
func withRank(s Shape, rank int) Shape {
	return append(slices.Repeat(Shape{1}, rank-len(s)), s...)
}

// Broadcast returns the shape that both a and b can be expanded to.
func Broadcast(a, b Shape) (shape Shape, ok bool) {
	shape = withRank(a, max(len(a), len(b)))
	for i, d := range withRank(b, len(shape)) {
		if d != shape[i] && d != 1 && shape[i] != 1 {
			return nil, false
		}
		shape[i] = max(shape[i], d)
	}
	return shape, true
}

// Expand repeats x along its axes of length 1, and along new leading ones, until it has
// the shape. Each run of neighbouring axes becomes one node, the last run first, so that
// the gradient sums whole rows first.
func (g *Graph) Expand(x Value, shape Shape) Value {
	original := g.Shape(x)
	if wide, ok := Broadcast(original, shape); !ok || !slices.Equal(wide, shape) {
		return g.fail("Expand: %v does not broadcast to %v", original, shape)
	}
	have := withRank(original, len(shape))
	x = g.Reshape(x, have)
	for to := len(shape); to > 0; to-- {
		if have[to-1] == shape[to-1] {
			continue
		}
		have = slices.Clone(have)
		from := to
		for ; from > 0 && have[from-1] == 1; from-- {
			have[from-1] = shape[from-1]
		}
		x = g.add(Expand, Attributes{From: from, To: to}, have, x)
	}
	return x
}

// ReduceSum sums x over the axes in [from, to), and keeps them with length 1.
func (g *Graph) ReduceSum(x Value, from, to int) Value { return g.reduceRun(ReduceSum, x, from, to) }

func (g *Graph) reduceRun(op Op, x Value, from, to int) Value {
	shape := slices.Clone(g.Shape(x))
	if from < 0 || from > to || to > len(shape) {
		return g.fail("%s: %v has no axes %d to %d", op, shape, from, to-1)
	}
	for i := from; i < to; i++ {
		shape[i] = 1
	}
	return g.add(op, Attributes{From: from, To: to}, shape, x)
}

// reduce applies a reduction to the listed axes. Each run of neighbouring axes becomes one node, the first run first.
func (g *Graph) reduce(op Op, x Value, axes []int) Value {
	for axes = slices.Compact(slices.Sorted(slices.Values(axes))); len(axes) > 0; {
		run := 1
		for run < len(axes) && axes[run] == axes[0]+run {
			run++
		}
		x, axes = g.reduceRun(op, x, axes[0], axes[0]+run), axes[run:]
	}
	return x
}

// Sum sums x over some axes, and keeps them with length 1.
func (g *Graph) Sum(x Value, axes []int) Value { return g.reduce(ReduceSum, x, axes) }

// Max returns the maximum of x over some axes, and keeps them with length 1.
func (g *Graph) Max(x Value, axes []int) Value { return g.reduce(ReduceMax, x, axes) }

// Mean returns the mean of x over some axes, and keeps them with length 1.
func (g *Graph) Mean(x Value, axes []int) Value {
	sum := g.Sum(x, axes)
	return g.Div(sum, g.Constant(float64(g.Shape(x).Size()/g.Shape(sum).Size())))
}

// Axes returns the axis numbers in [from, to).
func Axes(from, to int) (axes []int) {
	for ; from < to; from++ {
		axes = append(axes, from)
	}
	return axes
}

// Transpose returns x with its axes in this order.
func (g *Graph) Transpose(x Value, axes []int) Value {
	from := g.Shape(x)
	if !slices.Equal(slices.Sorted(slices.Values(axes)), Axes(0, len(from))) {
		return g.fail("Transpose: %v is no order of the axes of %v", axes, from)
	}
	shape := make(Shape, len(axes))
	for i, axis := range axes {
		shape[i] = from[axis]
	}
	if slices.IsSorted(slices.DeleteFunc(slices.Clone(axes), func(axis int) bool { return from[axis] == 1 })) {
		return g.Reshape(x, shape) // no value moves
	}
	return g.add(Transpose, Attributes{Axes: axes}, shape, x)
}

// Slice returns length entries of x along an axis, beginning at start and step apart. step may be negative.
func (g *Graph) Slice(x Value, axis, start, length, step int) Value {
	shape := slices.Clone(g.Shape(x))
	end := start + (length-1)*step
	if axis < 0 || axis >= len(shape) || step == 0 || min(start, end) < 0 || max(start, end) >= shape[axis] {
		return g.fail("Slice: axis %d of %v has no %d entries from %d by %d", axis, shape, length, start, step)
	}
	if length == shape[axis] && step == 1 {
		return x
	}
	shape[axis] = length
	return g.add(Slice, Attributes{From: axis, Start: start, Step: step}, shape, x)
}

// Concat concatenates tensors along an axis.
func (g *Graph) Concat(axis int, parts ...Value) Value {
	shape := slices.Clone(g.Shape(parts[0]))
	if axis < 0 || axis >= len(shape) {
		return g.fail("Concat: %v has no axis %d", shape, axis)
	} else if len(parts) == 1 {
		return parts[0]
	}
	for _, part := range parts[1:] {
		other := g.Shape(part)
		if len(other) != len(shape) || !slices.Equal(other[:axis], shape[:axis]) ||
			!slices.Equal(other[axis+1:], shape[axis+1:]) {
			return g.fail("Concat: %v and %v differ beyond axis %d", g.Shape(parts[0]), other, axis)
		}
		shape[axis] += other[axis]
	}
	return g.add(Concat, Attributes{From: axis}, shape, parts...)
}

// Gather picks entries along an axis. A negative index counts from the end. An index that is out of range gives NaN, so
// that the mistake is never silent.
func (g *Graph) Gather(x Value, axis int, indices Value) Value {
	shape := g.Shape(x)
	if axis < 0 || axis >= len(shape) {
		return g.fail("Gather: %v has no axis %d", shape, axis)
	}
	picked := slices.Concat(shape[:axis], g.Shape(indices), shape[axis+1:])
	return g.add(Gather, Attributes{From: axis}, picked, g.stored(x), indices)
}

// ScatterAdd is the adjoint of Gather. It returns a tensor with this many entries along the axis, each of which is the
// sum of the updates whose index selects it. An update whose index is out of range is dropped.
func (g *Graph) ScatterAdd(updates Value, axis int, indices Value, entries int) Value {
	shape, picks := g.Shape(updates), g.Shape(indices)
	if axis < 0 || axis+len(picks) > len(shape) || !slices.Equal(shape[axis:axis+len(picks)], picks) {
		return g.fail("ScatterAdd: indices of shape %v do not fit axis %d of %v", picks, axis, shape)
	}
	sums := slices.Concat(shape[:axis], Shape{entries}, shape[axis+len(picks):])
	return g.add(GatherGrad, Attributes{From: axis}, sums, updates, indices)
}

// GatherInParts is a Gather along the first axis, whose table consists of one equal part for each row of the matrix
// indices. The caller promises that a row's indices select no entry outside its part, and RowsApart relies on that.
func (g *Graph) GatherInParts(table, indices Value) Value {
	return g.inParts(g.Gather(table, 0, indices), indices)
}

// ScatterAddInParts is the adjoint of GatherInParts, and takes the same promise.
func (g *Graph) ScatterAddInParts(updates, indices Value, entries int) Value {
	return g.inParts(g.ScatterAdd(updates, 0, indices, entries), indices)
}

func (g *Graph) inParts(v, indices Value) Value {
	if v != None {
		g.nodes[v].attr.Parts = g.Shape(indices)[0]
	}
	return v
}

// Entry returns the position that a Gather index selects on an axis of that many entries, or -1 if it is out of range.
func Entry(index float64, entries int) int {
	if index < 0 {
		index += float64(entries)
	}
	if !(index >= 0 && index < float64(entries)) {
		return -1
	}
	return int(index)
}
