package codec

import (
	"math"
	"sync"

	"github.com/assay/assay/internal/engine/kernel"
)

// OneBit is the Encoding that keeps one bit for each value. It rotates each block by random signs and a Hadamard
// transform, which makes all the coordinates about equally large, and stores one scale as a float32 followed by the
// coordinates' signs. A short block is padded with zeros. See Vargaftik, Ben-Basat, Portnoy, Mendelson, Ben-Itzhak and
// Mitzenmacher, "DRIVE: One-bit Distributed Mean Estimation", 2021.
type OneBit struct{}

const oneBitBlock = kernel.HadamardSize

// signs has one bit for each value of a block, starting at the lowest bit of each word. A set bit means negative.
type signs [oneBitBlock / 32]uint32

// units has, for each byte of signs, the eight values of 1 or -1 that it stands for.
var units = func() (table [256][8]float32) {
	for b := range table {
		for i := range table[b] {
			table[b][i] = float32(1 - 2*(b>>i&1))
		}
	}
	return table
}()

// expand sets each value of dst to 1 or -1.
func (s *signs) expand(dst *[oneBitBlock]float32) {
	for i, word := range s {
		for k := range 4 {
			*(*[8]float32)(dst[32*i+8*k:]) = units[byte(word>>(8*k))]
		}
	}
}

// oneBitScratch holds two blocks of values.
var oneBitScratch = sync.Pool{New: func() any { return new([2][oneBitBlock]float32) }}

func (c blockStream) signs() (s signs) {
	c.fill(s[:])
	return s
}

func (OneBit) blockValues() int { return oneBitBlock }
func (OneBit) words(int) int    { return 1 + len(signs{}) }

func (OneBit) encode(e *kernel.Engine, words, values []float32, c blockStream, r Rounding) {
	scratch := oneBitScratch.Get().(*[2][oneBitBlock]float32)
	defer oneBitScratch.Put(scratch)
	flipped, turned, flips := &scratch[0], &scratch[1], c.signs()
	flips.expand(flipped)
	e.MulScalar(turned[:len(values)], values, 1.0/oneBitBlock) // dividing first keeps every sum finite
	e.Mul(flipped[:len(values)], flipped[:], turned[:])
	clear(flipped[len(values):])
	e.Hadamard(turned, flipped)
	var magnitudes, squares float64
	minus := (*signs)(view[uint32](words[1:]))
	for i := range minus {
		var word uint32
		for _, v := range (*[32]float32)(turned[32*i:]) {
			bits := math.Float32bits(v)
			magnitude := math.Float32frombits(bits &^ (1 << 31))
			word, magnitudes, squares = word>>1|bits&(1<<31), magnitudes+float64(magnitude), squares+square(magnitude)
		}
		minus[i] = word
	}
	words[0] = float32(magnitudes / oneBitBlock)
	if r == Unbiased && magnitudes > 0 {
		words[0] = float32(squares / magnitudes)
	}
}

func (OneBit) decode(e *kernel.Engine, values, words []float32, c blockStream) {
	scratch := oneBitScratch.Get().(*[2][oneBitBlock]float32)
	defer oneBitScratch.Put(scratch)
	ones, turned := &scratch[0], &scratch[1]
	minus, flips, scale := (*signs)(view[uint32](words[1:])), c.signs(), words[0]
	minus.expand(ones)
	e.Hadamard(turned, ones) // the values are small whole numbers, so the transform is exact
	flips.expand(ones)
	e.Mul(values, turned[:], ones[:])
	e.MulScalar(values, values, scale)
	if math.Abs(float64(scale)) > math.MaxFloat32/oneBitBlock {
		for i, v := range values {
			values[i] = min(max(v, -math.MaxFloat32), math.MaxFloat32)
		}
	}
}

func (OneBit) squaredNorm(words []float32) float64 {
	return square(words[0]) * oneBitBlock * oneBitBlock
}
