package graph

import "slices"

// An Op names an operator. See Step for the operators that reach a Backend.
type Op string

// Operators whose names end in Grad serve backward passes. The others follow ONNX, with the restrictions that their
// Graph methods describe. A comment in parentheses lists an operator's operands.
const (
	opInput   Op = "Input"
	opReshape Op = "Reshape"
	// opExtra is a further result of the operator that is its operand.
	opExtra Op = "Extra"
	// opKnownGradients is its first operand, whose gradients were worked out together with it.
	opKnownGradients Op = "KnownGradients"

	Widen Op = "Widen" // converts a frozen tensor of a 16-bit type to float32

	Constant Op = "Constant"
	Uniform  Op = "Uniform" // (RNG counter)

	Add      Op = "Add"
	Sub      Op = "Sub"
	Mul      Op = "Mul"
	Div      Op = "Div"
	Less     Op = "Less" // gives 1 for true and 0 for false
	Equal    Op = "Equal"
	Where    Op = "Where"
	Relu     Op = "Relu"
	ReluGrad Op = "ReluGrad" // (gradient, Relu's result)
	Floor    Op = "Floor"
	Sqrt     Op = "Sqrt"
	Exp      Op = "Exp"
	Log      Op = "Log"
	Tanh     Op = "Tanh"
	Erf      Op = "Erf"
	Sigmoid  Op = "Sigmoid"
	Sin      Op = "Sin"
	Cos      Op = "Cos"

	Remainder  Op = "Remainder" // exact, with the sign of the dividend
	ToFloat16  Op = "ToFloat16" // rounds to the nearest value of that type
	ToBfloat16 Op = "ToBfloat16"

	Expand     Op = "Expand"
	ReduceSum  Op = "ReduceSum"
	ReduceMax  Op = "ReduceMax"
	Transpose  Op = "Transpose"
	Slice      Op = "Slice"
	SliceGrad  Op = "SliceGrad"
	Concat     Op = "Concat"
	Gather     Op = "Gather"
	GatherGrad Op = "GatherGrad" // (gradient, indices)

	Gemm           Op = "Gemm"
	Conv           Op = "Conv"
	ConvInputGrad  Op = "ConvInputGrad"  // (gradient, weights)
	ConvWeightGrad Op = "ConvWeightGrad" // (gradient, images)
	MaxPool        Op = "MaxPool"
	MaxPoolGrad    Op = "MaxPoolGrad" // (gradient, MaxPool's operand, its result)
	SumPool        Op = "SumPool"
	SumPoolGrad    Op = "SumPoolGrad"

	LogSoftmax                    Op = "LogSoftmax"
	LogSoftmaxGrad                Op = "LogSoftmaxGrad" // (gradient, LogSoftmax's result)
	NegativeLogLikelihoodLoss     Op = "NegativeLogLikelihoodLoss"
	NegativeLogLikelihoodLossGrad Op = "NegativeLogLikelihoodLossGrad" // (gradient, labels)

	// SoftmaxLoss gives the gradient of each row's cross-entropy. Its further results are the rows' losses and hits.
	SoftmaxLoss Op = "SoftmaxLoss" // (logits, labels)
	// Attention has one further result: the logarithm of each softmax's denominator.
	Attention Op = "Attention" // (queries, keys, values, visible ranges)
	// AttentionGrad gives the queries' gradient. Its further results are the gradients of the keys and of the values,
	// for each query head. Its operands are those of Attention, then the gradient, Attention's further result, and the
	// dot products of the gradient with Attention's result.
	AttentionGrad Op = "AttentionGrad"

	BlockSquares Op = "BlockSquares"
)

// Elementwise lists the element-wise operators, which are those that an Instruction of a Fused step may apply. The CUDA
// kernels number the operators in this order.
var Elementwise = []Op{
	Add, Sub, Mul, Div, Less, Equal, Where, Relu, ReluGrad, Floor, Sqrt, Exp, Log, Tanh, Erf, Sigmoid, Sin, Cos,
	Remainder, ToFloat16, ToBfloat16,
}

// Constant returns a constant scalar.
func (g *Graph) Constant(value float64) Value { return g.Constants(Shape{}, []float64{value}) }

// Constants returns a constant tensor that holds these values. Constant folding (see Fold) keeps whole numbers exact.
func (g *Graph) Constants(shape Shape, values []float64) Value {
	if len(values) != shape.Size() {
		return g.fail("Constant: %d values do not fill the shape %v", len(values), shape)
	}
	return g.add(Constant, Attributes{Values: values}, shape)
}

// CounterSize is the size of the RNG counter that Uniform takes as its operand. The counter's values are the upper 16
// bits of the round, the lower 16 bits of the round, and the slot.
const CounterSize = 3

// Uniform returns a tensor of uniform random values in [-1, 1). Each call uses a separate random stream.
func (g *Graph) Uniform(seed uint64, counter Value, shape Shape) Value {
	g.streams++
	return g.add(Uniform, Attributes{Seed: seed, Stream: g.streams}, shape, counter)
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

// Add returns a + b.
func (g *Graph) Add(a, b Value) Value { return g.Map(Add, a, b) }

// Sub returns a - b.
func (g *Graph) Sub(a, b Value) Value { return g.Map(Sub, a, b) }

// Mul returns a * b.
func (g *Graph) Mul(a, b Value) Value { return g.Map(Mul, a, b) }

// Div returns a / b.
func (g *Graph) Div(a, b Value) Value { return g.Map(Div, a, b) }

// Scale returns x times a constant.
func (g *Graph) Scale(x Value, factor float64) Value {
	if factor == 1 {
		return x
	}
	return g.Mul(x, g.Constant(factor))
}

// Map applies an element-wise operator. Its operands broadcast as in NumPy.
func (g *Graph) Map(op Op, operands ...Value) Value {
	var shape Shape
	for _, x := range operands {
		var ok bool
		shape, ok = Broadcast(shape, g.Shape(x))
		if !ok {
			return g.fail("%s: shapes %v and %v do not broadcast", op, g.Shape(operands[0]), g.Shape(x))
		}
	}
	expanded := make([]Value, len(operands))
	for i, x := range operands {
		expanded[i] = g.Expand(x, shape)
	}
	return g.add(op, Attributes{}, shape, expanded...)
}

// Relu returns x with +0 in place of everything that is not above zero.
func (g *Graph) Relu(x Value) Value { return g.Map(Relu, x) }

// Sign returns the sign of each value of x: -1, 0 or 1.
func (g *Graph) Sign(x Value) Value {
	return g.Sub(g.Map(Less, g.Constant(0), x), g.Map(Less, x, g.Constant(0)))
}

// Abs returns the magnitude of x. Its gradient at zero is zero.
func (g *Graph) Abs(x Value) Value { return g.Mul(g.Sign(x), x) }

// Softplus returns log(1 + exp(x)), without overflow.
func (g *Graph) Softplus(x Value) Value {
	negative := g.Map(Less, x, g.Constant(0))
	small := g.Map(Exp, g.Map(Where, negative, x, g.negate(x)))
	return g.Add(g.Map(Log, g.Add(small, g.Constant(1))), g.Map(Where, negative, g.Constant(0), x))
}

// SumBlock is the number of values in one block of a sum along memory. The arithmetic version fixes it.
const SumBlock = 4096

// BlockSquares returns the sum of the squares in each block of SumBlock values of x. It has no gradient.
func (g *Graph) BlockSquares(x Value) Value {
	return g.add(BlockSquares, Attributes{}, Shape{(g.Shape(x).Size() + SumBlock - 1) / SumBlock}, x)
}

// extra returns a further result of the operator whose first result is of.
func (g *Graph) extra(of Value, index int, shape Shape) Value {
	return g.add(opExtra, Attributes{Index: index}, shape, of)
}

// LogSoftmax returns the logarithm of the softmax over the last axis.
func (g *Graph) LogSoftmax(x Value) Value {
	if len(g.Shape(x)) == 0 {
		return g.fail("LogSoftmax: a scalar has no last axis")
	}
	return g.add(LogSoftmax, Attributes{}, g.Shape(x), x)
}

// NegativeLogLikelihoodLoss returns, without reduction, the negated entry that each label picks from the last axis of
// logProb. A label is a whole number held in a float32; a label out of range gives a loss of zero and no gradient.
func (g *Graph) NegativeLogLikelihoodLoss(logProb, labels Value) Value {
	shape := g.Shape(logProb)
	if len(shape) == 0 || !slices.Equal(shape[:len(shape)-1], g.Shape(labels)) {
		return g.fail("NegativeLogLikelihoodLoss: labels of shape %v do not fit scores of shape %v",
			g.Shape(labels), shape)
	}
	return g.add(NegativeLogLikelihoodLoss, Attributes{}, g.Shape(labels), logProb, labels)
}
