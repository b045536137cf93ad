package kernel

import "math"

// As in elementwise.go, dst sets the length, and may be the same slice as an operand.

// unary applies the SIMD routine fast to the whole cache lines of a, and the portable function plain to the rest.
func (e *Engine) unary(dst, a []float32, fast func(dst, a []float32), plain func(float32) float32) {
	n := 0
	if fast != nil && e.vectorized(len(dst)) > 0 {
		n = e.vectorized(len(dst))
		fast(dst[:n], a[:n])
	}
	for i := n; i < len(dst); i++ {
		dst[i] = plain(a[i])
	}
}

// Sqrt sets dst to the square root of a.
func (e *Engine) Sqrt(dst, a []float32) {
	e.unary(dst, a, func(dst, a []float32) { e.simd.sqrt(dst, a) }, func(x float32) float32 {
		return float32(math.Sqrt(float64(x)))
	})
}

// Exp sets dst to e to the power a.
func (e *Engine) Exp(dst, a []float32) {
	e.unary(dst, a, func(dst, a []float32) { e.simd.exp(dst, a, &expConstants) }, exp)
}

// Sigmoid sets dst to 1 / (1 + exp(-a)).
func (e *Engine) Sigmoid(dst, a []float32) {
	e.unary(dst, a, func(dst, a []float32) {
		e.simd.sigmoid(dst, a, &expConstants)
	}, func(x float32) float32 { return 1 / (1 + exp(-x)) })
}

// Log sets dst to the natural logarithm of a.
func (e *Engine) Log(dst, a []float32) {
	e.unary(dst, a, func(dst, a []float32) { e.simd.log(dst, a, &logConstants) }, Log)
}

// Floor sets dst to a, rounded down.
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

// A sigmoidal holds the constants of a rational approximation x P(x²) / Q(x²) to an odd function that levels off at 1.
// They are the bounds of x, the bounds of the result, and then the coefficients of P and of Q from the highest power
// down. The coefficients minimise the largest relative error, which stays under 4e-7 after rounding.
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
