package kernel

// LogSoftmax sets each row of dst, cols wide, to the logarithm of the softmax of
// that row of x: (x - max) - log(sum(exp(x - max))). dst must not overlap x.
func (e *Engine) LogSoftmax(dst, x []float32, cols int) {
	for at := 0; at < len(dst); at += cols {
		out, row := dst[at:at+cols], x[at:at+cols]
		top := row[ArgMax(row)]
		e.AddScalar(out, row, -top)
		e.Exp(out, out)
		logSum := Log(e.Sum(out))
		e.AddScalar(out, row, -top)
		e.AddScalar(out, out, -logSum)
	}
}

// LogSoftmaxGrad sets each row of dst to grad - exp(y) * sum(grad), where y is
// the result of LogSoftmax. dst must not overlap grad.
func (e *Engine) LogSoftmaxGrad(dst, grad, y []float32, cols int) {
	e.Exp(dst, y)
	for at := 0; at < len(dst); at += cols {
		total := e.Sum(grad[at : at+cols])
		for i := at; i < at+cols; i++ {
			dst[i] = fma(-dst[i], total, grad[i])
		}
	}
}

// ArgMax returns the index of the first largest value.
func ArgMax(row []float32) int {
	best := 0
	for i, v := range row {
		if v > row[best] {
			best = i
		}
	}
	return best
}
