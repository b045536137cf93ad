package onnx

import (
	"math"

	"github.com/assay/assay/internal/engine/graph"
)

// operators maps each supported ONNX operator to its lowering. How an operator is composed from graph operators is
// part of the arithmetic version. Where a function has a kink, its gradient there is the one that PyTorch gives.
var operators = map[string]operator{
	// These operators are lowered here, or in elementwise.go, power.go and types.go.
	"Add": direct(graph.Add, 2), "Sub": direct(graph.Sub, 2), "Mul": direct(graph.Mul, 2), "Div": {2, divide},
	"Pow": {2, power}, "Mod": {2, modulo}, "Sum": {1, total}, "Mean": {1, average},
	"Max": {1, extreme(false)}, "Min": {1, extreme(true)}, "Clip": {1, clip},
	"Sqrt": direct(graph.Sqrt, 1), "Exp": direct(graph.Exp, 1), "Log": direct(graph.Log, 1),
	"Erf": direct(graph.Erf, 1), "Sin": direct(graph.Sin, 1), "Cos": direct(graph.Cos, 1),
	"Floor":      direct(graph.Floor, 1),
	"Ceil":       {1, func(n *node) graph.Value { return n.ceil(n.x) }},
	"Round":      {1, roundToEven},
	"Neg":        {1, func(n *node) graph.Value { return n.Scale(n.x, -1) }},
	"Abs":        {1, func(n *node) graph.Value { return n.Abs(n.x) }},
	"Sign":       {1, func(n *node) graph.Value { return n.Sign(n.x) }},
	"Reciprocal": {1, func(n *node) graph.Value { return n.Div(n.Constant(1), n.x) }},
	"Cast":       {1, func(n *node) graph.Value { return n.cast(kindOf(int32(n.intAttr("to", floatType)))) }},
	"CastLike":   {2, func(n *node) graph.Value { return n.cast(n.inputs[1].kind) }},
	"Identity":   {1, func(n *node) graph.Value { n.out = n.inputs[0]; return n.x }},
	"Dropout":    {1, dropout},

	"Where": {3, func(n *node) graph.Value {
		n.out.kind = n.inputs[1].kind
		return n.where(n.x, n.in(1), n.in(2))
	}},
	"Equal":          predicate(2, func(n *node, a, b graph.Value) graph.Value { return n.Map(graph.Equal, a, b) }),
	"Less":           predicate(2, (*node).less),
	"Greater":        predicate(2, func(n *node, a, b graph.Value) graph.Value { return n.less(b, a) }),
	"LessOrEqual":    predicate(2, (*node).atMost),
	"GreaterOrEqual": predicate(2, func(n *node, a, b graph.Value) graph.Value { return n.atMost(b, a) }),
	"And":            predicate(2, func(n *node, a, b graph.Value) graph.Value { return n.Mul(a, b) }),
	"Or":             predicate(2, func(n *node, a, b graph.Value) graph.Value { return n.where(a, a, b) }),
	"Xor":            predicate(2, func(n *node, a, b graph.Value) graph.Value { return n.where(a, n.not(b), b) }),
	"IsInf":          predicate(1, isInfinite),
	"Not":            predicate(1, func(n *node, a, _ graph.Value) graph.Value { return n.not(a) }),
	"IsNaN":          predicate(1, func(n *node, a, _ graph.Value) graph.Value { return n.isNaN(a) }),

	"Relu": direct(graph.Relu, 1), "Tanh": direct(graph.Tanh, 1), "Gelu": {1, gelu},
	"Sigmoid": {1, func(n *node) graph.Value {
		n.out.activation, n.out.logits = "Sigmoid", n.x
		return n.Map(graph.Sigmoid, n.x)
	}},
	"LeakyRelu": {1, func(n *node) graph.Value { return n.aboveZero(n.x, n.Scale(n.x, n.floatAttr("alpha", 0.01))) }},
	"PRelu":     {2, func(n *node) graph.Value { return n.aboveZero(n.x, n.Mul(n.x, n.in(1))) }},
	"Elu":       {1, func(n *node) graph.Value { return n.elu(n.floatAttr("alpha", 1), 1) }},
	"Celu":      {1, func(n *node) graph.Value { return n.elu(n.floatAttr("alpha", 1), 1/n.floatAttr("alpha", 1)) }},
	"Selu": {1, func(n *node) graph.Value {
		return n.Scale(n.elu(n.floatAttr("alpha", 1.6732632), 1), n.floatAttr("gamma", 1.050701))
	}},
	"HardSigmoid": {1, func(n *node) graph.Value {
		return n.hardSigmoid(n.floatAttr("alpha", 0.2), n.floatAttr("beta", 0.5))
	}},
	"HardSwish": {1, func(n *node) graph.Value { return n.Mul(n.x, n.hardSigmoid(1.0/6, 0.5)) }},
	"Softplus":  {1, func(n *node) graph.Value { return n.Softplus(n.x) }},
	"Softsign":  {1, func(n *node) graph.Value { return n.Div(n.x, n.Add(n.Abs(n.x), n.Constant(1))) }},
	"Mish":      {1, func(n *node) graph.Value { return n.Mul(n.x, n.Map(graph.Tanh, n.Softplus(n.x))) }},

	// These operators are lowered here or in reductions.go.
	"ReduceSum":  reduction((*graph.Graph).Sum),
	"ReduceMean": reduction((*graph.Graph).Mean),
	"ReduceMax":  reduction((*graph.Graph).Max),
	"ReduceMin": reduction(func(g *graph.Graph, x graph.Value, axes []int) graph.Value {
		return g.Scale(g.Max(g.Scale(x, -1), axes), -1)
	}),
	"ReduceProd":      filled(1, reduction(product).lower),
	"ReduceSumSquare": reduction(sumOfSquares),
	"ReduceL1":        reduction(sumOfMagnitudes),
	"ReduceL2":        reduction(euclideanNorm),
	"ReduceLogSumExp": {1, func(n *node) graph.Value { n.noteCorrection(); return reduction(logSumExp).lower(n) }},
	"Softmax":         {1, onAxis(-1, softmax)},
	"LogSoftmax":      {1, onAxis(-1, logSoftmax)},

	"BatchNormalization": {5, batchNormalization}, "LayerNormalization": {2, onAxis(-1, layerNormalization)},
	"InstanceNormalization": {3, instanceNormalization}, "GroupNormalization": {3, groupNormalization},
	"LpNormalization": {1, onAxis(-1, lpNormalization)},

	// These operators are lowered here or in layers.go.
	"Gemm": {2, gemm}, "MatMul": {2, func(n *node) graph.Value { return n.MatMul(n.x, n.in(1)) }},
	"Conv": {2, conv}, "ConvTranspose": {2, convTranspose}, "MaxPool": {1, maxPool}, "AveragePool": {1, averagePool},
	"GlobalAveragePool": {1, func(n *node) graph.Value { return n.Mean(n.x, graph.Axes(2, len(n.shape))) }},
	"GlobalMaxPool":     {1, func(n *node) graph.Value { return n.Max(n.x, graph.Axes(2, len(n.shape))) }},

	// These operators are lowered in random.go and capture.go.
	"RandomUniform": {0, drawn(uniform)}, "RandomUniformLike": {1, drawn(uniform)}, "Bernoulli": {1, drawn(bernoulli)},
	"RandomNormal": {0, drawn(normal)}, "RandomNormalLike": {1, drawn(normal)},
	stopGradient: {1, detach},

	// These operators are lowered in shapes.go.
	"Constant": {0, constant}, "ConstantOfShape": {1, constantOfShape}, "Range": {3, sequenceOfNumbers},
	"Shape": {1, shape}, "Size": {1, elementCount},
	"Reshape": {2, reshape}, "Flatten": {1, flatten}, "Squeeze": {1, squeeze}, "Unsqueeze": {2, unsqueeze},
	"Transpose": {1, transpose}, "Expand": {2, expand}, "Tile": {2, tile}, "Trilu": {1, triangle},

	// These operators are lowered in pieces.go and resize.go.
	"Concat": {1, concat}, "Slice": {3, slice}, "Pad": {2, pad}, "Resize": {3, resize},
	"Gather": {2, onAxis(0, gather)},
	"Split":  {1, onAxis(0, split)}, "SplitToSequence": {1, onAxis(0, splitToSequence)}, "SequenceAt": {2, sequenceAt},

	// These operators are lowered in indexing.go, ordering.go, losses.go and einsum.go.
	"GatherElements": filled(2, onAxis(0, gatherElements)), "GatherND": filled(2, gatherND),
	"ScatterElements": filled(3, onAxis(0, scatterElements)), "ScatterND": filled(3, scatterND),
	"OneHot": filled(3, oneHot), "CumSum": filled(2, cumulativeSum), "TopK": filled(2, onAxis(-1, topK)),
	"ArgMax": filled(1, argExtreme(1)), "ArgMin": filled(1, argExtreme(-1)), "Einsum": filled(1, lowerEinsum),
	"NegativeLogLikelihoodLoss": filled(2, negativeLogLikelihoodLoss),
	"SoftmaxCrossEntropyLoss":   filled(2, softmaxCrossEntropyLoss),

	// These operators are lowered in recurrent.go.
	"RNN":  recurrent(plainCell, 1, 1, graph.Tanh),
	"GRU":  recurrent(gruCell, 3, 1, graph.Sigmoid, graph.Tanh),
	"LSTM": recurrent(lstmCell, 4, 2, graph.Sigmoid, graph.Tanh, graph.Tanh),

	// These operators are lowered in sequences.go.
	"SequenceEmpty": {0, sequenceEmpty}, "SequenceConstruct": {1, sequenceConstruct},
	"SequenceInsert": {2, sequenceInsert}, "SequenceLength": {1, sequenceLength},
	"ConcatFromSequence": {1, concatFromSequence},
}

// The operators of subgraphs.go lower other nodes through the table, so Go does not let the table's literal name them.
func init() { operators["If"], operators["Loop"] = filled(1, branch), operator{2, loop} }

// filled returns an operator whose required inputs must all hold values.
func filled(inputs int, lower func(n *node) graph.Value) operator {
	return operator{inputs, func(n *node) graph.Value {
		for i := range inputs {
			if n.in(i) == graph.None {
				return n.fail("input %d is missing or empty", i+1)
			}
		}
		return lower(n)
	}}
}

// direct returns an ONNX operator that lowers to a single element-wise operator of the graph.
func direct(op graph.Op, inputs int) operator {
	return operator{inputs, func(n *node) graph.Value { return n.Map(op, []graph.Value{n.x, n.in(1)}[:inputs]...) }}
}

// predicate returns a comparison or logical operator, whose result has the type bool.
func predicate(inputs int, lower func(n *node, a, b graph.Value) graph.Value) operator {
	return operator{inputs, func(n *node) graph.Value {
		n.out.kind = boolean
		return lower(n, n.x, n.in(1))
	}}
}

const rootTwoOverPi = math.Sqrt2 / math.SqrtPi
