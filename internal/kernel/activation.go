package kernel

import "math"

// As in elementwise.go, dst sets the length, and may be the same slice as an operand.

// unary applies plain to each value, or fast to whole vectors of them.
func (e *Engine) unary(dst, a []float32, fast func(dst, a []float32), plain func(float32) float32) {
	scalar := func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = plain(a[i])
		}
	}
	if fast == nil {
		e.elementwise(len(dst), scalar, scalar)
	} else {
		e.elementwise(len(dst), func(lo, hi int) { fast(dst[lo:hi], a[lo:hi]) }, scalar)
	}
}

// Sqrt sets dst to the square root of a.
func (e *Engine) Sqrt(dst, a []float32) {
	e.unary(dst, a, func(dst, a []float32) { e.simd.sqrt(dst, a) }, func(x float32) float32 { return float32(math.Sqrt(float64(x))) })
}

// Exp sets dst to e to the power a.
func (e *Engine) Exp(dst, a []float32) {
	e.unary(dst, a, func(dst, a []float32) { e.simd.exp(dst, a, &expConstants) }, exp)
}

// Log sets dst to the natural logarithm of a.
func (e *Engine) Log(dst, a []float32) { e.unary(dst, a, nil, Log) }

// Floor rounds a down.
func (e *Engine) Floor(dst, a []float32) {
	e.unary(dst, a, nil, func(x float32) float32 { return float32(math.Floor(float64(x))) })
}

// Cos sets dst to the cosine of a.
func (e *Engine) Cos(dst, a []float32) {
	e.unary(dst, a, nil, func(x float32) float32 { return wave(float64(x) / math.Pi) })
}

// Sin sets dst to the sine of a.
func (e *Engine) Sin(dst, a []float32) {
	e.unary(dst, a, nil, func(x float32) float32 { return wave(float64(float64(x)/math.Pi) - 0.5) })
}

// wave returns the cosine of pi times x, for any x.
func wave(x float64) float32 { return float32(CosPi(math.Abs(math.Remainder(x, 2)))) }

// A sigmoidal is an odd function that levels off at 1, as x P(x²) / Q(x²): the bounds of
// x and of the result, then P and Q from their highest powers down. The coefficients
// minimise the largest relative error, which rounding brings to under 4e-7.
type sigmoidal [16]float32

var (
	tanh = sigmoidal{
		-9.1, 9.1, -1, 1,
		3.63829765e-11, 1.10599608e-07, 4.2173695e-05, 0.00442207512, 0.140963048, 1,
		2.92976088e-09, 2.59454441e-06, 0.000500088383, 0.0291875359, 0.474296391, 1,
	}
	erf = sigmoidal{
		-3.95, 3.95, -1, 1,
		2.02591082e-06, 0.000284687907, 0.00380816055, 0.0528754443, 0.19155027, 1.12837911,
		3.783184e-05, 0.00117072591, 0.0150550874, 0.114559606, 0.503089666, 1,
	}
)

func (c *sigmoidal) at(x float32) float32 {
	x = min(max(x, c[0]), c[1])
	square := float32(x * x)
	return min(max(float32(x*polynomial(square, c[4:10]))/polynomial(square, c[10:]), c[2]), c[3])
}

func (e *Engine) sigmoidal(dst, a []float32, c *sigmoidal) {
	e.unary(dst, a, func(dst, a []float32) { e.simd.rational(dst, a, (*[16]float32)(c)) }, c.at)
}

// Tanh sets dst to the hyperbolic tangent of a.
func (e *Engine) Tanh(dst, a []float32) { e.sigmoidal(dst, a, &tanh) }

// Erf sets dst to the error function of a.
func (e *Engine) Erf(dst, a []float32) { e.sigmoidal(dst, a, &erf) }

// Sigmoid sets dst to 1 / (1 + exp(-a)).
func (e *Engine) Sigmoid(dst, a []float32) {
	e.MulScalar(dst, a, -1)
	e.Exp(dst, dst)
	for i, x := range dst {
		dst[i] = 1 / (1 + x)
	}
}

func truth(holds bool) float32 {
	if holds {
		return 1
	}
	return 0
}

// Less sets dst to 1 where a < b, and to 0 elsewhere.
func (e *Engine) Less(dst, a, b []float32) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.less(dst[lo:hi], a[lo:hi], b[lo:hi]) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = truth(a[i] < b[i])
		}
	})
}

// Equal sets dst to 1 where a == b, and to 0 elsewhere.
func (e *Engine) Equal(dst, a, b []float32) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.equal(dst[lo:hi], a[lo:hi], b[lo:hi]) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = truth(a[i] == b[i])
		}
	})
}

// Where sets dst to b where the condition is zero, and to a elsewhere.
func (e *Engine) Where(dst, condition, a, b []float32) {
	e.elementwise(len(dst), func(lo, hi int) { e.simd.where(dst[lo:hi], condition[lo:hi], a[lo:hi], b[lo:hi]) }, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			if condition[i] == 0 {
				dst[i] = b[i]
			} else {
				dst[i] = a[i]
			}
		}
	})
}
