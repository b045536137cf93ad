package kernel

import "math"

// fma returns a*b + c, rounded once. The product is exact in float64, so the
// only danger is in rounding the sum twice, to float64 and then to float32.
func fma(a, b, c float32) float32 {
	product := float64(a) * float64(b)
	if sum := product + float64(c); narrowsSafely(sum) {
		return float32(sum)
	}
	return narrowExactly(product, float64(c))
}

// narrowsSafely reports whether converting sum to float32 is free of double rounding. The earlier rounding to float64
// can matter only if sum lies exactly between two float32 values, or in float32's subnormal range, where the ties lie
// elsewhere.
func narrowsSafely(sum float64) bool {
	const (
		droppedBits = 1<<29 - 1
		tie         = 1 << 28
		leastNormal = (1023 - 126) << 53 // the bits of 2^-126, shifted over the sign
	)
	bits := math.Float64bits(sum)
	return bits&droppedBits != tie && bits<<1-1 >= leastNormal // zero wraps around
}

// narrowExactly returns x + y rounded once to float32. It rounds the float64
// sum to odd, which keeps in its last bit whether anything was lost.
func narrowExactly(x, y float64) float32 {
	sum := x + y
	part := sum - x
	lost := (x - (sum - part)) + (y - part)
	bits := math.Float64bits(sum)
	if (lost < 0 || lost > 0) && bits&1 == 0 {
		if (lost > 0) == (sum > 0) {
			bits++
		} else {
			bits--
		}
	}
	return float32(math.Float64frombits(bits))
}
