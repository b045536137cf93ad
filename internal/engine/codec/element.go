package codec

import (
	"encoding/binary"
	"math"
)

// An Element is a numeric type that weight files hold, named as in safetensors.
type Element string

// These are the supported element types. All are little-endian.
const (
	F32  Element = "F32"
	F64  Element = "F64"
	F16  Element = "F16"
	BF16 Element = "BF16"
	I64  Element = "I64"
	I32  Element = "I32"
	I16  Element = "I16"
	I8   Element = "I8"
	U8   Element = "U8"
	Bool Element = "BOOL"
)

var elementBytes = map[Element]int{F32: 4, F64: 8, F16: 2, BF16: 2, I64: 8, I32: 4, I16: 2, I8: 1, U8: 1, Bool: 1}

// Bytes returns the size of one number of this type, or 0 if the type is unknown.
func (e Element) Bytes() int { return elementBytes[e] }

// Read decodes one number of this type from the start of data.
func (e Element) Read(data []byte) float64 {
	order := binary.LittleEndian
	switch e {
	case F32:
		return float64(math.Float32frombits(order.Uint32(data)))
	case F64:
		return math.Float64frombits(order.Uint64(data))
	case F16:
		return Half(order.Uint16(data))
	case BF16:
		return float64(math.Float32frombits(uint32(order.Uint16(data)) << 16))
	case I64:
		return float64(int64(order.Uint64(data)))
	case I32:
		return float64(int32(order.Uint32(data)))
	case I16:
		return float64(int16(order.Uint16(data)))
	case I8:
		return float64(int8(data[0]))
	default:
		return float64(data[0])
	}
}

// Half returns the value of an IEEE 754 half-precision number.
func Half(bits uint16) float64 {
	sign, exponent, fraction := 1-2*float64(bits>>15), int(bits>>10&31), float64(bits&1023)
	switch {
	case exponent == 0:
		return sign * math.Ldexp(fraction, -24)
	case exponent < 31:
		return sign * math.Ldexp(1024+fraction, exponent-25)
	case fraction == 0:
		return math.Inf(int(sign))
	}
	return math.NaN()
}
