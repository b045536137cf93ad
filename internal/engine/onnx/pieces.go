package onnx

import (
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// concat lowers Concat. It skips empty tensors, which arithmetic on shapes often produces.
func concat(n *node) graph.Value {
	var parts []graph.Value
	for _, part := range n.inputs {
		if part.Value != graph.None {
			parts = append(parts, part.Value)
		}
	}
	if len(parts) == 0 {
		return graph.None
	}
	n.shape = n.Shape(parts[0])
	return onAxis(0, func(n *node, axis int) graph.Value { return n.Concat(axis, parts...) })(n)
}

// listedAxes returns the axes that the node lists in an attribute or the numbered input, or else the first count
// axes. It fails the node unless there are exactly count different axes.
func (n *node) listedAxes(input, count int) []int {
	axes := n.list("axes", input)
	if axes == nil {
		axes = graph.Axes(0, count)
	}
	axes = n.axes(len(n.shape), axes...)
	if len(axes) != count || len(slices.Compact(slices.Sorted(slices.Values(axes)))) != count {
		n.fail("the node needs %d different axes", count)
		return nil
	}
	return axes
}

func slice(n *node) graph.Value {
	starts, ends, steps, y := boundedInts(n.fixed(1)), boundedInts(n.fixed(2)), boundedInts(n.fixed(4)), n.x
	if steps == nil {
		steps = slices.Repeat([]int{1}, len(starts))
	}
	if len(ends) != len(starts) || len(steps) != len(starts) || slices.Contains(steps, 0) {
		return n.fail("the node needs a start, an end and a step that is not 0 for each axis")
	}
	for i, axis := range n.listedAxes(3, len(starts)) {
		length, step := n.shape[axis], steps[i]
		start, end := clampIndex(starts[i], length, 0, length), clampIndex(ends[i], length, 0, length)
		count := (end - start + step - 1) / step
		if step < 0 {
			start, end = clampIndex(starts[i], length, 0, length-1), clampIndex(ends[i], length, -1, length-1)
			count = (start - end - step - 1) / -step
		}
		if count < 1 {
			return graph.None
		} else if count != length || step != 1 {
			n.along = append(n.along, axis)
		}
		y = n.Slice(y, axis, start, count, step)
	}
	return y
}

// cut splits the node's first input along an axis into pieces of the given lengths. If repeated is set, the lengths
// repeat until the input ends.
func (n *node) cut(axis int, lengths []int, repeated bool) (pieces []value) {
	for start := 0; start < n.shape[axis] && !n.failed() && (repeated || len(pieces) < len(lengths)); {
		length := lengths[len(pieces)%len(lengths)]
		if repeated {
			length = min(length, n.shape[axis]-start)
		}
		pieces = append(pieces, value{Value: n.Slice(n.x, axis, start, length, 1), kind: n.out.kind})
		start += length
	}
	return pieces
}

func split(n *node, axis int) graph.Value {
	lengths, outputs := boundedInts(n.fixed(1)), len(n.source.GetOutput())
	even := lengths == nil
	if even {
		lengths = []int{(n.shape[axis] + outputs - 1) / outputs}
	}
	pieces := n.cut(axis, lengths, even)
	if !even && len(pieces) < outputs && slices.Max(append(lengths[min(len(pieces), len(lengths)):], 0)) == 0 {
		pieces = append(pieces, slices.Repeat([]value{{Value: graph.None}}, outputs-len(pieces))...)
	}
	if len(pieces) != outputs {
		return n.fail("axis %d of %v does not split into %d", axis, n.shape, outputs)
	}
	n.more = pieces[1:]
	return pieces[0].Value
}

func splitToSequence(n *node, axis int) graph.Value {
	if lengths := boundedInts(n.fixed(1)); lengths != nil {
		n.out.sequence = n.cut(axis, lengths, len(n.Shape(n.in(1))) == 0)
		return graph.None
	}
	n.out.sequence = n.cut(axis, []int{1}, true)
	for i := 0; i < len(n.out.sequence) && n.intAttr("keepdims", 1) == 0; i++ {
		n.out.sequence[i].Value = n.Reshape(n.out.sequence[i].Value, without(n.shape, []int{axis}))
	}
	return graph.None
}

func sequenceAt(n *node) graph.Value {
	sequence := n.inputs[0].sequence
	i := graph.Entry(n.fixedNumber(1, 0), len(sequence))
	if i < 0 {
		return n.fail("the node's sequence has only %d tensors", len(sequence))
	}
	n.out = sequence[i]
	return n.out.Value
}

func pad(n *node) graph.Value {
	pads, mode, y := boundedInts(n.fixed(1)), n.stringAttr("mode", "constant"), n.x
	for i, axis := range n.listedAxes(3, len(pads)/2) {
		before, after := pads[i], pads[len(pads)/2+i]
		length := n.shape[axis] + min(before, 0) + min(after, 0) // a negative pad crops
		y = n.Slice(y, axis, max(-before, 0), length, 1)
		before, after = max(before, 0), max(after, 0)
		source := map[string]func(i int) int{
			"edge":    func(i int) int { return min(max(i, 0), length-1) },
			"wrap":    func(i int) int { return (i%length + length) % length },
			"reflect": func(i int) int { i = max(i, -i) % max(2*length-2, 1); return min(i, 2*length-2-i) },
		}[mode]
		switch {
		case n.failed() || before+after == 0:
		case source != nil:
			indices := n.series(before+length+after, func(i int) float64 { return float64(source(i - before)) })
			y = n.Gather(y, axis, indices)
		case mode == "constant":
			border := func(width int) (parts []graph.Value) {
				if shape := slices.Clone(n.Shape(y)); width > 0 && shape != nil {
					shape[axis] = width
					parts = append(parts, n.Expand(n.Constant(n.fixedNumber(2, 0)), shape))
				}
				return parts
			}
			y = n.Concat(axis, slices.Concat(border(before), []graph.Value{y}, border(after))...)
		default:
			return n.fail("the node has the unknown mode %.40q", mode)
		}
	}
	return y
}

func gather(n *node, axis int) graph.Value {
	n.lookups = append(n.lookups, Lookup{Table: n.source.GetInput()[0], Entries: n.shape[axis], Indices: n.in(1)})
	return n.Gather(n.x, axis, n.in(1))
}
