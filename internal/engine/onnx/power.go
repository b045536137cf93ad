package onnx

import (
	"math"

	"github.com/assay/assay/internal/engine/graph"
)

// power lowers Pow. A small constant integer exponent becomes multiplications, and an exponent of ±0.5 a square root.
func power(n *node) graph.Value {
	const mostSquarings = 1 << 10
	shape, fits := graph.Broadcast(n.shape, n.Shape(n.in(1)))
	if !fits {
		return n.fail("%v does not broadcast with %v", n.shape, n.Shape(n.in(1)))
	}
	exponents, _ := n.fold(1)
	var y graph.Value
	switch {
	case len(exponents) == 1 && math.Abs(exponents[0]) == 0.5:
		y = n.Map(graph.Sqrt, n.x)
	case len(exponents) == 1 && math.Abs(exponents[0]) <= mostSquarings && exponents[0] == math.Trunc(exponents[0]):
		y = n.multipliedOut(int(math.Abs(exponents[0])))
	case n.out.kind.floating():
		n.noteCorrection()
		return n.realPower(n.x, n.in(1))
	default:
		if n.inputs[1].kind.floating() && !allWhole(exponents) {
			n.object("the node raises whole numbers to a power that may be no whole number; cast them to float first")
		}
		n.noteCorrection()
		return n.wholePower(n.x, n.in(1))
	}
	if exponents[0] < 0 {
		y = n.Div(n.Constant(1), y)
	}
	if !n.out.kind.floating() && (exponents[0] < 0 || exponents[0] == 0.5) {
		n.noteCorrection()
		y = n.truncate(y)
	}
	return n.Expand(y, shape)
}

// allWhole reports whether values is not empty and holds only whole numbers.
func allWhole(values []float64) bool {
	for _, x := range values {
		if x != math.Trunc(x) {
			return false
		}
	}
	return len(values) > 0
}

// multipliedOut raises the node's first input to a non-negative constant power, by repeated squaring.
func (n *node) multipliedOut(exponent int) graph.Value {
	if exponent == 0 {
		return n.Constant(1)
	}
	result := graph.None
	for base, left := n.x, exponent; left > 0; base, left = n.Mul(base, base), left>>1 {
		if left&1 == 1 && result == graph.None {
			result = base
		} else if left&1 == 1 {
			result = n.Mul(result, base)
		}
	}
	return result
}

func (n *node) equals(x graph.Value, number float64) graph.Value {
	return n.Map(graph.Equal, x, n.Constant(number))
}

// odd returns 1 where x is an odd integer, and 0 elsewhere.
func (n *node) odd(x graph.Value) graph.Value {
	return n.equals(n.Sub(x, n.Scale(n.Map(graph.Floor, n.Scale(x, 0.5)), 2)), 1)
}

// realPower returns x to the power y as exp(y log |x|), with the sign and the special cases of C's pow. The gradient
// reaches x and y by one path each, so for a positive base it has the same bits as the gradient of the bare formula.
func (n *node) realPower(x, y graph.Value) graph.Value {
	zero, one, infinity := n.Constant(0), n.Constant(1), n.Constant(math.Inf(1))
	infinite := func(v graph.Value) graph.Value { return n.not(n.less(n.Abs(v), infinity)) } // true for NaN too
	either := func(a, b graph.Value) graph.Value { return n.where(a, a, b) }

	negative, atZero := n.less(x, zero), n.equals(x, 0)
	sign := n.Sub(one, n.Scale(negative, 2))
	// A base of 0 is moved to 1 and the result moved back, which is right, slope included, for an exponent of 1.
	magnitude := n.Add(n.Mul(x, sign), atZero)
	result := n.Sub(n.Map(graph.Exp, n.Mul(n.Map(graph.Log, magnitude), y)), atZero)
	result = n.Mul(result, n.where(n.odd(y), sign, one))

	pole := n.where(n.odd(y), n.Div(one, n.Map(graph.Floor, x)), infinity) // Floor keeps the sign of a zero
	ofZero := n.where(n.less(y, zero), pole, n.equals(y, 0))
	result = n.where(n.Mul(atZero, either(n.less(y, one), n.less(one, y))), ofZero, result)

	hasFraction := n.less(n.Map(graph.Floor, y), y)
	result = n.where(n.Mul(n.Mul(negative, n.not(infinite(x))), hasFraction), n.Constant(math.NaN()), result)

	unit := either(n.equals(x, 1), n.Mul(n.equals(x, -1), n.Map(graph.Equal, y, y)))
	return n.where(either(n.Mul(unit, infinite(y)), n.Mul(n.equals(y, 0), infinite(x))), one, result)
}

// wholePower raises whole numbers to whole powers by squaring, which is exact wherever a float32 holds the result.
func (n *node) wholePower(x, y graph.Value) graph.Value {
	const bits = 6 // a longer exponent overflows unless the base is -1, 0 or 1, for which only its parity matters
	one, largest := n.Constant(1), n.Constant(1<<bits-2)
	left := n.Abs(y)
	left = n.where(n.less(left, largest), left, n.Add(largest, n.odd(left)))
	result := one
	for range bits {
		result = n.Mul(result, n.where(n.odd(left), x, one))
		x, left = n.Mul(x, x), n.Map(graph.Floor, n.Scale(left, 0.5))
	}
	return n.where(n.less(y, n.Constant(0)), n.truncate(n.Div(one, result)), result)
}
