package kernel

// eachBand cuts the rows of a tensor into bands that stay in the cache between passes, and visits each band.
func (e *Engine) eachBand(size, cols int, visit func(from, to int, scratch []float32)) {
	rows := min(max(4096/cols, 1), 256)
	e.Spread(size/cols, 1, LeastPerThread/4/cols, func(lo, hi int) {
		w := workspaces.Get().(*workspace)
		defer workspaces.Put(w)
		for ; lo < hi; lo += rows {
			visit(lo*cols, min(lo+rows, hi)*cols, w.buffer(0, rows*(cols+1)))
		}
	})
}

// LogSoftmax sets each row of dst, cols wide, to the logarithm of the softmax of
// that row of x: (x - max) - log(sum(exp(x - max))).
func (e *Engine) LogSoftmax(dst, x []float32, cols int) {
	e.eachBand(len(dst), cols, func(from, to int, scratch []float32) {
		band, powers, perRow := dst[from:to], scratch[:to-from], scratch[to-from:][:(to-from)/cols]
		e.largestOfEachRow(perRow, x[from:to])
		e.subFromRows(band, x[from:to], perRow)
		e.Exp(powers, band)
		e.SumEachRow(perRow, powers)
		e.Log(perRow, perRow)
		e.subFromRows(band, band, perRow)
	})
}

// largest returns the maximum of a row. It may return either of +0 and -0, and may miss a NaN; neither changes a
// log-softmax.
func (e *Engine) largest(row []float32) float32 {
	n, top := e.vectorized(len(row)), row[0]
	if n > 0 {
		top = e.simd.largest(row[:n])
	}
	for _, v := range row[n:] {
		top = choose(v > top, v, top)
	}
	return top
}

// LogSoftmaxGrad sets each row of dst to grad - exp(y) * sum(grad), fused, where y is
// the result of LogSoftmax. dst must not overlap grad.
func (e *Engine) LogSoftmaxGrad(dst, grad, y []float32, cols int) {
	e.eachBand(len(dst), cols, func(from, to int, scratch []float32) {
		sums := scratch[:(to-from)/cols]
		e.SumEachRow(sums, grad[from:to])
		e.Exp(dst[from:to], y[from:])
		for i, sum := range sums {
			at := from + i*cols
			e.fmaScalar(dst[at:at+cols], dst[at:], grad[at:], -sum)
		}
	})
}

// SoftmaxLoss computes, for each row of logits, the cross-entropy of the row's label and that loss's gradient with
// respect to the row. hits is 1 where the label has the row's largest logit, and 0 elsewhere. A row whose label is out
// of range has +0 for all three.
func (e *Engine) SoftmaxLoss(grad, losses, hits, logits, labels []float32) {
	cols := len(logits) / len(labels)
	e.Spread(len(labels), 1, LeastPerThread/4/cols, func(lo, hi int) {
		for row := lo; row < hi; row++ {
			x, powers := logits[row*cols:][:cols], grad[row*cols:][:cols]
			losses[row], hits[row] = 0, 0
			if !(labels[row] >= 0 && float64(labels[row]) < float64(cols)) {
				clear(powers)
				continue
			}
			label := int(labels[row])
			e.AddScalar(powers, x, -e.largest(x))
			shortfall := powers[label]
			e.Exp(powers, powers)
			sum := e.Sum(powers)
			e.MulScalar(powers, powers, 1/sum)
			powers[label]--
			losses[row] = Log(sum) - shortfall
			hits[row] = choose(shortfall == 0 && sum >= 1, 1, 0) // a sum that is NaN is no hit
		}
	})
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
