package main

import "fmt"

// A table gives access to a routine's array of constants, and computes on bundles of vectors. Each constant is loaded
// where it is used, because AVX2 has too few registers to hold them all.
type table struct {
	*bundle
	base word
}

func (x *isa) functions() {
	x.function("exp", 14, 4, table.exp)
	x.function("sigmoid", 14, 4, func(c table, input func() vector) vector {
		power := c.exp(func() vector { return c.apply(sub, c.zero(), input()) })
		return c.apply(div, c.at(expOne), c.apply(add, c.at(expOne), power))
	})
	x.function("log", 15, 1, table.log)
	x.function("rational", 16, 4, table.rational)
}

// function emits a routine that sets dst to a function of a. It takes so many vectors at once, and the last values a
// cache line at a time. f gets its operand from input, which it may call again rather than hold a register.
func (x *isa) function(name string, constants, atOnce int, f func(c table, input func() vector) vector) {
	x.routine(name, fmt.Sprintf("func(dst, a []float32, c *[%d]float32)", constants), func() {
		dst, a, base := x.argument("dst"), x.argument("a"), x.argument("c")
		end := x.address(value(a, x.length("dst")))
		sizes := []int{atOnce}
		if atOnce*x.lanes > line {
			sizes = append(sizes, line/x.lanes)
		}
		for _, size := range sizes {
			again, done := fmt.Sprint("by", size), fmt.Sprint("past", size)
			x.jumpIfBelow(end, x.address(value(a, 0).plus(size*x.lanes)), done)
			x.label(again)
			c := table{&bundle{machine: x.machine, size: size, lanes: x.lanes}, base}
			c.store(f(c, func() vector { return c.load(value(a, 0)) }), value(dst, 0))
			x.advance(dst, 4*size*x.lanes)
			x.advance(a, 4*size*x.lanes)
			x.jumpIfBelow(x.address(value(a, 0).plus(size*x.lanes-1)), end, again)
			x.label(done)
		}
	})
}

// at returns a constant of the table, which must not be overwritten. own returns a copy that may be.
func (c table) at(i int) vector  { return c.shared(value(c.base, 0).plus(i)) }
func (c table) own(i int) vector { return c.broadcast(value(c.base, 0).plus(i)) }

// clamp limits v to the range between two constants of the table. A NaN passes through.
func (c table) clamp(v vector, least, most int) vector {
	return c.apply(atMost, c.at(most), c.apply(atLeast, c.at(least), v))
}

// polynomial emits Horner's rule over count constants of the table, starting at first with the highest power.
func (c table) polynomial(v vector, first, count int) vector {
	p := c.own(first)
	for i := first + 1; i < first+count; i++ {
		p = c.mulAdd(p, v, c.at(i))
	}
	return p
}

const expOne = 13

// exp emits the exponential function. It reads its constants in the order of kernel.expConstants.
func (c table) exp(input func() vector) vector {
	const least, most, log2e, shift, minusLn2High, minusLn2Low, series, terms = 0, 1, 2, 3, 4, 5, 6, 8
	r, n := c.clamp(input(), least, most), c.own(shift)
	c.fma(n, r, c.at(log2e))
	c.update(sub, n, c.at(shift))
	c.fma(r, n, c.at(minusLn2High))
	c.fma(r, n, c.at(minusLn2Low))
	p, whole := c.polynomial(r, series, terms), c.apply(toInt, n)
	// Zero the lanes that would underflow. The result is the same +0, and an underflow is slow.
	p = c.keepWhere(p, input(), notLessOrEqual, c.at(least))
	half := c.shift(whole, -1)
	for _, exponent := range []vector{half, c.apply(subInt, whole, half)} {
		c.update(mul, p, c.apply(addInt, c.shift(exponent, 23), c.at(expOne)))
	}
	return p
}

// log emits the natural logarithm. It reads its constants in the order of kernel.logConstants.
func (c table) log(input func() vector) vector {
	const leastNormal, lift, lifted, rootHalf, one, two, series, terms = 0, 1, 2, 3, 4, 5, 6, 4
	const ln2Low, ln2High, minusInfinity, infinity, nan = 10, 11, 12, 13, 14
	v := input()
	normal := choose(c, v, less, c.at(leastNormal), c.apply(mul, v, c.at(lift)), v)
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
	y = choose(c, v, less, c.at(infinity), y, v)
	y = choose(c, v, less, c.zero(), c.at(nan), y)
	return choose(c, v, equal, c.zero(), c.at(minusInfinity), y)
}

// rational emits the approximation of tanh or erf. It reads its constants in the order of a kernel.sigmoidal.
func (c table) rational(input func() vector) vector {
	const least, most, minusOne, one, numerator, denominator, terms = 0, 1, 2, 3, 4, 10, 6
	v := c.clamp(input(), least, most)
	square := c.apply(mul, v, v)
	above := c.apply(mul, v, c.polynomial(square, numerator, terms))
	return c.clamp(c.apply(div, above, c.polynomial(square, denominator, terms)), minusOne, one)
}
