package graph

import (
	"slices"

	"github.com/assay/assay/internal/engine/stride"
)

// Gemm returns the matrix product of a and b, each transposed first if asked, plus the
// vector bias on every row unless bias is None. With a third axis in front and no bias,
// a and b are batches of matrices.
func (g *Graph) Gemm(a, b, bias Value, transA, transB bool) Value {
	left, right := slices.Clone(g.Shape(a)), slices.Clone(g.Shape(b))
	batch := len(left) - 2
	if len(right) != len(left) || batch < 0 || batch > 1 || !slices.Equal(left[:batch], right[:batch]) {
		return g.fail("Gemm: cannot multiply %v by %v", left, right)
	}
	if transA {
		slices.Reverse(left[batch:])
	}
	if transB {
		slices.Reverse(right[batch:])
	}
	if left[batch+1] != right[batch] {
		return g.fail("Gemm: cannot multiply %v by %v", left, right)
	}
	if batch == 0 && !transA {
		b = g.stored(b)
	}
	inputs := []Value{a, b}
	if bias != None {
		if !slices.Equal(g.Shape(bias), right[1:]) {
			return g.fail("Gemm: a bias of shape %v does not fit %v", g.Shape(bias), right)
		}
		inputs = append(inputs, bias)
	}
	left[batch+1] = right[batch+1]
	return g.add(Gemm, Attributes{TransA: transA, TransB: transB}, left, inputs...)
}

// MatMul returns the matrix product of a and b, with the broadcasting rules of numpy.matmul.
func (g *Graph) MatMul(a, b Value) Value {
	left, right := g.Shape(a), g.Shape(b)
	if len(left) == 0 || len(right) == 0 {
		return g.fail("MatMul: cannot multiply %v by %v", left, right)
	} else if len(right) == 1 {
		return g.Reshape(g.MatMul(a, g.Reshape(b, Shape{right[0], 1})), left[:len(left)-1])
	}
	batch, ok := Broadcast(left[:max(len(left)-2, 0)], right[:len(right)-2])
	if !ok {
		return g.fail("MatMul: cannot multiply %v by %v", left, right)
	}
	shape := slices.Concat(batch, left[max(len(left)-2, 0):len(left)-1], right[len(right)-1:])
	if depth := left[len(left)-1]; len(right) == 2 {
		return g.Reshape(g.Gemm(g.Reshape(a, Shape{left.Size() / depth, depth}), b, None, false, false), shape)
	}
	stack := func(x Value) Value {
		matrix := withRank(g.Shape(x), len(batch)+2)[len(batch):]
		return g.Reshape(g.Expand(x, slices.Concat(batch, matrix)), slices.Concat(Shape{batch.Size()}, matrix))
	}
	return g.Reshape(g.Gemm(stack(a), stack(b), None, false, false), shape)
}

// A Window is the sliding window of a convolution or a pooling, over the last two axes of images.
type Window = stride.Window

func (g *Graph) slide(op Op, attr Attributes, channels int, size [2]int, inputs ...Value) Value {
	const maxTaps, maxStep = 1 << 16, 1 << 20
	images, w := g.Shape(inputs[0]), attr.Window
	for axis := range size {
		if len(images) != 4 || min(w.Kernel[axis], w.Stride[axis], w.Dilation[axis]) < 1 || w.Pad[axis] < 0 ||
			max(w.Kernel[axis], w.Stride[axis], w.Dilation[axis], w.Pad[axis]) > maxStep ||
			w.Kernel[0]*w.Kernel[1] > maxTaps {
			return g.fail("%s: cannot slide the window %+v over %v", op, w, images)
		}
	}
	// A back end lists, for each tap of a pooling, the rows of outputs that it reaches.
	const maxListed = 1 << 22
	if attr.Groups == 0 && w.Kernel[0]*w.Kernel[1]*min(size[0], maxListed+1) > maxListed {
		return g.fail("%s: the window %v is too large for images of shape %v", op, w.Kernel, images)
	}
	return g.add(op, attr, Shape{images[0], channels, size[0], size[1]}, inputs...)
}

// Conv convolves the images x into planes of the given size. The weights have the shape [filters, channels in a group,
// kernel height, kernel width], and bias may be None.
func (g *Graph) Conv(x, weights, bias Value, w Window, groups int, size [2]int) Value {
	images, filters, inputs := g.Shape(x), g.Shape(weights), []Value{x, weights}
	if len(images) != 4 || len(filters) != 4 || groups < 1 || filters[0]%groups != 0 ||
		images[1] != groups*filters[1] || [2]int(filters[2:]) != w.Kernel {
		return g.fail("Conv: weights of shape %v in %d groups do not fit images of shape %v", filters, groups, images)
	}
	if bias != None {
		inputs = append(inputs, bias)
		if !slices.Equal(g.Shape(bias), filters[:1]) {
			return g.fail("Conv: a bias of shape %v does not fit %d filters", g.Shape(bias), filters[0])
		}
	}
	return g.slide(Conv, Attributes{Window: w, Groups: groups}, filters[0], size, inputs...)
}

// ConvTranspose returns the transposed convolution of x: the adjoint of the convolution that would produce x from
// planes of the given size.
func (g *Graph) ConvTranspose(x, weights Value, w Window, groups int, size [2]int) Value {
	images, filters := g.Shape(x), g.Shape(weights)
	if len(images) != 4 || len(filters) != 4 || groups < 1 || filters[0]%groups != 0 ||
		images[1] != filters[0] || [2]int(filters[2:]) != w.Kernel {
		return g.fail("ConvTranspose: weights of shape %v in %d groups do not fit images of shape %v",
			filters, groups, images)
	}
	return g.slide(ConvInputGrad, Attributes{Window: w, Groups: groups}, groups*filters[1], size, x, weights)
}

// Pool slides the window w over the images x, and applies op, which is MaxPool or SumPool. size is the height and width
// of the result.
func (g *Graph) Pool(op Op, x Value, w Window, size [2]int) Value {
	return g.slide(op, Attributes{Window: w}, withRank(g.Shape(x), max(len(g.Shape(x)), 2))[1], size, x)
}
