package onnx

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// without returns a copy of the shape with the listed axes removed.
func without(shape graph.Shape, axes []int) (rest graph.Shape) {
	for axis, length := range shape {
		if !slices.Contains(axes, axis) {
			rest = append(rest, length)
		}
	}
	return rest
}

func reduction(reduce func(g *graph.Graph, x graph.Value, axes []int) graph.Value) operator {
	return operator{1, func(n *node) graph.Value {
		axes := n.list("axes", 1)
		if len(axes) == 0 && n.intAttr("noop_with_empty_axes", 0) == 0 {
			axes = graph.Axes(0, len(n.shape))
		}
		y := reduce(n.Graph, n.x, n.workAlong(axes...))
		if n.intAttr("keepdims", 1) == 0 {
			return n.Reshape(y, without(n.shape, n.along))
		}
		return y
	}}
}

func sumOfSquares(g *graph.Graph, x graph.Value, axes []int) graph.Value {
	return g.Sum(g.Mul(x, x), axes)
}

func sumOfMagnitudes(g *graph.Graph, x graph.Value, axes []int) graph.Value {
	return g.Sum(g.Abs(x), axes)
}

// euclideanNorm returns the L2 norm of x over some axes. Its gradient at zero is zero, although the gradient of a
// square root is infinite there.
func euclideanNorm(g *graph.Graph, x graph.Value, axes []int) graph.Value {
	sum := sumOfSquares(g, x, axes)
	zero := g.Map(graph.Equal, sum, g.Constant(0))
	return g.Map(graph.Where, zero, g.Constant(0), g.Map(graph.Sqrt, g.Add(sum, zero)))
}

// logSumExp returns log(sum(exp(x))) over some axes. It subtracts the maximum first to avoid overflow, unless the
// maximum is infinite.
func logSumExp(g *graph.Graph, x graph.Value, axes []int) graph.Value {
	top := g.Max(x, axes)
	top = g.Map(graph.Where, g.Map(graph.Less, g.Abs(top), g.Constant(math.Inf(1))), top, g.Constant(0))
	return g.Add(g.Map(graph.Log, g.Sum(g.Map(graph.Exp, g.Sub(x, top)), axes)), top)
}

func logSoftmax(n *node, axis int) graph.Value {
	swap := graph.Axes(0, len(n.shape))
	swap[axis], swap[len(swap)-1] = len(swap)-1, axis
	return n.Transpose(n.LogSoftmax(n.Transpose(n.x, swap)), swap)
}

func softmax(n *node, axis int) graph.Value {
	if axis == len(n.shape)-1 {
		n.out.activation, n.out.logits = "Softmax", n.x
	}
	return n.Map(graph.Exp, logSoftmax(n, axis))
}

func lpNormalization(n *node, axis int) graph.Value {
	norm := euclideanNorm(n.Graph, n.x, []int{axis})
	if n.intAttr("p", 2) == 1 {
		norm = sumOfMagnitudes(n.Graph, n.x, []int{axis})
	}
	return n.Div(n.x, n.Add(norm, n.not(norm)))
}

// moments returns x minus its mean over some axes, the mean itself, and the variance.
func (n *node) moments(x graph.Value, axes []int) (centred, mean, variance graph.Value) {
	mean = n.Mean(x, axes)
	centred = n.Sub(x, mean)
	return centred, mean, n.Mean(n.Mul(centred, centred), axes)
}

func (n *node) deviation(variance graph.Value) graph.Value {
	return n.Map(graph.Sqrt, n.Add(variance, n.Constant(n.floatAttr("epsilon", 1e-5))))
}

func (n *node) standardized(x graph.Value, axes []int) graph.Value {
	centred, _, variance := n.moments(x, axes)
	return n.Mul(centred, n.Div(n.Constant(1), n.deviation(variance)))
}

// byChannel reshapes one of the node's inputs to broadcast along the channel axis (axis 1) of the first input.
func (n *node) byChannel(input int) graph.Value {
	if len(n.shape) < 2 {
		return n.fail("the node needs channels, and its input has the shape %v", n.shape)
	}
	return n.Reshape(n.in(input), slices.Concat(n.shape[1:2], slices.Repeat(graph.Shape{1}, len(n.shape)-2)))
}

// batchNormalization lowers BatchNormalization. Call.Training decides whether it uses the batch's statistics. The
// attribute training_mode is ignored, because one of PyTorch's exporters omits it.
func batchNormalization(n *node) graph.Value {
	centred, variance := n.Sub(n.x, n.byChannel(3)), n.byChannel(4)
	runningMean, meanChanges := n.tensors[n.source.GetInput()[3]]
	runningVariance, varianceChanges := n.tensors[n.source.GetInput()[4]]
	if n.Training && meanChanges && varianceChanges && !n.Frozen[runningMean] && !n.failed() {
		count := float64(n.shape.Size() / n.shape[1])
		if count < 2 {
			return n.fail("it has one value for each channel, which has no variance; raise batch_size")
		}
		var mean graph.Value
		centred, mean, variance = n.moments(n.x, append([]int{0}, graph.Axes(2, len(n.shape))...))
		rate := 1 - n.floatAttr("momentum", 0.9)
		unbiased := n.Scale(variance, count/(count-1)) // PyTorch tracks the unbiased variance
		n.statistics = append(n.statistics,
			Statistic{Tensor: runningMean, Value: mean, Rate: rate},
			Statistic{Tensor: runningVariance, Value: unbiased, Rate: rate, Variance: true})
	}
	return n.Add(n.Mul(centred, n.Div(n.byChannel(1), n.deviation(variance))), n.byChannel(2))
}

func layerNormalization(n *node, axis int) graph.Value {
	y := n.Mul(n.standardized(n.x, graph.Axes(axis, len(n.shape))), n.in(1))
	if n.in(2) == graph.None {
		return y
	}
	return n.Add(y, n.in(2))
}

func instanceNormalization(n *node) graph.Value {
	return n.Add(n.Mul(n.standardized(n.x, graph.Axes(2, len(n.shape))), n.byChannel(1)), n.byChannel(2))
}

func groupNormalization(n *node) graph.Value {
	groups := n.intAttr("num_groups", 0)
	if len(n.shape) < 2 || groups < 1 || n.shape[1]%groups != 0 {
		return n.fail("the shape %v has no %d groups of channels", n.shape, groups)
	}
	y := n.standardized(n.Reshape(n.x, graph.Shape{n.shape[0], groups, n.shape[1:].Size() / groups}), []int{2})
	if n.model.opset < 21 { // before opset 21, the scale and the bias have one value for each group
		scaled := n.Mul(y, n.Reshape(n.in(1), graph.Shape{groups, 1}))
		return n.Reshape(n.Add(scaled, n.Reshape(n.in(2), graph.Shape{groups, 1})), n.shape)
	}
	return n.Add(n.Mul(n.Reshape(y, n.shape), n.byChannel(1)), n.byChannel(2))
}
