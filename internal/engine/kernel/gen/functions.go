package main

import "fmt"

// A table gives access to a routine's array of constants. Each constant is loaded where it is used, because AVX2 has
// too few registers to hold them all.
type table struct {
	*isa
	base word
}

func (x *isa) functions() {
	function := func(name string, constants int, f func(table, vector) vector) {
		x.lanewise(name, unary, fmt.Sprintf(", c *[%d]float32", constants), func() formula {
			c := table{x, x.argument("c")}
			return func(in []vector) vector { return f(c, in[0]) }
		})
	}
	function("exp", 14, table.exp)
	function("sigmoid", 14, func(c table, v vector) vector {
		return c.apply(div, c.at(expOne), c.apply(add, c.at(expOne), c.exp(c.apply(sub, c.zero(), v))))
	})
	function("log", 15, table.log)
	function("rational", 16, table.rational)
}

func (c table) at(i int) vector { return c.broadcast(value(c.base, 0).plus(i)) }

// clamp limits v to the range between two constants of the table. A NaN passes through.
func (c table) clamp(v vector, least, most int) vector {
	return c.apply(atMost, c.at(most), c.apply(atLeast, c.at(least), v))
}

// polynomial emits Horner's rule over count constants of the table, starting at first with the highest power.
func (c table) polynomial(v vector, first, count int) vector {
	p := c.at(first)
	for i := first + 1; i < first+count; i++ {
		next := c.at(i)
		c.fma(next, p, v)
		p = next
	}
	return p
}

const expOne = 13

// exp emits the exponential function. It reads its constants in the order of kernel.expConstants.
func (c table) exp(v vector) vector {
	const least, most, log2e, shift, minusLn2High, minusLn2Low, series, terms = 0, 1, 2, 3, 4, 5, 6, 8
	r, n := c.clamp(v, least, most), c.at(shift)
	c.fma(n, r, c.at(log2e))
	c.update(sub, n, c.at(shift))
	c.fma(r, n, c.at(minusLn2High))
	c.fma(r, n, c.at(minusLn2Low))
	p, whole := c.polynomial(r, series, terms), c.apply(toInt, n)
	// Zero the lanes that would underflow. The result is the same +0, and an underflow is slow.
	p = c.keepWhere(p, v, notLessOrEqual, c.at(least))
	half := c.shift(whole, -1)
	for _, exponent := range []vector{half, c.apply(subInt, whole, half)} {
		c.update(mul, p, c.apply(addInt, c.shift(exponent, 23), c.at(expOne)))
	}
	return p
}

// log emits the natural logarithm. It reads its constants in the order of kernel.logConstants.
func (c table) log(v vector) vector {
	const leastNormal, lift, lifted, rootHalf, one, two, series, terms = 0, 1, 2, 3, 4, 5, 6, 4
	const ln2Low, ln2High, minusInfinity, infinity, nan = 10, 11, 12, 13, 14
	normal := c.choose(v, less, c.at(leastNormal), c.apply(mul, v, c.at(lift)), v)
	exponent := c.shift(c.apply(subInt, normal, c.at(rootHalf)), -23)
	n := c.apply(add, c.keepWhere(c.at(lifted), v, less, c.at(leastNormal)), c.apply(toFloat, exponent))
	f := c.apply(sub, c.apply(subInt, normal, c.shift(exponent, 23)), c.at(one))
	s := c.apply(div, f, c.apply(add, c.at(two), f))
	z := c.apply(mul, s, s)
	inner, small := c.apply(sub, c.zero(), f), c.apply(mul, n, c.at(ln2Low))
	c.fma(inner, c.polynomial(z, series, terms), z)
	c.fma(small, s, inner)
	y := c.apply(add, f, small)
	c.fma(y, n, c.at(ln2High))
	y = c.choose(v, less, c.at(infinity), y, v)
	y = c.choose(v, less, c.zero(), c.at(nan), y)
	return c.choose(v, equal, c.zero(), c.at(minusInfinity), y)
}

// rational emits the approximation of tanh or erf. It reads its constants in the order of a kernel.sigmoidal.
func (c table) rational(v vector) vector {
	const least, most, minusOne, one, numerator, denominator, terms = 0, 1, 2, 3, 4, 10, 6
	v = c.clamp(v, least, most)
	square := c.apply(mul, v, v)
	above := c.apply(mul, v, c.polynomial(square, numerator, terms))
	return c.clamp(c.apply(div, above, c.polynomial(square, denominator, terms)), minusOne, one)
}
