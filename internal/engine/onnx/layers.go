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
// given a height of 1.
type slide struct {
	graph.Window
	in, after [2]int // the size of the images, and the padding after them
}

func (s *slide) span(axis int) int { return (s.Kernel[axis]-1)*s.Dilation[axis] + 1 }

// pair returns a window's attribute as a height and a width. otherwise fills in the height of a window in one
// dimension, and both numbers if the attribute is absent.
func (n *node) pair(values []int, otherwise int) [2]int {
	if len(values) != 0 && len(values) != len(n.shape)-2 {
		n.fail("the attribute %v does not fit images of shape %v", values, n.shape)
		values = nil
	}
	return [2]int(append(slices.Repeat([]int{otherwise}, 2-len(values)), values...))
}

// slide reads the window of a convolution or a pooling from the node's attributes. If they are invalid, it fails the
// node and returns nil.
func (n *node) slide(kernel []int) *slide {
	if len(n.shape) != 3 && len(n.shape) != 4 {
		n.fail("the node's input has the shape %v, and only windows in one and two dimensions are supported", n.shape)
		return nil
	}
	pads := n.list("pads", -1)
	s := &slide{
		Window: graph.Window{
			Kernel:   n.pair(kernel, 1),
			Stride:   n.pair(n.list("strides", -1), 1),
			Dilation: n.pair(n.list("dilations", -1), 1),
			Pad:      n.pair(pads[:len(pads)/2], 0),
		},
		in:    n.pair(n.shape[2:], 1),
		after: n.pair(pads[len(pads)/2:], 0),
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
	}
	return n.lines(n.Conv(n.planes(n.x), n.planes(n.in(1)), n.in(2), s.Window, n.intAttr("group", 1), s.size(false)))
}

func convTranspose(n *node) graph.Value {
	s := n.slide(n.kernelOfWeights())
	if s == nil || n.attribute("output_shape") != nil || n.stringAttr("auto_pad", "NOTSET") != "NOTSET" {
		return n.fail("the node must give its pads, and no output_shape")
	}
	size := n.pair(n.list("output_padding", -1), 0)
	for axis, in := range s.in {
		size[axis] += (in-1)*s.Stride[axis] + s.span(axis) - s.Pad[axis] - s.after[axis]
	}
	y := n.ConvTranspose(n.planes(n.x), n.planes(n.in(1)), s.Window, n.intAttr("group", 1), size)
	if bias := n.in(2); bias != graph.None {
		y = n.Add(y, n.Reshape(bias, graph.Shape{n.Shape(bias).Size(), 1, 1}))
	}
	return n.lines(y)
}

func (n *node) pool(op graph.Op) (graph.Value, *slide) {
	s := n.slide(n.list("kernel_shape", -1))
	if s == nil {
		return graph.None, nil
	}
	return n.Pool(op, n.planes(n.x), s.Window, s.size(n.intAttr("ceil_mode", 0) == 1)), s
}

func maxPool(n *node) graph.Value {
	y, _ := n.pool(graph.MaxPool)
	return n.lines(y)
}

// averagePool lowers AveragePool as a SumPool divided by the number of values under each window. It gets those
// numbers by pooling an image of ones.
func averagePool(n *node) graph.Value {
	sums, s := n.pool(graph.SumPool)
	if n.failed() {
		return graph.None
	}
	if n.intAttr("count_include_pad", 0) == 1 {
		s.in, s.Pad = [2]int{s.in[0] + s.Pad[0] + s.after[0], s.in[1] + s.Pad[1] + s.after[1]}, [2]int{}
	}
	ones := n.Expand(n.Constant(1), graph.Shape{1, 1, s.in[0], s.in[1]})
	return n.lines(n.Div(sums, n.Pool(graph.SumPool, ones, s.Window, [2]int(n.Shape(sums)[2:]))))
}
