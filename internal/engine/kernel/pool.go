package kernel

import "math"

// MaxPool sets y to the largest value under each place of the window on each plane of x.
// A NaN wins, +0 is above -0, and padding never counts.
func (e *Engine) MaxPool(y, x []float32, p Pooling) {
	e.pool(p, images{y: y, x: x}, float32(math.Inf(-1)), func(s *simd) pooler { return s.poolMax },
		func(t *images, out, in int) { t.y[out] = max(t.y[out], t.x[in]) })
}

// MaxPoolGrad passes each output's gradient to the first tap whose input equals that output. Each input sums its
// gradients starting from +0, ordered by the output's row and then by tap.
func (e *Engine) MaxPoolGrad(dx, dy, x, y []float32, p Pooling) {
	all := images{y: y, x: x, dy: dy, dx: dx}
	e.pool(p, all, 0, func(s *simd) pooler { return s.poolClaim }, func(t *images, out, in int) {
		if t.x[in] == t.y[out] {
			t.dx[in], t.dy[out] = t.dx[in]+t.dy[out], 0
		}
	})
}

// SumPool sets y to the sum under each place of the window: from +0, in the order of the
// taps.
func (e *Engine) SumPool(y, x []float32, p Pooling) {
	e.pool(p, images{y: y, x: x}, 0, func(s *simd) pooler { return s.poolSum },
		func(t *images, out, in int) { t.y[out] += t.x[in] })
}

// SumPoolGrad gives each output's gradient to all its taps, in the order of MaxPoolGrad.
func (e *Engine) SumPoolGrad(dx, dy []float32, p Pooling) {
	e.pool(p, images{dy: dy, dx: dx}, 0, func(s *simd) pooler { return s.poolShare },
		func(t *images, out, in int) { t.dx[in] += t.dy[out] })
}
