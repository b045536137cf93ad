package codec

import (
	"math"

	"github.com/assay/assay/internal/engine/kernel"
)

// BFloat16 is the Encoding that rounds each float32 to its upper 16 bits.
type BFloat16 struct{}

const bfloat16Block = 1024

func (BFloat16) blockValues() int { return bfloat16Block }
func (BFloat16) words(n int) int  { return (n + 1) / 2 }

func (BFloat16) encode(_ *kernel.Engine, words, values []float32, c blockStream, r Rounding) {
	const sign, largest = 1 << 31, 0x7f7f_ffff
	var scratch [bfloat16Block / 2]float32
	offsets := c.offsets(scratch[:], len(values), r)
	halves := view[uint16](words)
	for i, bits := range view[uint32](values) {
		halves[i] = uint16((bits&sign | min(bits&^sign+uint32(offsets[i]), largest)) >> 16)
	}
}

func widen(half uint16) float32 { return math.Float32frombits(uint32(half) << 16) }

func (BFloat16) decode(_ *kernel.Engine, values, words []float32, _ blockStream) {
	for i, half := range view[uint16](words)[:len(values)] {
		values[i] = widen(half)
	}
}

func (BFloat16) squaredNorm(words []float32) (sum float64) {
	for _, half := range view[uint16](words) {
		sum += square(widen(half))
	}
	return sum
}

// square returns x*x in float64. The product is exact, so a compiler that fuses it into a sum cannot change the result.
func square(x float32) float64 { return float64(x) * float64(x) }
