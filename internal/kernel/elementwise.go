package kernel

// In this file dst sets the length, and may be the same slice as an operand.

// Add sets dst to a + b.
func (e *Engine) Add(dst, a, b []float32) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.add(dst[lo:hi], a[lo:hi], b[lo:hi]) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = a[i] + b[i]
		}
	})
}

// Sub sets dst to a - b.
func (e *Engine) Sub(dst, a, b []float32) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.sub(dst[lo:hi], a[lo:hi], b[lo:hi]) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = a[i] - b[i]
		}
	})
}

// Mul sets dst to a * b.
func (e *Engine) Mul(dst, a, b []float32) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.mul(dst[lo:hi], a[lo:hi], b[lo:hi]) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = a[i] * b[i]
		}
	})
}

// Div sets dst to a / b.
func (e *Engine) Div(dst, a, b []float32) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.div(dst[lo:hi], a[lo:hi], b[lo:hi]) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = a[i] / b[i]
		}
	})
}

// AddScalar sets dst to a + s.
func (e *Engine) AddScalar(dst, a []float32, s float32) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.addScalar(dst[lo:hi], a[lo:hi], s) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = a[i] + s
		}
	})
}

// MulScalar sets dst to a * s.
func (e *Engine) MulScalar(dst, a []float32, s float32) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.mulScalar(dst[lo:hi], a[lo:hi], s) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = a[i] * s
		}
	})
}

// DivScalar sets dst to a / s.
func (e *Engine) DivScalar(dst, a []float32, s float32) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.divScalar(dst[lo:hi], a[lo:hi], s) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = a[i] / s
		}
	})
}

// Relu sets dst to +0 where a <= 0, and to a elsewhere. A NaN passes through,
// so that divergence shows.
func (e *Engine) Relu(dst, a []float32) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.relu(dst[lo:hi], a[lo:hi]) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = gate(a[i], a[i])
		}
	})
}

// ReluGrad sets dst to +0 where y <= 0, and to grad elsewhere.
func (e *Engine) ReluGrad(dst, grad, y []float32) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.reluGrad(dst[lo:hi], grad[lo:hi], y[lo:hi]) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = gate(grad[i], y[i])
		}
	})
}

func gate(value, control float32) float32 {
	if control <= 0 {
		return 0
	}
	return value
}

// FromPixels sets dst to each byte divided by 255.
func (e *Engine) FromPixels(dst []float32, pixels []byte) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.fromPixels(dst[lo:hi], pixels[lo:hi]) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = float32(pixels[i]) / 255
		}
	})
}
