package onnx

import (
	"math"

	"github.com/assay/assay/internal/graph"
)

func (n *node) less(a, b graph.Value) graph.Value { return n.Map(graph.Less, a, b) }
func (n *node) not(a graph.Value) graph.Value     { return n.Map(graph.Equal, a, n.Constant(0)) }
func (n *node) ceil(x graph.Value) graph.Value {
	return n.Scale(n.Map(graph.Floor, n.Scale(x, -1)), -1)
}

func (n *node) where(condition, a, b graph.Value) graph.Value {
	return n.Map(graph.Where, condition, a, b)
}

// aboveZero returns x where that is above zero, and otherwise the other.
func (n *node) aboveZero(x, other graph.Value) graph.Value {
	return n.where(n.less(n.Constant(0), x), x, other)
}

func (n *node) truncate(x graph.Value) graph.Value {
	return n.where(n.less(x, n.Constant(0)), n.ceil(x), n.Map(graph.Floor, x))
}

func (n *node) cast(to kind) graph.Value {
	from := n.out.kind
	switch n.out.kind = to; {
	case n.x == graph.None || to == from:
	case to == logical:
		return n.not(n.not(n.x))
	case to == whole && from == fractional:
		return n.truncate(n.x)
	}
	return n.x
}

func divide(n *node) graph.Value {
	quotient := n.Div(n.x, n.in(1))
	if n.out.kind == fractional {
		return quotient
	}
	return n.truncate(quotient)
}

func modulo(n *node) graph.Value {
	quotient := n.Div(n.x, n.in(1))
	times := n.Map(graph.Floor, quotient)
	if n.whole("fmod", 0) == 1 {
		times = n.truncate(quotient)
	}
	return n.Sub(n.x, n.Mul(times, n.in(1)))
}

// power multiplies out a small whole exponent, which is right for a negative base too.
func power(n *node) graph.Value {
	const mostSquarings = 1 << 10
	exponent, known := n.Fold(n.in(1))
	if !known || len(exponent) != 1 || math.Abs(exponent[0]) > mostSquarings || exponent[0] != math.Trunc(exponent[0]) && math.Abs(exponent[0]) != 0.5 {
		return n.Map(graph.Exp, n.Mul(n.Map(graph.Log, n.x), n.in(1)))
	}
	result := graph.None
	for base, left := n.x, int(math.Abs(exponent[0])); left > 0; base, left = n.Mul(base, base), left>>1 {
		if left&1 == 1 && result == graph.None {
			result = base
		} else if left&1 == 1 {
			result = n.Mul(result, base)
		}
	}
	if exponent[0] == 0 {
		return n.Expand(n.Constant(1), n.shape)
	} else if math.Abs(exponent[0]) == 0.5 {
		result = n.Map(graph.Sqrt, n.x)
	}
	if exponent[0] < 0 {
		return n.Div(n.Constant(1), result)
	}
	return result
}

func total(n *node) graph.Value {
	sum := n.x
	for _, x := range n.inputs[1:] {
		sum = n.Add(sum, x.Value)
	}
	return sum
}

func average(n *node) graph.Value { return n.Div(total(n), n.Constant(float64(len(n.inputs)))) }

func extreme(least bool) func(*node) graph.Value {
	return func(n *node) graph.Value {
		best := n.x
		for _, x := range n.inputs[1:] {
			if least {
				best = n.where(n.less(x.Value, best), x.Value, best)
			} else {
				best = n.where(n.less(best, x.Value), x.Value, best)
			}
		}
		return best
	}
}

// clamp takes None for a side without a bound.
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

// elu gives exp only what is below zero, so that the side not taken cannot overflow.
func (n *node) elu(height, slope float64) graph.Value {
	below := n.Scale(n.clamp(n.x, graph.None, n.Constant(0)), slope)
	return n.aboveZero(n.x, n.Scale(n.Sub(n.Map(graph.Exp, below), n.Constant(1)), height))
}

func gelu(n *node) graph.Value {
	curve := n.Map(graph.Erf, n.Scale(n.x, 1/math.Sqrt2))
	if n.text("approximate", "none") == "tanh" {
		const cubic = 0.044715
		curve = n.Map(graph.Tanh, n.Mul(n.Add(n.Scale(n.Mul(n.x, n.x), cubic*rootTwoOverPi), n.Constant(rootTwoOverPi)), n.x))
	}
	return n.Mul(n.Scale(n.Add(curve, n.Constant(1)), 0.5), n.x)
}

// dropout drops only where the file was exported in training mode.
func dropout(n *node) graph.Value {
	ratio, kept := n.fixedNumber(1, 0.5), n.Expand(n.Constant(1), n.shape)
	y := n.x
	if !(ratio >= 0 && ratio < 1) {
		return n.fail("its ratio is %g, and must be at least 0 and below 1", ratio)
	} else if n.Training && ratio > 0 && n.fixedNumber(2, 0) != 0 {
		kept = n.less(n.Uniform(n.Seed, n.Chance, n.shape), n.Constant(1-float64(2*ratio)))
		y = n.Mul(n.x, n.Scale(kept, 1/(1-ratio)))
	}
	n.more = []value{{Value: kept, kind: logical}}
	return y
}
