package kernel

// These kernels treat a slice as rows of equal length. Each does in one call what would else take a call for each row,
// which for short rows costs more than the arithmetic.

// FillRows cuts dst into one row for each of the values, and fills each row with its value.
func (e *Engine) FillRows(dst, values []float32) {
	cols := len(dst) / len(values)
	if e.vectorized(cols) == cols {
		e.simd.fillRows(&dst[0], values, cols)
		return
	}
	for i, v := range values {
		e.Fill(dst[i*cols:][:cols], v)
	}
}

// SumEachRow cuts a into one row for each value of dst, and sets that value to the row's Sum.
func (e *Engine) SumEachRow(dst, a []float32) {
	cols := len(a) / len(dst)
	if e.simd != nil && cols%sumLanes == 0 && cols <= sumBlock {
		e.simd.sumEachRow(dst, &a[0], cols)
		return
	}
	for i := range dst {
		dst[i] = e.Sum(a[i*cols:][:cols])
	}
}

// largestOfEachRow is like SumEachRow, but takes what largest returns.
func (e *Engine) largestOfEachRow(dst, a []float32) {
	cols := len(a) / len(dst)
	if e.vectorized(cols) == cols {
		e.simd.largestOfEachRow(dst, &a[0], cols)
		return
	}
	for i := range dst {
		dst[i] = e.largest(a[i*cols:][:cols])
	}
}

// subFromRows sets each row of dst to that row of a, less the row's own value.
func (e *Engine) subFromRows(dst, a, values []float32) {
	cols := len(dst) / len(values)
	if e.vectorized(cols) == cols {
		e.simd.subFromRows(&dst[0], &a[0], values, cols)
		return
	}
	for i, v := range values {
		e.AddScalar(dst[i*cols:][:cols], a[i*cols:], -v)
	}
}
