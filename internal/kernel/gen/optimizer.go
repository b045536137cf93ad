package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// Positions of the fields of kernel.SGD and kernel.Adam, which the routines see
// as arrays. Both begin alike.
const (
	rate = iota
	weightDecay
	sgdMomentum
	sgdFromGrad
	sgdFromVelocity
	sgdFields
)

const (
	adamShrink = weightDecay + 1 + iota
	adamBeta1
	adamRest1
	adamBeta2
	adamRest2
	adamRootCorrection
	adamEpsilon
	adamFields
)

func (x isa) optimizers() {
	x.descend()
	x.momentum()
	x.adam()
}

// coefficients spreads each of the n fields of the argument c over a register.
func (x isa) coefficients(n int) []vector {
	fields := Mem{Base: argument("c")}
	c := make([]vector, n)
	for i := range c {
		c[i] = x.broadcast(fields.Offset(4 * i))
	}
	return c
}

// flusher returns a function that sets lanes under 2^-100 to +0.
func (x isa) flusher() func(vector) vector {
	magnitude, least := x.constant(math.MaxInt32), x.constant(math.Float32bits(0x1p-100))
	return func(v vector) vector { return x.keepWhere(v, x.apply(VANDPS, v, magnitude), notLess, least) }
}

// blend returns s*a + t*b, unfused.
func (x isa) blend(s vector, a Op, t vector, b Op) vector {
	return x.apply(VADDPS, x.apply(VMULPS, s, a), x.apply(VMULPS, t, b))
}

// decayed returns the gradient with weight decay. at is dst, params, grad.
func (x isa) decayed(c []vector, at []Mem) vector {
	return x.apply(VADDPS, x.apply(VMULPS, c[weightDecay], at[1]), at[2])
}

func (x isa) storeStep(c []vector, dst Mem, from, step vector) {
	VMOVUPS(x.apply(VSUBPS, from, x.apply(VMULPS, c[rate], step)), dst)
}

func (x isa) descend() {
	routine("descend"+x.suffix, "func(dst, params, grad []float32, c *[5]float32)")
	c := x.coefficients(weightDecay + 1)
	sweep(x.lanes, []string{"dst", "params", "grad"}, func(at []Mem) {
		x.storeStep(c, at[0], x.load(at[1]), x.decayed(c, at))
	})
	finish()
}

func (x isa) momentum() {
	routine("momentum"+x.suffix, "func(dst, params, grad, velocity []float32, c *[5]float32)")
	c, flush := x.coefficients(sgdFields), x.flusher()
	sweep(x.lanes, []string{"dst", "params", "grad", "velocity"}, func(at []Mem) {
		g := x.decayed(c, at)
		velocity := flush(x.apply(VADDPS, x.apply(VMULPS, c[sgdMomentum], at[3]), g))
		VMOVUPS(velocity, at[3])
		x.storeStep(c, at[0], x.load(at[1]), x.blend(c[sgdFromGrad], g, c[sgdFromVelocity], velocity))
	})
	finish()
}

func (x isa) adam() {
	routine("adam"+x.suffix, "func(dst, params, grad, mean, variance []float32, c *[9]float32)")
	c, flush := x.coefficients(adamFields), x.flusher()
	sweep(x.lanes, []string{"dst", "params", "grad", "mean", "variance"}, func(at []Mem) {
		g := x.decayed(c, at)
		mean := flush(x.blend(c[adamBeta1], at[3], c[adamRest1], g))
		VMOVUPS(mean, at[3])
		variance := flush(x.blend(c[adamBeta2], at[4], c[adamRest2], x.apply(VMULPS, g, g)))
		VMOVUPS(variance, at[4])
		root := x.vector()
		VSQRTPS(variance, root)
		step := x.apply(VDIVPS, mean, x.apply(VADDPS, x.apply(VMULPS, root, c[adamRootCorrection]), c[adamEpsilon]))
		x.storeStep(c, at[0], x.apply(VMULPS, c[adamShrink], at[1]), step)
	})
	finish()
}
