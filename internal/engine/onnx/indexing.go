package onnx

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// The operators in this file read or write a tensor at indices that may depend on the data. Each one first arranges
// its tensor as tables of the shape [tables, entries, width], and its indices as [tables, picks].

// maxEntries is the largest number of positions that float32 indices can tell apart.
const maxEntries = 1 << 24

// positions returns the vector of the whole numbers from 0 up to count, without listing more than a few of them.
func (n *node) positions(count int) graph.Value {
	const block = 1 << 8
	if count > maxEntries {
		return n.fail("the node works along %d entries, and the limit is 2^24", count)
	}
	within := n.series(min(count, block), func(i int) float64 { return float64(i) })
	if count <= block {
		return within
	}
	blocks := (count + block - 1) / block
	starts := n.Reshape(n.Scale(n.positions(blocks), block), graph.Shape{blocks, 1})
	return n.Slice(n.Reshape(n.Add(starts, within), graph.Shape{blocks * block}), 0, 0, count, 1)
}

// positionsAlong returns the positions along one axis of a shape, arranged to broadcast over that shape.
func (n *node) positionsAlong(shape graph.Shape, axis int) graph.Value {
	ones := slices.Repeat(graph.Shape{1}, len(shape)-axis-1)
	return n.Reshape(n.positions(shape[axis]), slices.Concat(shape[axis:axis+1], ones))
}

// within returns 1 wherever x is at least from and below to, and 0 elsewhere.
func (n *node) within(x graph.Value, from, to int) graph.Value {
	return n.Mul(n.not(n.less(x, n.Constant(float64(from)))), n.less(x, n.Constant(float64(to))))
}

func (n *node) nanUnless(condition, x graph.Value) graph.Value {
	return n.where(condition, x, n.Constant(math.NaN()))
}

// resolved returns the entries that indices select on an axis of the given length. A negative index counts from the
// end. An index that is out of range gives NaN, which stays NaN in any arithmetic on indices.
func (n *node) resolved(indices graph.Value, entries int) graph.Value {
	if entries > maxEntries {
		return n.fail("the node indexes %d entries, and the limit is 2^24", entries)
	}
	n.lookups = append(n.lookups, Lookup{Table: n.source.GetInput()[0], Entries: entries, Indices: indices})
	fromEnd := n.Scale(n.less(indices, n.Constant(0)), float64(entries))
	return n.nanUnless(n.within(indices, -entries, entries), n.Add(indices, fromEnd))
}

// moveAxis returns x with one axis moved to another place, and the other axes in their order.
func (n *node) moveAxis(x graph.Value, from, to int) graph.Value {
	if n.failed() {
		return graph.None
	}
	return n.Transpose(x, slices.Insert(slices.Delete(graph.Axes(0, len(n.Shape(x))), from, from+1), to, from))
}

// onJoinedTables joins the tables into one, of the shape [entries, width], and calls work with that table and with
// indices into it. The indices and the further operands keep their first axis, which counts the tables. If the joined
// table would have too many entries to index, the tables are halved, and the results are concatenated.
func (n *node) onJoinedTables(work func(operands ...graph.Value) graph.Value, operands ...graph.Value) graph.Value {
	if n.failed() {
		return graph.None
	}
	shape := n.Shape(operands[0])
	tables, entries := shape[0], shape[1]
	switch {
	case entries > maxEntries:
		return n.fail("the node indexes %d entries, and the limit is 2^24", entries)
	case tables*entries > maxEntries:
		var first, second []graph.Value
		for _, x := range operands {
			first = append(first, n.Slice(x, 0, 0, tables/2, 1))
			second = append(second, n.Slice(x, 0, tables/2, tables-tables/2, 1))
		}
		return n.Concat(0, n.onJoinedTables(work, first...), n.onJoinedTables(work, second...))
	}
	joined := n.Reshape(operands[0], graph.Shape{tables * entries, shape[2]})
	indices := n.Add(operands[1], n.Scale(n.positionsAlong(shape[:2], 0), float64(entries)))
	return work(slices.Concat([]graph.Value{joined, indices}, operands[2:])...)
}

// pick returns the entries of each table that its resolved indices select, with the shape [tables, picks, width].
func (n *node) pick(tables, indices graph.Value) graph.Value {
	gather := func(x ...graph.Value) graph.Value { return n.GatherInParts(x[0], x[1]) }
	return n.onJoinedTables(gather, tables, indices)
}

// linesAlong returns x as a matrix that has a row for each line of values along the axis. Further lengths, such as a
// table's width of 1, are appended to the matrix's shape.
func (n *node) linesAlong(x graph.Value, axis int, further ...int) graph.Value {
	if n.failed() {
		return graph.None
	}
	shape := n.Shape(x)
	matrix := graph.Shape{shape.Size() / shape[axis], shape[axis]}
	return n.Reshape(n.moveAxis(x, axis, len(shape)-1), append(matrix, further...))
}

// fromLines undoes linesAlong, for a tensor of the given shape.
func (n *node) fromLines(lines graph.Value, shape graph.Shape, axis int) graph.Value {
	return n.moveAxis(n.Reshape(lines, append(without(shape, []int{axis}), shape[axis])), len(shape)-1, axis)
}

// pickAlong returns the values of x that resolved indices select along an axis. On every other axis, x and the indices
// have the same length.
func (n *node) pickAlong(x, indices graph.Value, axis int) graph.Value {
	picked := n.pick(n.linesAlong(x, axis, 1), n.linesAlong(indices, axis))
	if n.failed() {
		return graph.None
	}
	return n.fromLines(picked, n.Shape(indices), axis)
}

// elementIndices returns the shape of the indices of GatherElements or ScatterElements, or nil if it does not fit.
func (n *node) elementIndices(axis int) graph.Shape {
	shape := n.Shape(n.in(1))
	fits := len(shape) == len(n.shape)
	for i := 0; fits && i < len(shape); i++ {
		fits = i == axis || shape[i] <= n.shape[i]
		if i != axis && shape[i] != n.shape[i] {
			n.along = append(n.along, i)
		}
	}
	if !fits {
		n.fail("indices of shape %v do not fit a tensor of shape %v", shape, n.shape)
		return nil
	}
	return shape
}

func gatherElements(n *node, axis int) graph.Value {
	x := n.x
	for i, length := range n.elementIndices(axis) {
		if i != axis {
			x = n.Slice(x, i, 0, length, 1)
		}
	}
	return n.pickAlong(x, n.resolved(n.in(1), n.shape[axis]), axis)
}

// coordinates arranges the operands of GatherND or ScatterND as tables and resolved indices. The first batchAxes axes
// count the tables. picked is the shape of the values that the indices select.
func (n *node) coordinates(batchAxes int) (tables, indices graph.Value, picked graph.Shape) {
	shape := n.Shape(n.in(1))
	last := len(shape) - 1
	if batchAxes < 0 || batchAxes > last || batchAxes+shape[last] > len(n.shape) ||
		!slices.Equal(shape[:batchAxes], n.shape[:batchAxes]) {
		return n.fail("indices of shape %v do not fit a tensor of shape %v", shape, n.shape), graph.None, nil
	}
	end := batchAxes + shape[last]
	n.along, indices = graph.Axes(batchAxes, end), n.Constant(0)
	for i, entries := range n.shape[batchAxes:end] {
		indices = n.Add(n.Scale(indices, float64(entries)), n.resolved(n.Slice(n.in(1), last, i, 1, 1), entries))
	}
	count := n.shape[:batchAxes].Size()
	return n.Reshape(n.x, graph.Shape{count, n.shape[batchAxes:end].Size(), n.shape[end:].Size()}),
		n.Reshape(indices, graph.Shape{count, shape[batchAxes:last].Size()}), slices.Concat(shape[:last], n.shape[end:])
}

func gatherND(n *node) graph.Value {
	tables, indices, picked := n.coordinates(n.intAttr("batch_dims", 0))
	return n.Reshape(n.pick(tables, indices), picked)
}

func scatterND(n *node) graph.Value {
	tables, indices, picked := n.coordinates(0)
	if n.failed() || !slices.Equal(picked, n.Shape(n.in(2))) {
		return n.fail("the node's updates have the shape %v, and its indices select %v", n.Shape(n.in(2)), picked)
	}
	updates := n.Reshape(n.in(2), slices.Concat(n.Shape(indices), n.Shape(tables)[2:]))
	return n.Reshape(n.scatter(tables, indices, updates), n.shape)
}

func scatterElements(n *node, axis int) graph.Value {
	shape := n.elementIndices(axis)
	if n.failed() || !slices.Equal(shape, n.Shape(n.in(2))) {
		return n.fail("the node's updates have the shape %v, and its indices %v", n.Shape(n.in(2)), shape)
	}
	// The indices may reach only a corner of the tensor. The rest is cut off, and put back afterwards.
	corner, rests := n.x, map[int]graph.Value{}
	for i, length := range shape {
		if i != axis && length < n.shape[i] {
			rests[i] = n.Slice(corner, i, length, n.shape[i]-length, 1)
			corner = n.Slice(corner, i, 0, length, 1)
		}
	}
	indices := n.linesAlong(n.resolved(n.in(1), n.shape[axis]), axis)
	lines := n.scatter(n.linesAlong(corner, axis, 1), indices, n.linesAlong(n.in(2), axis, 1))
	if n.failed() {
		return graph.None
	}
	y := n.fromLines(lines, n.Shape(corner), axis)
	for i := range slices.Backward(shape) {
		if rest, cut := rests[i]; cut {
			y = n.Concat(i, y, rest)
		}
	}
	return y
}

// scatter writes or adds updates of the shape [tables, picks, width] into the tables. A table becomes all NaN if one of
// its indices is out of range.
func (n *node) scatter(tables, indices, updates graph.Value) graph.Value {
	reduction := n.stringAttr("reduction", "none")
	if reduction != "none" && reduction != "add" {
		return n.fail("the node has the reduction %.40q, and only none and add are supported", reduction)
	}
	return n.onJoinedTables(func(x ...graph.Value) graph.Value {
		table, indices, updates := x[0], x[1], x[2]
		if n.failed() {
			return graph.None
		}
		count, entries, width := n.Shape(indices)[0], n.Shape(table)[0], n.Shape(table)[1]
		if reduction == "add" {
			table = n.Add(table, n.ScatterAddInParts(updates, indices, entries))
		} else {
			table = n.overwritten(table, indices, updates)
		}
		if n.out.kind == boolean {
			table = n.not(n.not(table))
		}
		sound := n.Reshape(n.not(n.Max(n.isNaN(indices), []int{1})), graph.Shape{count, 1, 1})
		return n.nanUnless(sound, n.Reshape(table, graph.Shape{count, entries / count, width}))
	}, tables, indices, updates)
}

// overwritten returns a table in which each indexed entry is replaced by its update. As in PyTorch, the last of
// several updates of one entry wins, and all of them get that entry's gradient.
func (n *node) overwritten(table, indices, updates graph.Value) graph.Value {
	shape, entries := n.Shape(indices), n.Shape(table)[0]
	marked := func(picks graph.Value) graph.Value {
		return n.less(n.Constant(0), n.ScatterAddInParts(picks, indices, entries))
	}
	// The winners are found by their positions, a bit at a time from the highest. An update drops out if it lacks a
	// bit that one of its remaining rivals has.
	all, position := n.Expand(n.Constant(1), shape), n.positions(shape[1])
	wins := all
	for bit := maxEntries / 2; bit > 0; bit /= 2 {
		if bit < shape[1] {
			has := n.not(n.less(position, n.Constant(float64(bit))))
			position = n.Sub(position, n.Scale(has, float64(bit)))
			wins = n.Mul(wins, n.Map(graph.Equal, has, n.GatherInParts(marked(n.Mul(wins, has)), indices)))
		}
	}
	finite := n.where(n.less(n.Abs(updates), n.Constant(math.Inf(1))), updates, n.Constant(0))
	wins = n.Reshape(wins, graph.Shape{shape[0], shape[1], 1})
	written := n.ScatterAddInParts(n.where(wins, updates, n.Sub(finite, n.Detach(finite))), indices, entries)
	return n.where(n.Reshape(marked(all), graph.Shape{entries, 1}), written, table)
}

// oneHot lowers OneHot. ONNX gives an index that is out of range a line of the off value. PyTorch raises an error
// for such an index, so in a file from PyTorch the line is NaN.
func oneHot(n *node) graph.Value {
	depth, axes := bounded(n.fixedNumber(1, 0)), n.axes(len(n.shape)+1, n.intAttr("axis", -1))
	if n.failed() || depth < 1 || !slices.Equal(n.Shape(n.in(2)), graph.Shape{2}) {
		return n.fail("the node needs a depth of at least 1, and two values")
	}
	indices := n.Reshape(n.truncate(n.x), slices.Insert(slices.Clone(n.shape), axes[0], 1))
	entries, strict := n.resolved(indices, depth), n.model.file.GetProducerName() == "pytorch"
	hot := n.Map(graph.Equal, entries, n.positionsAlong(slices.Insert(slices.Clone(n.shape), axes[0], depth), axes[0]))
	y := n.where(hot, n.Slice(n.in(2), 0, 1, 1, 1), n.Slice(n.in(2), 0, 0, 1, 1))
	n.out.kind = n.inputs[2].kind
	if strict {
		return n.nanUnless(n.within(indices, 0, depth), y)
	} else if !n.failed() {
		n.lookups = n.lookups[:len(n.lookups)-1] // no index is a mistake
	}
	return y
}
