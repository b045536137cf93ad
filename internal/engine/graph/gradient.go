package graph

import (
	"math"
	"slices"
)

// A rule returns the gradient of each operand of the node n, whose result y has
// the gradient dy. None, or a short list, means that an operand has no gradient.
// A rule may build more than is needed: Plan drops what no output uses.
type rule func(g *Graph, n node, y, dy Value) []Value

var rules = map[Op]rule{
	opReshape: func(g *Graph, n node, _, dy Value) []Value {
		return []Value{g.Reshape(dy, g.Shape(n.inputs[0]))}
	},
	Add: func(_ *Graph, _ node, _, dy Value) []Value { return []Value{dy, dy} },
	Sub: func(g *Graph, _ node, _, dy Value) []Value { return []Value{dy, g.negate(dy)} },
	Mul: func(g *Graph, n node, _, dy Value) []Value {
		return []Value{g.Mul(dy, n.inputs[1]), g.Mul(dy, n.inputs[0])}
	},
	Div: func(g *Graph, n node, y, dy Value) []Value {
		da := g.Div(dy, n.inputs[1])
		return []Value{da, g.negate(g.Mul(da, y))}
	},
	Where: func(g *Graph, n node, _, dy Value) []Value {
		zero := g.Constant(0)
		return []Value{None, g.Map(Where, n.inputs[0], dy, zero), g.Map(Where, n.inputs[0], zero, dy)}
	},
	Sqrt:    chain(func(g *Graph, _, y Value) Value { return g.Div(g.Constant(0.5), y) }),
	Exp:     chain(func(_ *Graph, _, y Value) Value { return y }),
	Log:     func(g *Graph, n node, _, dy Value) []Value { return []Value{g.Div(dy, n.inputs[0])} },
	Tanh:    chain(func(g *Graph, _, y Value) Value { return g.Sub(g.Constant(1), g.Mul(y, y)) }),
	Sigmoid: chain(func(g *Graph, _, y Value) Value { return g.Mul(g.Sub(g.Constant(1), y), y) }),
	Erf: chain(func(g *Graph, x, _ Value) Value {
		return g.Scale(g.Map(Exp, g.Mul(g.negate(x), x)), 2/math.SqrtPi)
	}),
	Sin: chain(func(g *Graph, x, _ Value) Value { return g.Map(Cos, x) }),
	Cos: chain(func(g *Graph, x, _ Value) Value { return g.negate(g.Map(Sin, x)) }),
	Remainder: func(g *Graph, n node, y, dy Value) []Value {
		times := g.Map(Floor, g.Add(g.Div(g.Sub(n.inputs[0], y), n.inputs[1]), g.Constant(0.5)))
		return []Value{dy, g.Mul(g.negate(dy), times)}
	},
	// Rounding to a narrower type passes the gradient on as it is.
	ToFloat16:  func(_ *Graph, _ node, _, dy Value) []Value { return []Value{dy} },
	ToBfloat16: func(_ *Graph, _ node, _, dy Value) []Value { return []Value{dy} },
	// Values that tie for the largest share its gradient.
	ReduceMax: func(g *Graph, n node, y, dy Value) []Value {
		largest := g.Map(Equal, n.inputs[0], y)
		return []Value{g.Mul(largest, g.Div(dy, g.ReduceSum(largest, n.attr.From, n.attr.To)))}
	},
	Transpose: func(g *Graph, n node, _, dy Value) []Value {
		back := make([]int, len(n.attr.Axes))
		for i, axis := range n.attr.Axes {
			back[axis] = i
		}
		return []Value{g.Transpose(dy, back)}
	},
	Slice: func(g *Graph, n node, y, dy Value) []Value {
		if slices.Equal(n.shape, g.Shape(n.inputs[0])) { // the slice only reverses an axis, and so does its gradient
			return []Value{g.add(Slice, n.attr, n.shape, dy)}
		}
		return adjoint(SliceGrad)(g, n, y, dy)
	},
	Gather: adjoint(GatherGrad),
	// In a forward pass, GatherGrad is a ScatterAdd, so it needs a gradient too.
	GatherGrad: adjoint(Gather),
	Concat: func(g *Graph, n node, _, dy Value) (grads []Value) {
		start := 0
		for _, x := range n.inputs {
			length := g.Shape(x)[n.attr.From]
			grads, start = append(grads, g.Slice(dy, n.attr.From, start, length, 1)), start+length
		}
		return grads
	},
	Gemm:      gemmGradient,
	Attention: attentionGradient,
	opKnownGradients: func(g *Graph, n node, _, dy Value) []Value {
		grads := []Value{None}
		for _, known := range n.attr.Gradients {
			grads = append(grads, g.Mul(known, dy))
		}
		return grads
	},
	Conv: func(g *Graph, n node, _, dy Value) []Value {
		x, w := n.inputs[0], n.inputs[1]
		grads := []Value{
			g.add(ConvInputGrad, n.attr, g.Shape(x), dy, w), g.add(ConvWeightGrad, n.attr, g.Shape(w), dy, x),
		}
		if len(n.inputs) == 3 {
			grads = append(grads, g.Reshape(g.Sum(dy, []int{0, 2, 3}), n.shape[1:2]))
		}
		return grads
	},
	// In a forward pass, ConvInputGrad is a transposed convolution, so it needs a gradient too.
	ConvInputGrad: func(g *Graph, n node, _, dy Value) []Value {
		x, w := n.inputs[0], n.inputs[1]
		return []Value{g.add(Conv, n.attr, g.Shape(x), dy, w), g.add(ConvWeightGrad, n.attr, g.Shape(w), x, dy)}
	},
	MaxPool: func(g *Graph, n node, y, dy Value) []Value {
		return []Value{g.add(MaxPoolGrad, n.attr, g.Shape(n.inputs[0]), dy, n.inputs[0], y)}
	},
	SumPool: adjoint(SumPoolGrad),
	Relu: func(g *Graph, n node, y, dy Value) []Value {
		return []Value{g.add(ReluGrad, Attributes{}, n.shape, dy, y)}
	},
	Expand: func(g *Graph, n node, _, dy Value) []Value {
		return []Value{g.ReduceSum(dy, n.attr.From, n.attr.To)}
	},
	ReduceSum: func(g *Graph, n node, _, dy Value) []Value {
		return []Value{g.Expand(dy, g.Shape(n.inputs[0]))}
	},
	LogSoftmax: func(g *Graph, n node, y, dy Value) []Value {
		return []Value{g.add(LogSoftmaxGrad, Attributes{}, n.shape, dy, y)}
	},
	NegativeLogLikelihoodLoss: func(g *Graph, n node, _, dy Value) []Value {
		return []Value{g.add(NegativeLogLikelihoodLossGrad, Attributes{}, g.Shape(n.inputs[0]), dy, n.inputs[1])}
	},
}

// flat lists the operators whose gradient is zero wherever it is defined, or whose operand is never trained.
var flat = []Op{Less, Equal, Floor, Uniform, Widen}

// chain returns the gradient rule of a function of one operand, given the function's derivative.
func chain(slope func(g *Graph, x, y Value) Value) rule {
	return func(g *Graph, n node, y, dy Value) []Value { return []Value{g.Mul(dy, slope(g, n.inputs[0], y))} }
}

// adjoint returns the gradient rule of an operator that is linear in its first operand. op computes that gradient.
func adjoint(op Op) rule {
	return func(g *Graph, n node, _, dy Value) []Value {
		return []Value{g.add(op, n.attr, g.Shape(n.inputs[0]), append([]Value{dy}, n.inputs[1:]...)...)}
	}
}

func (g *Graph) negate(x Value) Value { return g.Scale(x, -1) }

func gemmGradient(g *Graph, n node, _, dy Value) []Value {
	a, b, transA, transB := n.inputs[0], n.inputs[1], n.attr.TransA, n.attr.TransB
	grads := make([]Value, len(n.inputs))
	if transA {
		grads[0] = g.Gemm(b, dy, None, transB, true)
	} else {
		grads[0] = g.Gemm(dy, b, None, false, !transB)
	}
	if transB {
		grads[1] = g.Gemm(dy, a, None, true, transA)
	} else {
		grads[1] = g.Gemm(a, dy, None, !transA, false)
	}
	if len(grads) == 3 {
		grads[2] = g.Reshape(g.ReduceSum(dy, 0, 1), n.shape[1:])
	}
	return grads
}

// Gradients adds the backward pass of loss, which holds one value, and returns
// the gradient of each of wrt, or None where the loss does not depend on it.
//
// Where a value has several uses, their gradients are added from the last use to
// the first. That order is part of the arithmetic version.
func (g *Graph) Gradients(loss Value, wrt []Value) []Value {
	if g.Shape(loss).Size() != 1 {
		g.fail("the loss has shape %v, and must be one value", g.Shape(loss))
	}
	if g.err != nil {
		return slices.Repeat([]Value{None}, len(wrt))
	}
	grads := slices.Repeat([]Value{None}, len(g.nodes))
	grads[loss] = g.Expand(g.Constant(1), g.Shape(loss))
	forward := g.newRecomputation()
	for y := loss; y >= 0; y-- {
		n := g.nodes[y]
		if grads[y] == None || len(n.inputs) == 0 || slices.Contains(flat, n.op) {
			continue
		}
		differentiate, ok := rules[n.op]
		if !ok {
			g.fail("%s has no gradient", n.op)
			break
		}
		read, result := forward.node(y)
		if result == None {
			break
		}
		for i, grad := range differentiate(g, read, result, grads[y]) {
			if x := n.inputs[i]; grads[x] == None {
				grads[x] = grad
			} else if grad != None {
				grads[x] = g.Add(grads[x], grad)
			}
		}
	}
	result := make([]Value, len(wrt))
	for i, x := range wrt {
		result[i] = grads[x]
	}
	return result
}
