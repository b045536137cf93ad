package kernel

import "math"

// MaxPool sets y to the largest value in each window on each plane of x. The result is NaN if the window holds a NaN,
// +0 counts as greater than -0, and padding is ignored.
func (e *Engine) MaxPool(y, x []float32, p Pooling) {
	if e.poolsApart(p) {
		e.poolApart(p, images{y: y, x: x}, e.simd.poolMaxApart)
		return
	}
	e.pool(p, images{y: y, x: x}, float32(math.Inf(-1)), func(s *simd) pooler { return s.poolMax },
		func(t *images, out, in int) { t.y[out] = max(t.y[out], t.x[in]) })
}

// MaxPoolGrad passes each output's gradient to the first tap whose input equals that output. Each input sums its
// gradients starting from +0, ordered by the output's row and then by tap.
func (e *Engine) MaxPoolGrad(dx, dy, x, y []float32, p Pooling) {
	all := images{y: y, x: x, dy: dy, dx: dx}
	if e.poolsApart(p) {
		e.poolApart(p, all, e.simd.poolClaimApart)
		return
	}
	e.pool(p, all, 0, func(s *simd) pooler { return s.poolClaim }, func(t *images, out, in int) {
		if t.x[in] == t.y[out] {
			t.dx[in], t.dy[out] = t.dx[in]+t.dy[out], 0
		}
	})
}

// SumPool sets y to the sum of each window on each plane of x. A sum starts from +0, and adds the window's values row
// by row.
func (e *Engine) SumPool(y, x []float32, p Pooling) {
	e.pool(p, images{y: y, x: x}, 0, func(s *simd) pooler { return s.poolSum },
		func(t *images, out, in int) { t.y[out] += t.x[in] })
}

// SumPoolGrad passes each output's gradient to every input in that output's window. Each input sums its gradients in
// the same order as in MaxPoolGrad.
func (e *Engine) SumPoolGrad(dx, dy []float32, p Pooling) {
	e.pool(p, images{dy: dy, dx: dx}, 0, func(s *simd) pooler { return s.poolShare },
		func(t *images, out, in int) { t.dx[in] += t.dy[out] })
}
