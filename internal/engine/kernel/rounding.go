package kernel

import "math"

// As in elementwise.go, dst sets the length, and may be the same slice as an operand.

// Remainder sets dst to the exact remainder of a divided by b, which has the sign of a, as C's fmod does.
func (e *Engine) Remainder(dst, a, b []float32) {
	for i := range dst {
		dst[i] = float32(math.Mod(float64(a[i]), float64(b[i])))
	}
}

// ToFloat16 rounds a to the nearest IEEE 754 half-precision number, with ties to even.
func (e *Engine) ToFloat16(dst, a []float32) { e.unary(dst, a, nil, toFloat16) }

// ToBfloat16 rounds a to the nearest bfloat16 number, with ties to even.
func (e *Engine) ToBfloat16(dst, a []float32) { e.unary(dst, a, nil, toBfloat16) }

func toFloat16(x float32) float32 {
	const signBit, leastExponent, droppedBits, overflow = 1 << 31, -14, 13, 65520
	bits := math.Float32bits(x)
	magnitude := math.Float32frombits(bits &^ signBit)
	if !(magnitude < overflow) {
		return x * float32(math.Inf(1))
	}
	// Adding this power of two rounds away the bits that a float16 lacks.
	power := twoTo(max(int32(bits&^signBit>>23)-127, leastExponent) + droppedBits)
	rounded := float32(magnitude+power) - power
	return math.Float32frombits(math.Float32bits(rounded) | bits&signBit)
}

func toBfloat16(x float32) float32 {
	if math.IsNaN(float64(x)) {
		return x
	}
	bits := math.Float32bits(x)
	return math.Float32frombits((bits + 0x7fff + bits>>16&1) &^ 0xffff)
}
