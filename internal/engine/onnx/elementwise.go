package onnx

import (
	"math"

	"github.com/assay/assay/internal/engine/graph"
)

func (n *node) less(a, b graph.Value) graph.Value { return n.Map(graph.Less, a, b) }
func (n *node) not(a graph.Value) graph.Value     { return n.Map(graph.Equal, a, n.Constant(0)) }
func (n *node) ceil(x graph.Value) graph.Value {
	return n.Scale(n.Map(graph.Floor, n.Scale(x, -1)), -1)
}

func (n *node) where(condition, a, b graph.Value) graph.Value {
	return n.Map(graph.Where, condition, a, b)
}

// aboveZero returns x wherever x is above zero, and other everywhere else.
func (n *node) aboveZero(x, other graph.Value) graph.Value {
	return n.where(n.less(n.Constant(0), x), x, other)
}

func (n *node) truncate(x graph.Value) graph.Value {
	return n.where(n.less(x, n.Constant(0)), n.ceil(x), n.Map(graph.Floor, x))
}

// roundToEven lowers Round, which takes a half to the even neighbour.
func roundToEven(n *node) graph.Value {
	below, half := n.Map(graph.Floor, n.x), n.Constant(0.5)
	fraction, odd := n.Sub(n.x, below), n.less(half, n.Abs(n.Map(graph.Remainder, below, n.Constant(2))))
	return n.Add(below, n.Add(n.less(half, fraction), n.Mul(n.Map(graph.Equal, fraction, half), odd)))
}

func isInfinite(n *node, x, _ graph.Value) graph.Value {
	detected := func(attribute string, sign int) graph.Value {
		if n.intAttr(attribute, 1) == 0 {
			return n.Expand(n.Constant(0), n.shape)
		}
		return n.Map(graph.Equal, x, n.Constant(math.Inf(sign)))
	}
	return n.Add(detected("detect_positive", 1), detected("detect_negative", -1))
}

func divide(n *node) graph.Value {
	quotient := n.Div(n.x, n.in(1))
	if n.out.kind.floating() {
		return quotient
	}
	return n.truncate(quotient)
}

// modulo lowers Mod. The remainder has the sign of the dividend if the attribute fmod is set, and otherwise the sign
// of the divisor.
func modulo(n *node) graph.Value {
	zero, divisor := n.Constant(0), n.in(1)
	remainder, shift := n.Map(graph.Remainder, n.x, divisor), zero
	if n.out.kind.floating() {
		n.noteCorrection()
	}
	if n.intAttr("fmod", 0) != 1 {
		shift = n.where(n.less(n.Mul(n.Sign(remainder), n.Sign(divisor)), zero), divisor, zero)
	} else if n.out.kind.floating() {
		return remainder
	}
	return n.Add(remainder, shift) // the addition also turns an integer's -0 into 0
}

func (n *node) isNaN(x graph.Value) graph.Value { return n.not(n.Map(graph.Equal, x, x)) }

// atMost returns a <= b, which is false wherever either operand is NaN.
func (n *node) atMost(a, b graph.Value) graph.Value {
	if n.inputs[0].kind.floating() {
		n.noteCorrection()
	}
	return n.Add(n.less(a, b), n.Map(graph.Equal, a, b))
}

func total(n *node) graph.Value {
	sum := n.x
	for _, x := range n.inputs[1:] {
		sum = n.Add(sum, x.Value)
	}
	return sum
}

func average(n *node) graph.Value { return n.Div(total(n), n.Constant(float64(len(n.inputs)))) }

// extreme returns the lowering of Min if least is set, and of Max otherwise. The result is NaN wherever an operand is
// NaN.
func extreme(least bool) func(*node) graph.Value {
	return func(n *node) graph.Value {
		best := n.x
		for _, x := range n.inputs[1:] {
			better := n.less(best, x.Value)
			if least {
				better = n.less(x.Value, best)
			}
			if n.out.kind.floating() {
				n.noteCorrection()
				better = n.Add(better, n.isNaN(x.Value))
			}
			best = n.where(better, x.Value, best)
		}
		return best
	}
}

// clamp limits x to the range from least to most. Either bound may be graph.None, which leaves that side open.
func (n *node) clamp(x, least, most graph.Value) graph.Value {
	if least != graph.None {
		x = n.where(n.less(x, least), least, x)
	}
	if most != graph.None {
		x = n.where(n.less(most, x), most, x)
	}
	return x
}

func clip(n *node) graph.Value { return n.clamp(n.x, n.in(1), n.in(2)) }

func (n *node) hardSigmoid(slope, offset float64) graph.Value {
	return n.clamp(n.Add(n.Scale(n.x, slope), n.Constant(offset)), n.Constant(0), n.Constant(1))
}

// elu returns x where x is positive, and height * (exp(slope * x) - 1) elsewhere. Only values up to zero reach exp,
// so that the branch that is not taken cannot overflow.
func (n *node) elu(height, slope float64) graph.Value {
	below := n.Scale(n.clamp(n.x, graph.None, n.Constant(0)), slope)
	return n.aboveZero(n.x, n.Scale(n.Sub(n.Map(graph.Exp, below), n.Constant(1)), height))
}

func gelu(n *node) graph.Value {
	curve := n.Map(graph.Erf, n.Scale(n.x, 1/math.Sqrt2))
	if n.stringAttr("approximate", "none") == "tanh" {
		const cubic = 0.044715
		factor := n.Add(n.Scale(n.Mul(n.x, n.x), cubic*rootTwoOverPi), n.Constant(rootTwoOverPi))
		curve = n.Map(graph.Tanh, n.Mul(factor, n.x))
	}
	return n.Mul(n.Scale(n.Add(curve, n.Constant(1)), 0.5), n.x)
}

// dropout lowers Dropout. It drops values only in training, and only if the file was exported in training mode.
func dropout(n *node) graph.Value {
	ratio, kept := n.fixedNumber(1, 0.5), n.Expand(n.Constant(1), n.shape)
	y := n.x
	if !(ratio >= 0 && ratio < 1) {
		return n.fail("the node's ratio is %g, and must be at least 0 and below 1", ratio)
	} else if n.Training && ratio > 0 && n.fixedNumber(2, 0) != 0 {
		kept = n.less(n.noise(n.shape), n.Constant(1-float64(2*ratio)))
		y = n.Mul(n.x, n.Scale(kept, 1/(1-ratio)))
	}
	n.more = []value{{Value: kept, kind: boolean}}
	return y
}
