package graph

import "slices"

// An Op names an operator. A Backend implements every exported one.
type Op string

// Operators whose names end in Grad exist only in backward passes. The others are
// ONNX's, narrowed as their Graph methods say.
const (
	opInput   Op = "Input"
	opReshape Op = "Reshape" // shares its operand's memory, so no back end sees it

	Constant                      Op = "Constant"
	Identity                      Op = "Identity"
	Add                           Op = "Add"
	Sub                           Op = "Sub"
	Mul                           Op = "Mul"
	Div                           Op = "Div"
	Gemm                          Op = "Gemm"
	Relu                          Op = "Relu"
	ReluGrad                      Op = "ReluGrad" // (gradient, Relu's result)
	Expand                        Op = "Expand"
	ReduceSum                     Op = "ReduceSum"
	LogSoftmax                    Op = "LogSoftmax"
	LogSoftmaxGrad                Op = "LogSoftmaxGrad" // (gradient, LogSoftmax's result)
	NegativeLogLikelihoodLoss     Op = "NegativeLogLikelihoodLoss"
	NegativeLogLikelihoodLossGrad Op = "NegativeLogLikelihoodLossGrad" // (gradient, labels)
)

// Constant returns a scalar.
func (g *Graph) Constant(value float32) Value {
	return g.add(Constant, Attributes{Value: value}, Shape{})
}

// Reshape returns x with another shape of the same size.
func (g *Graph) Reshape(x Value, shape Shape) Value {
	switch from := g.Shape(x); {
	case slices.Equal(from, shape):
		return x
	case from.Size() != shape.Size():
		return g.fail("Reshape: %v and %v differ in size", from, shape)
	}
	return g.add(opReshape, Attributes{}, shape, x)
}

// Add returns a + b. Like Sub, Mul and Div, it broadcasts as NumPy does.
func (g *Graph) Add(a, b Value) Value { return g.binary(Add, a, b) }

// Sub returns a - b.
func (g *Graph) Sub(a, b Value) Value { return g.binary(Sub, a, b) }

// Mul returns a * b.
func (g *Graph) Mul(a, b Value) Value { return g.binary(Mul, a, b) }

// Div returns a / b.
func (g *Graph) Div(a, b Value) Value { return g.binary(Div, a, b) }

func (g *Graph) binary(op Op, a, b Value) Value {
	rank := max(len(g.Shape(a)), len(g.Shape(b)))
	shape := withRank(g.Shape(a), rank)
	for i, d := range withRank(g.Shape(b), rank) {
		if d != shape[i] && d != 1 && shape[i] != 1 {
			return g.fail("%s: shapes %v and %v do not broadcast", op, g.Shape(a), g.Shape(b))
		}
		shape[i] = max(shape[i], d)
	}
	return g.add(op, Attributes{}, shape, g.Expand(a, shape), g.Expand(b, shape))
}

// withRank returns a copy of s with as many leading ones as bring it to rank.
func withRank(s Shape, rank int) Shape {
	return append(slices.Repeat(Shape{1}, rank-len(s)), s...)
}

// Expand repeats x along its axes of length 1, and along new leading ones, until
// it has the shape. Each run of neighbouring axes becomes one node.
func (g *Graph) Expand(x Value, shape Shape) Value {
	original := g.Shape(x)
	if len(original) > len(shape) {
		return g.fail("Expand: %v has more axes than %v", original, shape)
	}
	have := withRank(original, len(shape))
	x = g.Reshape(x, have)
	for from := range shape {
		if have[from] == shape[from] {
			continue
		}
		if have[from] != 1 {
			return g.fail("Expand: %v does not broadcast to %v", original, shape)
		}
		have = slices.Clone(have)
		to := from
		for ; to < len(shape) && have[to] == 1; to++ {
			have[to] = shape[to]
		}
		x = g.add(Expand, Attributes{From: from, To: to}, have, x)
	}
	return x
}

// ReduceSum sums x over the axes from to to-1, and keeps them with length 1.
func (g *Graph) ReduceSum(x Value, from, to int) Value {
	shape := slices.Clone(g.Shape(x))
	if from < 0 || from > to || to > len(shape) {
		return g.fail("ReduceSum: %v has no axes %d to %d", shape, from, to-1)
	}
	for i := from; i < to; i++ {
		shape[i] = 1
	}
	return g.add(ReduceSum, Attributes{From: from, To: to}, shape, x)
}

// ReduceMean is ReduceSum divided by the number of values in each sum.
func (g *Graph) ReduceMean(x Value, from, to int) Value {
	sum := g.ReduceSum(x, from, to)
	return g.Div(sum, g.Constant(float32(g.Shape(x).Size()/g.Shape(sum).Size())))
}

// Gemm returns the matrix product of a and b, each transposed first if asked,
// plus the vector bias on every row unless bias is None.
func (g *Graph) Gemm(a, b, bias Value, transA, transB bool) Value {
	left, right := slices.Clone(g.Shape(a)), slices.Clone(g.Shape(b))
	if transA {
		slices.Reverse(left)
	}
	if transB {
		slices.Reverse(right)
	}
	if len(left) != 2 || len(right) != 2 || left[1] != right[0] {
		return g.fail("Gemm: cannot multiply %v by %v", left, right)
	}
	inputs := []Value{a, b}
	if bias != None {
		if !slices.Equal(g.Shape(bias), right[1:]) {
			return g.fail("Gemm: a bias of shape %v does not fit %d columns", g.Shape(bias), right[1])
		}
		inputs = append(inputs, bias)
	}
	return g.add(Gemm, Attributes{TransA: transA, TransB: transB}, Shape{left[0], right[1]}, inputs...)
}

// Relu returns x with +0 in place of everything that is not above zero.
func (g *Graph) Relu(x Value) Value { return g.add(Relu, Attributes{}, g.Shape(x), x) }

// LogSoftmax returns the logarithm of the softmax over the last axis.
func (g *Graph) LogSoftmax(x Value) Value {
	if len(g.Shape(x)) == 0 {
		return g.fail("LogSoftmax: a scalar has no last axis")
	}
	return g.add(LogSoftmax, Attributes{}, g.Shape(x), x)
}

// NegativeLogLikelihoodLoss returns, without reduction, the negated entry that
// each label picks from the last axis of logProb. A label is a whole number held
// in a float32; one out of range gives a loss of zero and no gradient.
func (g *Graph) NegativeLogLikelihoodLoss(logProb, labels Value) Value {
	shape := g.Shape(logProb)
	if len(shape) == 0 || !slices.Equal(shape[:len(shape)-1], g.Shape(labels)) {
		return g.fail("NegativeLogLikelihoodLoss: labels of shape %v do not fit scores of shape %v", g.Shape(labels), shape)
	}
	return g.add(NegativeLogLikelihoodLoss, Attributes{}, g.Shape(labels), logProb, labels)
}
