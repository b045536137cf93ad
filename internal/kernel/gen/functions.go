package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// Predicates of VCMPPS.
const (
	equal    = 0x00
	less     = 0x11
	notEqual = 0x04
)

func (x isa) functions() {
	x.compare("less", less)
	x.compare("equal", equal)
	x.where()
	x.sqrt()
	x.exp()
	x.rational()
}

func (x isa) compare(name string, predicate uint8) {
	routine(name+x.suffix, "func(dst, a, b []float32)")
	one := x.constant(0x3f800000)
	sweep(x.lanes, []string{"dst", "a", "b"}, func(at []Mem) { VMOVUPS(x.keepWhere(one, x.load(at[1]), predicate, x.load(at[2])), at[0]) })
	finish()
}

func (x isa) where() {
	routine("where"+x.suffix, "func(dst, condition, a, b []float32)")
	zero := x.zero()
	sweep(x.lanes, []string{"dst", "condition", "a", "b"}, func(at []Mem) {
		condition := x.load(at[1])
		VMOVUPS(x.apply(VORPS, x.keepWhere(x.load(at[2]), condition, notEqual, zero), x.keepWhere(x.load(at[3]), condition, equal, zero)), at[0])
	})
	finish()
}

func (x isa) sqrt() {
	routine("sqrt"+x.suffix, "func(dst, a []float32)")
	sweep(x.lanes, []string{"dst", "a"}, func(at []Mem) {
		v := x.vector()
		VSQRTPS(at[1], v)
		VMOVUPS(v, at[0])
	})
	finish()
}

// A table is a routine's constants. They are loaded where they are used, since AVX2 has
// too few registers to hold them.
type table struct {
	isa
	base Mem
}

func (t table) at(i int) vector { return t.broadcast(t.base.Offset(4 * i)) }

// clamp keeps v between two constants. A NaN passes, being the second source.
func (t table) clamp(v vector, least, most int) vector {
	return t.apply(VMINPS, t.at(most), t.apply(VMAXPS, t.at(least), v))
}

// polynomial is Horner's rule over so many constants, the highest power's first.
func (t table) polynomial(v vector, first, count int) vector {
	p := t.at(first)
	for i := first + 1; i < first+count; i++ {
		VFMADD213PS(t.at(i), v, p)
	}
	return p
}

// exp reads the constants in the order of expConstants.
func (x isa) exp() {
	const least, most, log2e, shift, minusLn2High, minusLn2Low, series, terms = 0, 1, 2, 3, 4, 5, 6, 8
	routine("exp"+x.suffix, "func(dst, a []float32, c *[14]float32)")
	c := table{x, Mem{Base: argument("c")}}
	sweep(x.lanes, []string{"dst", "a"}, func(at []Mem) {
		r, n := c.clamp(x.load(at[1]), least, most), c.at(shift)
		VFMADD231PS(c.at(log2e), r, n)
		VSUBPS(c.at(shift), n, n)
		VFMADD231PS(c.at(minusLn2High), n, r)
		VFMADD231PS(c.at(minusLn2Low), n, r)
		p, half := c.polynomial(r, series, terms), x.vector()
		VCVTPS2DQ(n, n)
		VPSRAD(U8(1), n, half)
		VPSUBD(half, n, n)
		for _, exponent := range []vector{half, n} {
			VPSLLD(U8(23), exponent, exponent)
			VPADDD(c.at(series+terms-1), exponent, exponent) // the last term is 1
			VMULPS(exponent, p, p)
		}
		VMOVUPS(p, at[0])
	})
	finish()
}

// rational reads the constants in the order of a sigmoidal.
func (x isa) rational() {
	const least, most, minusOne, one, numerator, denominator, terms = 0, 1, 2, 3, 4, 10, 6
	routine("rational"+x.suffix, "func(dst, a []float32, c *[16]float32)")
	c := table{x, Mem{Base: argument("c")}}
	sweep(x.lanes, []string{"dst", "a"}, func(at []Mem) {
		v := c.clamp(x.load(at[1]), least, most)
		square := x.apply(VMULPS, v, v)
		above := x.apply(VMULPS, v, c.polynomial(square, numerator, terms))
		VMOVUPS(c.clamp(x.apply(VDIVPS, above, c.polynomial(square, denominator, terms)), minusOne, one), at[0])
	})
	finish()
}
