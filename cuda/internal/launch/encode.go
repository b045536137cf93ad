package launch

import (
	"fmt"
	"math"

	"github.com/assay/assay/internal/engine/codec"
)

// oneBitValues is the number of values in a block of codec.OneBit.
const oneBitValues = 1024

// EncodingUnit is a number of values that makes whole blocks in every format.
const EncodingUnit = oneBitValues

// A Stretch says where some of a gradient's values lie on the device, and where their words go.
type Stretch struct {
	// Values and Words are the addresses of the stretch's first value and first word. NotFinite is the address of a
	// word that the kernel sets to 1 if it meets an infinity or a NaN.
	Values, Words, NotFinite uint64
	// First is the index of the stretch's first value in the gradient, and must be a multiple of EncodingUnit.
	First, Size int
}

type encode struct {
	Values, Words, NotFinite             uint64
	Factor, Limit                        float64
	Key                                  uint64
	Round, Slot, Purpose, First, Size, _ uint32
}

// Encode returns the launch that encodes a stretch of a gradient.
func Encode(f codec.UpdateFormat, s Stretch) (Launch, error) {
	d := encode{
		Values: s.Values, Words: s.Words, NotFinite: s.NotFinite, First: uint32(s.First), Size: uint32(s.Size),
		Key: f.Rounding.Seed, Round: f.Rounding.Round, Slot: f.Rounding.Slot, Purpose: uint32(f.Rounding.Purpose),
	}
	l, each := Launch{Threads: threads}, 8
	switch f.Encoding.(type) {
	case nil:
		l.Kernel, each = "encodeFixedPoint", 1
		d.Factor, d.Limit = math.Ldexp(1, f.FixedPoint.Exponent), float64(f.FixedPoint.Limit())
	case codec.BFloat16:
		l.Kernel = "encodeBfloat16"
	case codec.Int8:
		l.Kernel = "encodeInt8"
	case codec.OneBit:
		l.Kernel, l.Threads, each = "encodeOneBit", oneBitValues/4, 4
	default:
		return l, fmt.Errorf("the CUDA back end has no encoding %T", f.Encoding)
	}
	l.Blocks, l.Description = pieces(s.Size, l.Threads*each), Describe(d)
	return l, nil
}
