package kernel

import (
	"math"
	"sync/atomic"
)

// Optimizer steps round after every operation; none is fused. Each step writes the new parameters to dst, which may be
// params, updates its moments in place, and reports whether the new parameters are finite.

// LeastMoment is the magnitude under which an optimizer's moment is set to +0. A moment whose gradient has become zero
// would otherwise decay into subnormal numbers, which are slow.
const LeastMoment = 0x1p-100

func flush(x float32) float32 {
	if x < LeastMoment && x > -LeastMoment {
		return 0
	}
	return x
}

// step runs the SIMD routine fast over the whole cache lines of dst, and plain over the rest. It checks that each piece
// is finite while the piece is still in the cache.
func (e *Engine) step(dst []float32, fast, plain func(lo, hi int)) (finite bool) {
	const piece = 1024
	var found atomic.Bool
	e.Spread(len(dst), line, LeastPerThread, func(lo, end int) {
		for ; lo < end; lo += piece {
			hi := min(lo+piece, end)
			mid := lo + e.vectorized(hi-lo)
			if mid > lo {
				fast(lo, mid)
			}
			plain(mid, hi)
			if !e.finite(dst[lo:hi]) {
				found.Store(true)
			}
		}
	})
	return !found.Load()
}

// SGD holds the coefficients of one step of stochastic gradient descent.
type SGD struct {
	Rate        float32
	WeightDecay float32
	Momentum    float32
	// The step is FromGrad*gradient + FromVelocity*velocity: (0, 1) for plain
	// momentum, and (1, Momentum) for Nesterov's.
	FromGrad, FromVelocity float32
}

// fields lists the coefficients in the order that the assembly reads them.
func (c *SGD) fields() *[5]float32 {
	return &[...]float32{c.Rate, c.WeightDecay, c.Momentum, c.FromGrad, c.FromVelocity}
}

// Descend takes a step of stochastic gradient descent without momentum.
func (e *Engine) Descend(dst, params, grad []float32, c *SGD) (finite bool) {
	return e.step(dst, func(lo, hi int) {
		e.simd.descend(dst[lo:hi], params[lo:hi], grad[lo:hi], c.fields())
	}, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			g := grad[i] + float32(c.WeightDecay*params[i])
			dst[i] = params[i] - float32(c.Rate*g)
		}
	})
}

// Momentum takes a step of stochastic gradient descent with momentum.
func (e *Engine) Momentum(dst, params, grad, velocity []float32, c *SGD) (finite bool) {
	return e.step(dst, func(lo, hi int) {
		e.simd.momentum(dst[lo:hi], params[lo:hi], grad[lo:hi], velocity[lo:hi], c.fields())
	}, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			g := grad[i] + float32(c.WeightDecay*params[i])
			velocity[i] = flush(float32(c.Momentum*velocity[i]) + g)
			step := float32(c.FromGrad*g) + float32(c.FromVelocity*velocity[i])
			dst[i] = params[i] - float32(c.Rate*step)
		}
	})
}

// Adam holds the coefficients of step t of Adam or AdamW.
type Adam struct {
	Rate           float32 // the learning rate over 1 - beta1^t
	WeightDecay    float32 // Adam's weight decay, which is added to the gradient
	Shrink         float32 // AdamW's weight decay: 1 - learning rate * weight decay
	Beta1, Rest1   float32 // beta1 and 1 - beta1
	Beta2, Rest2   float32
	RootCorrection float32 // 1 / sqrt(1 - beta2^t)
	Epsilon        float32
}

// fields lists the coefficients in the order that the assembly reads them.
func (c *Adam) fields() *[9]float32 {
	return &[...]float32{
		c.Rate, c.WeightDecay, c.Shrink, c.Beta1, c.Rest1, c.Beta2, c.Rest2, c.RootCorrection, c.Epsilon,
	}
}

// Adam takes one step of the optimizer Adam or AdamW.
func (e *Engine) Adam(dst, params, grad, mean, variance []float32, c *Adam) (finite bool) {
	return e.step(dst, func(lo, hi int) {
		e.simd.adam(dst[lo:hi], params[lo:hi], grad[lo:hi], mean[lo:hi], variance[lo:hi], c.fields())
	}, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			g := grad[i] + float32(c.WeightDecay*params[i])
			mean[i] = flush(float32(c.Beta1*mean[i]) + float32(c.Rest1*g))
			variance[i] = flush(float32(c.Beta2*variance[i]) + float32(c.Rest2*float32(g*g)))
			// A float64 square root narrows to the correctly rounded float32 one.
			root := float32(math.Sqrt(float64(variance[i])))
			step := mean[i] / (float32(root*c.RootCorrection) + c.Epsilon)
			dst[i] = float32(c.Shrink*params[i]) - float32(c.Rate*step)
		}
	})
}
