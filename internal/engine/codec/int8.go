package codec

import (
	"math"

	"github.com/assay/assay/internal/engine/kernel"
)

// Int8 is the Encoding that stores a block's largest magnitude as a float32, and then each value as a signed byte that
// counts 127ths of that magnitude.
type Int8 struct{}

const int8Block, int8Steps = 256, 127

func (Int8) blockValues() int { return int8Block }
func (Int8) words(n int) int  { return 1 + (n+3)/4 }

func (Int8) encode(_ *kernel.Engine, words, values []float32, c blockStream, r Rounding) {
	words[0] = Largest(values)
	if words[0] == 0 {
		return
	}
	var scratch [int8Block / 2]float32
	offsets := c.offsets(scratch[:], len(values), r)
	steps, factor := view[int8](words[1:])[:len(values)], int8Steps<<16/float64(words[0])
	for i, v := range values {
		// Adding 1.5 * 2^52 rounds to the nearest even integer, and leaves that integer in the low bits.
		fine := int32(math.Float64bits(float64(float64(v)*factor) + 0x1.8p52)) // in 65,536ths of a step
		steps[i] = int8((fine + int32(offsets[i])) >> 16)
	}
}

func (Int8) decode(e *kernel.Engine, values, words []float32, _ blockStream) {
	e.FromSteps(values, view[int8](words[1:]))
	e.MulScalar(values, values, words[0])
}

func (Int8) squaredNorm(words []float32) float64 {
	sum := 0
	for _, step := range view[int8](words[1:]) {
		sum += int(step) * int(step)
	}
	return float64(sum) * square(words[0]) / (int8Steps * int8Steps)
}

// Largest returns the greatest magnitude among values, which must not contain a NaN.
func Largest(values []float32) float32 {
	var most uint32
	for _, bits := range view[uint32](values) {
		most = max(most, bits&^(1<<31))
	}
	return math.Float32frombits(most)
}
