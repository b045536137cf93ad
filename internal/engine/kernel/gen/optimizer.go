package main

import "math"

// These are the positions of the fields of kernel.SGD and kernel.Adam, which the routines see as arrays. Both arrays
// begin with the rate and the weight decay.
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

func (x *isa) optimizers() {
	x.descend()
	x.momentum()
	x.adam()
}

// coefficients broadcasts each of the n fields of the argument c to a register.
func (x *isa) coefficients(n int) []vector {
	fields, c := x.argument("c"), make([]vector, n)
	for i := range c {
		c[i] = x.broadcast(value(fields, 0).plus(i))
	}
	return c
}

// flusher returns a function that sets lanes under 2^-100 to +0.
func (x *isa) flusher() func(vector) vector {
	magnitude, least := x.constant(math.MaxInt32), x.constant(math.Float32bits(0x1p-100))
	return func(v vector) vector { return x.keepWhere(v, x.apply(and, v, magnitude), notLess, least) }
}

// blend emits s*a + t*b, with no fused multiply-add.
func (x *isa) blend(s, a, t, b vector) vector {
	return x.apply(add, x.apply(mul, s, a), x.apply(mul, t, b))
}

// decayed returns the gradient with weight decay added. at holds the addresses in dst, params and grad.
func (x *isa) decayed(c []vector, at []mem) vector {
	return x.apply(add, x.apply(mul, c[weightDecay], x.load(at[1])), x.load(at[2]))
}

func (x *isa) storeStep(c []vector, dst mem, from, step vector) {
	x.store(x.apply(sub, from, x.apply(mul, c[rate], step)), dst)
}

func (x *isa) descend() {
	x.routine("descend", "func(dst, params, grad []float32, c *[5]float32)", func() {
		c := x.coefficients(weightDecay + 1)
		x.sweep(line, []string{"dst", "params", "grad"}, func(at []mem) {
			x.storeStep(c, at[0], x.load(at[1]), x.decayed(c, at))
		})
	})
}

func (x *isa) momentum() {
	x.routine("momentum", "func(dst, params, grad, velocity []float32, c *[5]float32)", func() {
		c, flush := x.coefficients(sgdFields), x.flusher()
		x.sweep(line, []string{"dst", "params", "grad", "velocity"}, func(at []mem) {
			g := x.decayed(c, at)
			velocity := flush(x.apply(add, x.apply(mul, c[sgdMomentum], x.load(at[3])), g))
			x.store(velocity, at[3])
			x.storeStep(c, at[0], x.load(at[1]), x.blend(c[sgdFromGrad], g, c[sgdFromVelocity], velocity))
		})
	})
}

func (x *isa) adam() {
	x.routine("adam", "func(dst, params, grad, mean, variance []float32, c *[9]float32)", func() {
		c, flush := x.coefficients(adamFields), x.flusher()
		x.sweep(x.lanes, []string{"dst", "params", "grad", "mean", "variance"}, func(at []mem) {
			g := x.decayed(c, at)
			mean := flush(x.blend(c[adamBeta1], x.load(at[3]), c[adamRest1], g))
			x.store(mean, at[3])
			g = x.apply(mul, c[adamRest2], x.apply(mul, g, g))
			variance := flush(x.apply(add, x.apply(mul, c[adamBeta2], x.load(at[4])), g))
			x.store(variance, at[4])
			root := x.apply(mul, x.apply(sqrt, variance), c[adamRootCorrection])
			step := x.apply(div, mean, x.apply(add, root, c[adamEpsilon]))
			x.storeStep(c, at[0], x.apply(mul, c[adamShrink], x.load(at[1])), step)
		})
	})
}
