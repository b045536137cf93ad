package kernel

// simd is the set of assembly routines for one instruction set. Routines over
// slices take a whole number of vectors; their callers give the rest to the
// portable loops.
type simd struct {
	name  string
	lanes int // float32 values in a vector

	// blockCols is how many columns of B are packed at once. A packed block
	// should fill about half of the L2 cache of the CPUs that take this path.
	blockCols int
	// tile[v-1] computes tileRows rows of v vectors from packed panels.
	tile       [tileVectors]func(k int, a, b, c *float32, stride int, accumulate bool, bias *float32)
	transpose8 func(dst *float32, dstStride int, src *float32, srcStride, blocks int)
	copyRows   func(dst *float32, dstStride int, src *float32, srcStride, rows, blocks int)

	add, sub, mul, div, reluGrad    func(dst, a, b []float32)
	addScalar, mulScalar, divScalar func(dst, a []float32, s float32)
	less, equal                     func(dst, a, b []float32)
	where                           func(dst, condition, a, b []float32)
	exp                             func(dst, a []float32, c *[14]float32)
	rational                        func(dst, a []float32, c *[16]float32)
	relu, sqrt                      func(dst, a []float32)
	fromPixels                      func(dst []float32, pixels []byte)

	// These three take a whole number of sumLanes, and overwrite lanes.
	sum       func(lanes *[sumLanes]float32, a []float32)
	nonFinite func(lanes *[sumLanes]float32, a []float32)
	distance  func(lanes *[sumLanes]float32, a, b []float32)

	momentum func(dst, params, grad, velocity []float32, c *[5]float32)
	descend  func(dst, params, grad []float32, c *[5]float32)
	adam     func(dst, params, grad, mean, variance []float32, c *[9]float32)
}

// vectorized returns how many of n values the engine's assembly takes, when it
// takes them step at a time.
func (e *Engine) vectorized(n, step int) int {
	if e.simd == nil {
		return 0
	}
	return n / step * step
}

// elementStep is a multiple of every path's vector, and one cache line.
const elementStep = 16

// elementwise runs fast over the whole vectors of [0, n) and plain over the
// rest, on several threads when n is large enough to pay for waking them.
func (e *Engine) elementwise(n int, fast, plain func(lo, hi int)) {
	const leastPerThread = 1 << 16
	e.spread(n, elementStep, leastPerThread, func(lo, hi int) {
		mid := lo + e.vectorized(hi-lo, elementStep)
		if mid > lo {
			fast(lo, mid)
		}
		plain(mid, hi)
	})
}
