package onnx

import (
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/graph"
)

// A term is a tensor of an Einsum, with a label for each axis. A label is a letter, or for an axis under the
// ellipsis, its distance from the ellipsis's end.
type term struct {
	graph.Value
	labels []rune
}

// An einsum is an Einsum node that is being lowered. Its terms have no axis of length 1, so those broadcast.
type einsum struct {
	*node
	lengths map[rune]int
}

var subscripts = regexp.MustCompile(`^([a-zA-Z]{0,16})(\.\.\.)?([a-zA-Z]{0,16})$`)

// labelsOf returns the labels in a term's subscripts. The ellipsis stands for as many axes as hidden returns, given
// the number of letters.
func (e einsum) labelsOf(text string, hidden func(letters int) int) []rune {
	parts := subscripts.FindStringSubmatch(text)
	if parts == nil {
		e.fail("the node's equation has the malformed term %.40q", text)
		return nil
	}
	labels := []rune(parts[1])
	for i := hidden(len(parts[1]) + len(parts[3])); i > 0 && parts[2] != ""; i-- {
		labels = append(labels, rune(i))
	}
	return append(labels, []rune(parts[3])...)
}

// lowerEinsum lowers Einsum. It contracts the operands from left to right.
func lowerEinsum(n *node) graph.Value {
	const mostOperands = 32
	e := einsum{n, map[rune]int{}}
	left, right, explicit := strings.Cut(strings.ReplaceAll(n.stringAttr("equation", ""), " ", ""), "->")
	if len(n.inputs) > mostOperands || strings.Count(left, ",")+1 != len(n.inputs) {
		return n.fail("the node's equation needs one term for each input, and may have at most %d", mostOperands)
	}
	var terms []term
	for i, text := range strings.Split(left, ",") {
		terms = append(terms, e.operand(n.in(i), text))
	}
	if n.failed() {
		return graph.None
	}
	output := e.output(left, right, explicit)
	for axis, label := range terms[0].labels {
		if !slices.Contains(output, label) {
			n.along = append(n.along, axis)
		}
	}
	for i := range terms {
		terms[i] = e.simplified(terms[i])
	}
	result := terms[0]
	for i, next := range terms[1:] {
		wanted := slices.Clone(output)
		for _, later := range terms[i+2:] {
			wanted = append(wanted, later.labels...)
		}
		result = e.contract(result, next, wanted)
	}
	return n.Reshape(e.arranged(e.summed(result, output), output), e.shapeOf(output))
}

// operand labels the axes of an input, and records their lengths.
func (e einsum) operand(x graph.Value, text string) term {
	shape := e.Shape(x)
	labels := e.labelsOf(text, func(letters int) int { return len(shape) - letters })
	if x == graph.None || len(labels) != len(shape) {
		return term{Value: e.fail("the term %.40q does not fit the shape %v", text, shape)}
	}
	for axis, label := range labels {
		repeated := shape[slices.Index(labels, label)] != shape[axis]
		if known := e.lengths[label]; repeated || known > 1 && shape[axis] > 1 && known != shape[axis] {
			e.fail("the term %.40q of shape %v gives an axis two lengths", text, shape)
		}
		e.lengths[label] = max(e.lengths[label], shape[axis])
	}
	return term{x, labels}
}

// output returns the labels of the result. Unless the equation gives them, they are the ellipsis, and then the letters
// that occur once, in alphabetical order.
func (e einsum) output(left, right string, explicit bool) []rune {
	if !explicit {
		right = "..."
		for letter := 'A'; letter <= 'z'; letter++ {
			if strings.Count(left, string(letter)) == 1 {
				right += string(letter)
			}
		}
	}
	hidden := 0
	for e.lengths[rune(hidden+1)] > 0 {
		hidden++
	}
	labels := e.labelsOf(right, func(int) int { return hidden })
	for axis, label := range labels {
		if e.lengths[label] == 0 || slices.Index(labels, label) != axis {
			e.fail("the equation's result %.40q repeats a letter, or has one that no input has", right)
			return nil
		}
	}
	return labels
}

func (e einsum) shapeOf(labels []rune) (shape graph.Shape) {
	for _, label := range labels {
		shape = append(shape, e.lengths[label])
	}
	return shape
}

// simplified drops a term's axes of length 1, and takes the diagonal of axes that share a label.
func (e einsum) simplified(t term) term {
	var labels []rune
	for axis, length := range e.Shape(t.Value) {
		if length > 1 {
			labels = append(labels, t.labels[axis])
		}
	}
	x := e.Reshape(t.Value, e.shapeOf(labels))
	for axis := len(labels) - 1; axis > 0; axis-- {
		if first := slices.Index(labels, labels[axis]); first < axis {
			x = e.moveAxis(x, axis, first+1)
			labels = slices.Delete(labels, axis, axis+1)
			merged, length := e.shapeOf(labels), e.lengths[labels[first]]
			merged[first] *= length
			x = e.Slice(e.Reshape(x, merged), first, 0, length, length+1)
		}
	}
	return term{x, labels}
}

// partition divides labels into those that are among others, and the rest.
func partition(labels, others []rune) (among, rest []rune) {
	for _, label := range labels {
		if slices.Contains(others, label) {
			among = append(among, label)
		} else {
			rest = append(rest, label)
		}
	}
	return among, rest
}

func (t term) axesOf(labels []rune) (axes []int) {
	for _, label := range labels {
		if axis := slices.Index(t.labels, label); axis >= 0 {
			axes = append(axes, axis)
		}
	}
	return axes
}

// summed sums a term over the axes whose labels are not wanted.
func (e einsum) summed(t term, wanted []rune) term {
	kept, rest := partition(t.labels, wanted)
	return term{e.Reshape(e.Sum(t.Value, t.axesOf(rest)), e.shapeOf(kept)), kept}
}

// arranged transposes a term, so that its axes follow the order of these labels.
func (e einsum) arranged(t term, order []rune) graph.Value {
	return e.Transpose(t.Value, t.axesOf(order))
}

// contract multiplies two terms, and sums over the labels that are not wanted.
func (e einsum) contract(a, b term, wanted []rune) term {
	a, b = e.summed(a, slices.Concat(wanted, b.labels)), e.summed(b, slices.Concat(wanted, a.labels))
	shared, rows := partition(a.labels, b.labels)
	_, columns := partition(b.labels, a.labels)
	batch, inner := partition(shared, wanted)
	matrices := func(t term, down, across []rune) graph.Value {
		shape := graph.Shape{e.shapeOf(batch).Size(), e.shapeOf(down).Size(), e.shapeOf(across).Size()}
		return e.Reshape(e.arranged(t, slices.Concat(batch, down, across)), shape)
	}
	x, y, labels := matrices(a, rows, inner), matrices(b, inner, columns), slices.Concat(batch, rows, columns)
	if inner == nil {
		return term{e.Reshape(e.Mul(x, y), e.shapeOf(labels)), labels}
	}
	return term{e.Reshape(e.Gemm(x, y, graph.None, false, false), e.shapeOf(labels)), labels}
}
