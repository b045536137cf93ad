package kernel

import "math"

// Narrow holds 16-bit floating-point numbers, in which frozen weights are often stored. Every such number is also a
// float32, so widening one is exact.
type Narrow struct {
	Bits []uint16
	// Bfloat is true for bfloat16, and false for IEEE 754's float16.
	Bfloat bool
}

// From returns the numbers that start at index i.
func (n Narrow) From(i int) Narrow { return Narrow{n.Bits[i:], n.Bfloat} }

func (n Narrow) at(i int) float32 {
	if n.Bfloat {
		return math.Float32frombits(uint32(n.Bits[i]) << 16)
	}
	return fromFloat16(n.Bits[i])
}

func fromFloat16(bits uint16) float32 {
	const infinity = 0x7c00
	sign, magnitude := uint32(bits>>15)<<31, uint32(bits&0x7fff)
	switch {
	case magnitude >= infinity:
		return math.Float32frombits(sign | 0x7f800000 | magnitude<<13)
	case magnitude < 0x400: // a subnormal number, or zero
		return math.Float32frombits(sign | math.Float32bits(float32(magnitude)*0x1p-24))
	}
	return math.Float32frombits(sign | (magnitude<<13 + (127-15)<<23))
}

// Widen sets dst to the first len(dst) numbers of src.
func (e *Engine) Widen(dst []float32, src Narrow) {
	n, bits := e.vectorized(len(dst)), src.Bits[:len(dst)]
	for at := 0; at < n; at += maxSide {
		e.simd.rowPackers[src.format()](&dst[at], counting[:min(maxSide, n-at)], firstByte(&bits[at]), 0, 1)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = src.at(i)
	}
}

func (n Narrow) format() format {
	switch {
	case n.Bits == nil:
		return inFloat32
	case n.Bfloat:
		return inBfloat16
	}
	return inFloat16
}
