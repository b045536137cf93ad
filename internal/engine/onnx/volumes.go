package onnx

import (
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// The graph slides windows over planes alone. This file composes windows in three dimensions from those. A volume
// has the shape [rows, channels, depth, height, width].

const volumeAxes = 5

// tapPlanes returns a matrix with a row for each of the window's places along the depth, and a column for each tap.
// It holds the plane that the tap lies on, or depth for a tap in the padding. s is the slide along the depth.
func (n *node) tapPlanes(s *slide, places, depth int) graph.Value {
	const most = 1 << 20
	taps := s.Kernel[1]
	if min(places, depth, s.Dilation[1]) < 1 || s.Pad[1] < 0 || max(places, depth, taps) > most {
		return n.fail("cannot slide the window over the depth of %v", n.shape)
	}
	planes := n.series(places*taps, func(i int) float64 {
		if plane := i/taps*s.Stride[1] + i%taps*s.Dilation[1] - s.Pad[1]; plane >= 0 && plane < depth {
			return float64(plane)
		}
		return float64(depth)
	})
	return n.Reshape(planes, graph.Shape{places, taps})
}

// flatFilters returns the node's weights with their taps along the depth merged into their second axis.
func (n *node) flatFilters() graph.Value {
	w := n.Shape(n.in(1))
	if len(w) != volumeAxes {
		return n.fail("weights of shape %v do not fit volumes of shape %v", w, n.shape)
	}
	return n.Reshape(n.in(1), graph.Shape{w[0], w[1] * w[2], w[3], w[4]})
}

// convolveVolumes lowers a Conv in three dimensions to one in two, in which each tap along the depth is a further
// channel, and each place along the depth is a further image.
func (n *node) convolveVolumes(s *slide) graph.Value {
	places, filters := s.depth.size(false)[1], n.flatFilters()
	rows, channels, plane := n.shape[0], n.shape[1], n.shape[3:]
	zeros := n.Expand(n.Constant(0), slices.Concat(graph.Shape{rows, channels, 1}, plane))
	taps := n.Gather(n.Concat(2, n.x, zeros), 2, n.tapPlanes(s.depth, places, n.shape[2]))
	images := n.Reshape(n.moveAxis(taps, 2, 1),
		slices.Concat(graph.Shape{rows * places, channels * s.depth.Kernel[1]}, plane))
	y := n.Conv(images, filters, n.in(2), s.Window, n.intAttr("group", 1), s.size(false))
	if n.failed() {
		return graph.None
	}
	return n.moveAxis(n.Reshape(y, slices.Concat(graph.Shape{rows, places}, n.Shape(y)[1:])), 1, 2)
}

// spreadVolumes lowers a ConvTranspose in three dimensions, without its bias. It is the adjoint of convolveVolumes.
func (n *node) spreadVolumes(s *slide) graph.Value {
	rows, places, depth := n.shape[0], n.shape[2], n.spreadSize(s.depth, true)[1]
	images := n.Reshape(n.moveAxis(n.x, 2, 1), graph.Shape{rows * places, n.shape[1], n.shape[3], n.shape[4]})
	y := n.ConvTranspose(images, n.flatFilters(), s.Window, n.intAttr("group", 1), n.spreadSize(s, false))
	if n.failed() {
		return graph.None
	}
	shape, taps := n.Shape(y), s.depth.Kernel[1]
	y = n.moveAxis(n.Reshape(y, graph.Shape{rows, places, shape[1] / taps, taps, shape[2], shape[3]}), 1, 2)
	return n.Slice(n.ScatterAdd(y, 2, n.tapPlanes(s.depth, places, depth), depth+1), 2, 0, depth, 1)
}

// poolVolumes pools each plane of x, and then pools the results along the depth. In that order, the gradient of a
// maximum goes to the first of the taps that tie for it.
func (n *node) poolVolumes(op graph.Op, x graph.Value, s *slide, size graph.Shape) graph.Value {
	if n.failed() {
		return graph.None
	}
	in, d := n.Shape(x), s.depth
	y := n.Pool(op, n.Reshape(x, graph.Shape{in[0], in[1] * in[2], in[3], in[4]}), s.Window, [2]int(size[1:]))
	downward := graph.Window{
		Kernel: [2]int{d.Kernel[1], 1}, Stride: [2]int{d.Stride[1], 1},
		Dilation: [2]int{d.Dilation[1], 1}, Pad: [2]int{d.Pad[1], 0},
	}
	plane := size[1] * size[2]
	y = n.Pool(op, n.Reshape(y, graph.Shape{in[0], in[1], in[2], plane}), downward, [2]int{size[0], plane})
	return n.Reshape(y, slices.Concat(in[:2], size))
}
