package graph

import "slices"

// A rowStride says which rows of a batch each value of a tensor depends on. If it is positive, value i in row-major
// order depends on no other row than i / rowStride % rows.
type rowStride int

const (
	noRow    rowStride = 0
	manyRows rowStride = -1 // a value depends on several rows, or on one row in an order that no stride describes
)

// RowsApart reports whether each row of y depends on the same row of x alone. The rows of x are its first axis,
// and y is cut into as many equal parts. The answer is false wherever that cannot be shown.
func (g *Graph) RowsApart(x, y Value) bool {
	t := rowTracer{g, g.Shape(x)[0], make([]rowStride, len(g.nodes))}
	if t.rows == 1 {
		return true
	}
	t.strides[x] = rowStride(g.Shape(x).Size() / t.rows)
	for v := x + 1; v <= y; v++ {
		t.strides[v] = t.trace(g.nodes[v])
	}
	return t.strides[y] == noRow || int(t.strides[y])*t.rows == g.Shape(y).Size()
}

// ComputedFrom reports, for each Value of the graph, whether it is x or depends on x.
func (g *Graph) ComputedFrom(x Value) []bool {
	marked := make([]bool, len(g.nodes))
	marked[x] = true
	for v := x + 1; int(v) < len(g.nodes); v++ {
		marked[v] = slices.ContainsFunc(g.nodes[v].inputs, func(operand Value) bool { return marked[operand] })
	}
	return marked
}

type rowTracer struct {
	*Graph
	rows    int
	strides []rowStride // indexed by Value
}

// joined returns the rowStride of a result that combines values of these two strides, place by place.
func joined(a, b rowStride) rowStride {
	switch {
	case a == noRow:
		return b
	case b == noRow || a == b:
		return a
	}
	return manyRows
}

// moved returns the rowStride that x has in a result of this shape. axisOf gives the result's axis for an axis of x, or
// -1 if the operator works along that axis.
func (t rowTracer) moved(x Value, result Shape, axisOf func(axis int) int) rowStride {
	return t.movedAs(x, t.Shape(x), result, axisOf)
}

// movedAs is like moved, but takes x to have another shape of the same size.
func (t rowTracer) movedAs(x Value, shape, result Shape, axisOf func(axis int) int) rowStride {
	stride := int(t.strides[x])
	if stride <= 0 {
		return rowStride(stride)
	}
	for axis := range shape {
		inner := shape[axis+1:].Size()
		holdsRows := stride%inner == 0 && shape[axis]%(stride/inner*t.rows) == 0
		if holdsRows && axisOf(axis) >= 0 {
			return rowStride(stride / inner * result[axisOf(axis)+1:].Size())
		}
	}
	return manyRows
}

// only returns an axis mapping for rowTracer.moved, in which axes[i] of the operand becomes axis i of the result. The
// mapping gives -1 for every other axis.
func only(axes ...int) func(int) int {
	return func(axis int) int { return slices.Index(axes, axis) }
}

// allBut returns a function for moved that keeps the axes before from, and adds shift to the axes that start at to.
func allBut(from, to, shift int) func(int) int {
	return func(axis int) int {
		switch {
		case axis < from:
			return axis
		case axis >= to:
			return axis + shift
		}
		return -1
	}
}

func (t rowTracer) trace(n node) (r rowStride) {
	if len(n.inputs) == 0 {
		return noRow
	}
	x, attr := n.inputs[0], n.attr
	if attr.Parts > 0 {
		return t.traceParts(n)
	}
	switch n.op {
	case Expand, ReduceSum, ReduceMax:
		return t.moved(x, n.shape, allBut(attr.From, attr.To, 0))
	case Slice:
		return t.moved(x, n.shape, allBut(attr.From, attr.From+1, 0))
	case LogSoftmax:
		return t.moved(x, n.shape, allBut(len(n.shape)-1, len(n.shape), 0))
	case Transpose:
		return t.moved(x, n.shape, only(attr.Axes...))
	case Gather:
		indices := n.inputs[1]
		table := t.moved(x, n.shape, allBut(attr.From, attr.From+1, len(t.Shape(indices))-1))
		if table == manyRows {
			table = t.traceFixedPicks(n)
		}
		return joined(table, t.moved(indices, n.shape, allBut(0, 0, attr.From)))
	case GatherGrad:
		picks := len(t.Shape(n.inputs[1]))
		sums := t.moved(x, n.shape, allBut(attr.From, attr.From+picks, 1-picks))
		return joined(sums, t.moved(n.inputs[1], n.shape, only()))
	case NegativeLogLikelihoodLoss:
		return joined(t.moved(x, n.shape, only(Axes(0, len(n.shape))...)), t.strides[n.inputs[1]])
	case Concat:
		return t.traceConcat(n)
	case Gemm:
		return t.traceGemm(n)
	case Conv, ConvInputGrad, MaxPool, SumPool:
		r = t.moved(x, n.shape, only(0))
		for _, weights := range n.inputs[1:] {
			r = joined(r, t.moved(weights, n.shape, only()))
		}
		return r
	}
	for _, operand := range n.inputs {
		r = joined(r, t.strides[operand])
	}
	detached := n.op == opKnownGradients && len(n.inputs) == 1
	if r != noRow && n.op != opReshape && !detached && !slices.Contains(Elementwise, n.op) {
		return manyRows
	}
	return r
}

// traceParts returns the rowStride of a GatherInParts or a ScatterAddInParts. Both work along the middle axis of
// tensors of the shape [parts, entries or picks, width].
func (t rowTracer) traceParts(n node) rowStride {
	x, indices, parts := n.inputs[0], n.inputs[1], n.attr.Parts
	width, picks := n.shape[1:].Size(), only(0)
	if n.op == Gather {
		width, picks = n.shape[2:].Size(), only(0, 1)
	}
	parted := func(s Shape) Shape { return Shape{parts, s.Size() / parts / width, width} }
	values := t.movedAs(x, parted(t.Shape(x)), parted(n.shape), only(0, -1, 2))
	if values == manyRows && n.op == Gather {
		values = t.traceFixedPicks(n)
	}
	return joined(values, t.moved(indices, parted(n.shape), picks))
}

// traceFixedPicks returns the rowStride of a Gather along the rows. The result has one if the indices are constant,
// and pick equally many entries from each row in turn, as those of an attention mask do.
func (t rowTracer) traceFixedPicks(n node) rowStride {
	table, stride := t.Shape(n.inputs[0])[n.attr.From:], int(t.strides[n.inputs[0]])
	width := table[1:].Size()
	if stride <= 0 || stride%width != 0 || table.Size()%(stride*t.rows) != 0 {
		return manyRows
	}
	indices, _ := t.Fold(n.inputs[1])
	rowOf := func(index float64) int { return Entry(index, table[0]) * width / stride % t.rows }
	run := slices.IndexFunc(indices, func(index float64) bool { return rowOf(index) != 0 })
	if run < 1 || len(indices)%(run*t.rows) != 0 {
		return manyRows
	}
	for i, index := range indices {
		if Entry(index, table[0]) < 0 || rowOf(index) != i/run%t.rows {
			return manyRows
		}
	}
	return rowStride(run * width)
}

// traceConcat returns the rowStride of a Concat. Rows may lie along the joined axis too, if every part holds whole
// cycles of all the rows.
func (t rowTracer) traceConcat(n node) (r rowStride) {
	for _, part := range n.inputs {
		r = joined(r, t.moved(part, n.shape, allBut(0, 0, 0)))
	}
	alongRows := r > 0 && int(r) >= n.shape[n.attr.From+1:].Size() && int(r) < n.shape[n.attr.From:].Size()
	for _, part := range n.inputs {
		if alongRows && t.Shape(part)[n.attr.From:].Size()%(int(r)*t.rows) != 0 {
			return manyRows
		}
	}
	return r
}

func (t rowTracer) traceGemm(n node) rowStride {
	// left and right list, for each axis of the result, the operand's axis that it comes from.
	batch := len(n.shape) - 2
	left, right := append(Axes(0, batch), batch, -1), append(Axes(0, batch), -1, batch+1)
	if n.attr.TransA {
		left[batch] = batch + 1
	}
	if n.attr.TransB {
		right[batch+1] = batch
	}
	r := joined(t.moved(n.inputs[0], n.shape, only(left...)), t.moved(n.inputs[1], n.shape, only(right...)))
	if len(n.inputs) == 3 {
		r = joined(r, t.moved(n.inputs[2], n.shape, only(-1, 0)))
	}
	return r
}
