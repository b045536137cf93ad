package kernel

import "math"

// ln2High and ln2Low add up to ln 2. ln2High has so few bits that its product with any float32 exponent is exact.
const (
	ln2High float32 = 0x1.62e4p-1
	ln2Low  float32 = math.Ln2 - 0x1.62e4p-1
)

const shift = 0x1.8p23

// expConstants lists the constants of exp, in the order that the assembly reads them.
var expConstants = [14]float32{
	-104, 89, math.Log2E, shift, -ln2High, -ln2Low, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1,
}

// polynomial evaluates a polynomial by Horner's rule with fused multiply-adds. The highest power's coefficient is
// first.
func polynomial(x float32, coefficients []float32) float32 {
	p := coefficients[0]
	for _, c := range coefficients[1:] {
		p = fma(p, x, c)
	}
	return p
}

// exp returns e^x within 1 unit in the last place. Like Log, it uses only
// float32 operations that vector units and GPUs have.
func exp(x float32) float32 {
	switch {
	case x > 89:
		x = 89 // overflows to +Inf below
	case x < -104:
		x = -104 // underflows to +0 below
	case math.IsNaN(float64(x)):
		return x
	}
	// x = n ln 2 + r. Adding 1.5 * 2^23 rounds n to the nearest integer.
	n := fma(x, math.Log2E, shift) - shift
	r := fma(n, -ln2Low, fma(n, -ln2High, x))
	p := polynomial(r, expConstants[6:])
	// 2^n may lie outside float32 where the result does not, so scale twice.
	half := int32(n) >> 1
	return float32(float32(p*twoTo(half)) * twoTo(int32(n)-half))
}

func twoTo(n int32) float32 { return math.Float32frombits(uint32(n+127) << 23) }

// logConstants lists the constants of Log, in the order that the assembly reads them.
var logConstants = [15]float32{
	0x1p-126, 0x1p23, -23, math.Float32frombits(rootHalfBits), 1,
	2, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, ln2Low, ln2High,
	float32(math.Inf(-1)), float32(math.Inf(1)), float32(math.NaN()),
}

const rootHalfBits = 0x3f3504f3

// Log returns the natural logarithm of x, accurate to 1 unit in the last place.
func Log(x float32) float32 {
	switch {
	case x == 0:
		return float32(math.Inf(-1))
	case x < 0:
		return float32(math.NaN())
	case x > math.MaxFloat32 || math.IsNaN(float64(x)):
		return x
	}
	var n float32
	if x < 0x1p-126 {
		x, n = x*0x1p23, -23
	}
	// x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2.
	exponent := (int32(math.Float32bits(x)) - rootHalfBits) >> 23
	n += float32(exponent)
	f := math.Float32frombits(math.Float32bits(x)-uint32(exponent)<<23) - 1
	// With s = f/(2+f), ln(1+f) = 2s + 2s^3/3 + ..., and 2s = f - sf.
	s := f / (2 + f)
	z := float32(s * s)
	p := polynomial(z, logConstants[6:10])
	small := fma(s, fma(p, z, -f), float32(n*ln2Low))
	return fma(n, ln2High, f+small)
}

// Pow returns x to the power n, by squaring.
func Pow(x float64, n int) float64 {
	result := 1.0
	for ; n > 0; n >>= 1 {
		if n&1 == 1 {
			result = float64(result * x)
		}
		x = float64(x * x)
	}
	return result
}

// CosPi returns the cosine of pi times x, for x from 0 to 1.
func CosPi(x float64) float64 {
	// Evaluate the Taylor series of sin(pi (1/2 - x)) by Horner's rule, starting at its 23rd power.
	angle := float64(math.Pi * (0.5 - x))
	square := float64(angle * angle)
	sum := 1.0
	for k := 22.0; k > 0; k -= 2 {
		sum = 1 - float64(sum*square)/(k*(k+1))
	}
	return min(max(float64(angle*sum), -1), 1)
}
