package kernel

// In this file dst sets the length, and may be the same slice as an operand. These kernels are for values that are
// already in a cache, and run on the caller's thread.

// Add sets dst to a + b.
func (e *Engine) Add(dst, a, b []float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.add(dst[:n], a[:n], b[:n])
	}
	for i := n; i < len(dst); i++ {
		dst[i] = a[i] + b[i]
	}
}

// Sub sets dst to a - b.
func (e *Engine) Sub(dst, a, b []float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.sub(dst[:n], a[:n], b[:n])
	}
	for i := n; i < len(dst); i++ {
		dst[i] = a[i] - b[i]
	}
}

// Mul sets dst to a * b.
func (e *Engine) Mul(dst, a, b []float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.mul(dst[:n], a[:n], b[:n])
	}
	for i := n; i < len(dst); i++ {
		dst[i] = a[i] * b[i]
	}
}

// Div sets dst to a / b.
func (e *Engine) Div(dst, a, b []float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.div(dst[:n], a[:n], b[:n])
	}
	for i := n; i < len(dst); i++ {
		dst[i] = a[i] / b[i]
	}
}

// AddScalar sets dst to a + s.
func (e *Engine) AddScalar(dst, a []float32, s float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.addScalar(dst[:n], a[:n], s)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = a[i] + s
	}
}

// MulScalar sets dst to a * s.
func (e *Engine) MulScalar(dst, a []float32, s float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.mulScalar(dst[:n], a[:n], s)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = a[i] * s
	}
}

// fmaScalar sets dst to a * s + b, fused.
func (e *Engine) fmaScalar(dst, a, b []float32, s float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.fmaScalar(dst[:n], a[:n], b[:n], s)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = fma(a[i], s, b[i])
	}
}

// DivScalar sets dst to a / s.
func (e *Engine) DivScalar(dst, a []float32, s float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.divScalar(dst[:n], a[:n], s)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = a[i] / s
	}
}

// Fill sets all of dst to s.
func (e *Engine) Fill(dst []float32, s float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.fill(dst[:n], s)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = s
	}
}

// Relu sets dst to +0 where a <= 0, and to a elsewhere. A NaN passes through,
// so that divergence shows.
func (e *Engine) Relu(dst, a []float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.relu(dst[:n], a[:n])
	}
	for i := n; i < len(dst); i++ {
		dst[i] = choose(a[i] <= 0, 0, a[i])
	}
}

// ReluGrad sets dst to +0 where y <= 0, and to grad elsewhere.
func (e *Engine) ReluGrad(dst, grad, y []float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.reluGrad(dst[:n], grad[:n], y[:n])
	}
	for i := n; i < len(dst); i++ {
		dst[i] = choose(y[i] <= 0, 0, grad[i])
	}
}

// Less sets dst to 1 where a < b, and to 0 elsewhere.
func (e *Engine) Less(dst, a, b []float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.less(dst[:n], a[:n], b[:n])
	}
	for i := n; i < len(dst); i++ {
		dst[i] = choose(a[i] < b[i], 1, 0)
	}
}

// Equal sets dst to 1 where a == b, and to 0 elsewhere.
func (e *Engine) Equal(dst, a, b []float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.equal(dst[:n], a[:n], b[:n])
	}
	for i := n; i < len(dst); i++ {
		dst[i] = choose(a[i] == b[i], 1, 0)
	}
}

// Where sets dst to b where the condition is zero, and to a elsewhere.
func (e *Engine) Where(dst, condition, a, b []float32) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.where(dst[:n], condition[:n], a[:n], b[:n])
	}
	for i := n; i < len(dst); i++ {
		dst[i] = choose(condition[i] == 0, b[i], a[i])
	}
}

func choose(condition bool, a, b float32) float32 {
	if condition {
		return a
	}
	return b
}

// FromPixels sets dst to each byte divided by 255.
func (e *Engine) FromPixels(dst []float32, pixels []byte) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.fromPixels(dst[:n], pixels[:n])
	}
	for i := n; i < len(dst); i++ {
		dst[i] = float32(pixels[i]) / 255
	}
}

// FromSteps sets dst to each signed byte divided by 127. The byte -128 counts as -127.
func (e *Engine) FromSteps(dst []float32, steps []int8) {
	n := e.vectorized(len(dst))
	if n > 0 {
		e.simd.fromSteps(dst[:n], steps[:n])
	}
	for i := n; i < len(dst); i++ {
		dst[i] = float32(max(steps[i], -127)) / 127
	}
}
