package graph

import "slices"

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
	Gemm: gemmGradient,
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

func (g *Graph) negate(x Value) Value { return g.Mul(x, g.Constant(-1)) }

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
// the gradient of each of wrt.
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
	for y := loss; y >= 0; y-- {
		n := g.nodes[y]
		if grads[y] == None || len(n.inputs) == 0 {
			continue
		}
		differentiate, ok := rules[n.op]
		if !ok {
			g.fail("%s has no gradient", n.op)
			break
		}
		for i, grad := range differentiate(g, n, y, grads[y]) {
			if x := n.inputs[i]; grads[x] == None {
				grads[x] = grad
			} else if grad != None {
				grads[x] = g.Add(grads[x], grad)
			}
		}
	}
	result := make([]Value, len(wrt))
	for i, x := range wrt {
		if result[i] = grads[x]; result[i] == None {
			result[i] = g.Expand(g.Constant(0), g.Shape(x))
		}
	}
	return result
}
