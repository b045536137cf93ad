package onnx

import (
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

func gemm(n *node) graph.Value {
	alpha, beta := n.floatAttr("alpha", 1), n.floatAttr("beta", 1)
	transA, transB := n.intAttr("transA", 0) != 0, n.intAttr("transB", 0) != 0
	y := n.Gemm(n.x, n.in(1), graph.None, transA, transB)
	switch c := n.in(2); {
	case c == graph.None || n.failed():
		return n.Scale(y, alpha)
	case alpha == 1 && beta == 1 && slices.Equal(n.Shape(c), n.Shape(y)[1:]):
		return n.Gemm(n.x, n.in(1), c, transA, transB)
	default:
		return n.Add(n.Scale(y, alpha), n.Scale(c, beta))
	}
}

// A slide is the sliding window of a convolution or pooling node, in two dimensions. A window in one dimension is
// given a height of 1. A window in three dimensions has a further slide, in one dimension, along the depth.
type slide struct {
	graph.Window
	in, after [2]int // the size of the images, and the padding after them
	depth     *slide
}

func (s *slide) span(axis int) int { return (s.Kernel[axis]-1)*s.Dilation[axis] + 1 }

// pair returns a window's attribute as a height and a width. otherwise fills in the height of a window in one
// dimension, and both numbers if the attribute is absent. Of an attribute in three dimensions, pair returns the depth
// as a width if alongDepth is set, and leaves it out otherwise.
func (n *node) pair(values []int, otherwise int, alongDepth bool) [2]int {
	switch {
	case len(values) != 0 && len(values) != len(n.shape)-2:
		n.fail("the attribute %v does not fit images of shape %v", values, n.shape)
		values = nil
	case len(values) == 3 && alongDepth:
		values = values[:1]
	case len(values) == 3:
		values = values[1:]
	}
	return [2]int(append(slices.Repeat([]int{otherwise}, 2-len(values)), values...))
}

// slide reads the window of a convolution or a pooling from the node's attributes. If they are invalid, it fails the
// node and returns nil.
func (n *node) slide(kernel []int) *slide {
	if len(n.shape) < 3 || len(n.shape) > volumeAxes {
		n.fail("the node's input has the shape %v, and only windows in one to three dimensions are supported", n.shape)
		return nil
	}
	s := n.slideAlong(kernel, false)
	if s != nil && len(n.shape) == volumeAxes {
		s.depth = n.slideAlong(kernel, true)
	}
	if n.failed() {
		return nil
	}
	return s
}

func (n *node) slideAlong(kernel []int, depth bool) *slide {
	pads := n.list("pads", -1)
	s := &slide{
		Window: graph.Window{
			Kernel:   n.pair(kernel, 1, depth),
			Stride:   n.pair(n.list("strides", -1), 1, depth),
			Dilation: n.pair(n.list("dilations", -1), 1, depth),
			Pad:      n.pair(pads[:len(pads)/2], 0, depth),
		},
		in:    n.pair(n.shape[2:], 1, depth),
		after: n.pair(pads[len(pads)/2:], 0, depth),
	}
	if min(s.Stride[0], s.Stride[1]) < 1 {
		n.fail("the node's strides are %v, and must be at least 1", s.Stride)
	}
	if n.failed() {
		return nil
	}
	for axis, in := range s.in {
		same := max((in-1)/s.Stride[axis]*s.Stride[axis]+s.span(axis)-in, 0)
		switch n.stringAttr("auto_pad", "NOTSET") {
		case "SAME_UPPER":
			s.Pad[axis], s.after[axis] = same/2, same-same/2
		case "SAME_LOWER":
			s.Pad[axis], s.after[axis] = same-same/2, same/2
		}
	}
	return s
}

// size returns the height and width of the window's result. roundUp is ONNX's ceil_mode, which never adds a window
// that starts past the image.
func (s *slide) size(roundUp bool) (size [2]int) {
	for axis, in := range s.in {
		if room, stride := in+s.Pad[axis]+s.after[axis]-s.span(axis), s.Stride[axis]; room >= 0 {
			size[axis] = room/stride + 1
			if roundUp && room%stride != 0 && size[axis]*stride < in+s.Pad[axis] {
				size[axis]++
			}
		}
	}
	return size
}

// planes gives one-dimensional images or filters a height of 1, and returns two-dimensional ones unchanged.
func (n *node) planes(x graph.Value) graph.Value {
	if shape := n.Shape(x); len(shape) == 3 {
		return n.Reshape(x, graph.Shape{shape[0], shape[1], 1, shape[2]})
	}
	return x
}

// lines removes the height axis from a result, if planes added one to the node's input.
func (n *node) lines(y graph.Value) graph.Value {
	if len(n.shape) == 3 {
		return n.Reshape(y, without(n.Shape(y), []int{2}))
	}
	return y
}

func (n *node) kernelOfWeights() []int { return without(n.Shape(n.in(1)), []int{0, 1}) }

func conv(n *node) graph.Value {
	s := n.slide(n.kernelOfWeights())
	if s == nil {
		return graph.None
	} else if s.depth != nil {
		return n.convolveVolumes(s)
	}
	return n.lines(n.Conv(n.planes(n.x), n.planes(n.in(1)), n.in(2), s.Window, n.intAttr("group", 1), s.size(false)))
}

// spreadSize returns the height and width of a transposed convolution's result.
func (n *node) spreadSize(s *slide, alongDepth bool) [2]int {
	size := n.pair(n.list("output_padding", -1), 0, alongDepth)
	for axis, in := range s.in {
		size[axis] += (in-1)*s.Stride[axis] + s.span(axis) - s.Pad[axis] - s.after[axis]
	}
	return size
}

func convTranspose(n *node) (y graph.Value) {
	s := n.slide(n.kernelOfWeights())
	switch {
	case s == nil || n.attribute("output_shape") != nil || n.stringAttr("auto_pad", "NOTSET") != "NOTSET":
		return n.fail("the node must give its pads, and no output_shape")
	case s.depth != nil:
		y = n.spreadVolumes(s)
	default:
		y = n.ConvTranspose(n.planes(n.x), n.planes(n.in(1)), s.Window, n.intAttr("group", 1), n.spreadSize(s, false))
	}
	if bias := n.in(2); bias != graph.None {
		ones := slices.Repeat(graph.Shape{1}, max(len(n.shape)-2, 2))
		y = n.Add(y, n.Reshape(bias, slices.Concat(graph.Shape{n.Shape(bias).Size()}, ones)))
	}
	return n.lines(y)
}

// pooling returns the slide of a pooling node, and the size of the result after its rows and channels. The slide is
// nil if the node has failed.
func (n *node) pooling() (s *slide, size graph.Shape) {
	s = n.slide(n.list("kernel_shape", -1))
	if s == nil {
		return nil, nil
	}
	roundUp := n.intAttr("ceil_mode", 0) == 1
	if s.depth != nil {
		size = graph.Shape{s.depth.size(roundUp)[1]}
	}
	plane := s.size(roundUp)
	return s, append(size, plane[:]...)
}

func (n *node) pool(op graph.Op, x graph.Value, s *slide, size graph.Shape) graph.Value {
	if s.depth != nil {
		return n.poolVolumes(op, x, s, size)
	}
	return n.Pool(op, n.planes(x), s.Window, [2]int(size))
}

func maxPool(n *node) graph.Value {
	s, size := n.pooling()
	if s == nil {
		return graph.None
	}
	return n.lines(n.pool(graph.MaxPool, n.x, s, size))
}

// averagePool lowers AveragePool as a SumPool divided by the number of values under each window. It gets those
// numbers by pooling an image of ones.
func averagePool(n *node) graph.Value {
	s, size := n.pooling()
	if s == nil {
		return graph.None
	}
	sums := n.pool(graph.SumPool, n.x, s, size)
	for part := s; part != nil && n.intAttr("count_include_pad", 0) == 1; part = part.depth {
		for axis := range part.in {
			part.in[axis], part.Pad[axis] = part.in[axis]+part.Pad[axis]+part.after[axis], 0
		}
	}
	counted := graph.Shape{1, 1, s.in[0], s.in[1]}
	if s.depth != nil {
		counted = slices.Insert(counted, 2, s.depth.in[1])
	}
	return n.lines(n.Div(sums, n.pool(graph.SumPool, n.Expand(n.Constant(1), counted), s, size)))
}
