package codec

import "math"

// OneBit is the Encoding that keeps one bit for each value. It rotates each block by random signs and a Hadamard
// transform, which makes all the coordinates about equally large, and stores one scale as a float32 followed by the
// coordinates' signs. A short block is padded with zeros. See Vargaftik, Ben-Basat, Portnoy, Mendelson, Ben-Itzhak and
// Mitzenmacher, "DRIVE: One-bit Distributed Mean Estimation", 2021.
type OneBit struct{}

const oneBitBlock = 1024

// signs has one bit for each value of a block, starting at the lowest bit of each word. A set bit means negative.
type signs [oneBitBlock / 32]uint32

func (s *signs) apply(i int, x float32) float32 {
	return math.Float32frombits(math.Float32bits(x) ^ s[i/32]>>(i%32)<<31)
}

func (c blockStream) signs() (s signs) {
	for i := 0; i < len(s); i += 4 {
		*(*[4]uint32)(s[i:]) = c.bits(i / 4)
	}
	return s
}

func (OneBit) blockValues() int { return oneBitBlock }
func (OneBit) words(int) int    { return 1 + len(signs{}) }

func (OneBit) encode(words, values []float32, c blockStream, r Rounding) {
	var turned [oneBitBlock]float32
	flips := c.signs()
	for i, v := range values {
		turned[i] = flips.apply(i, v*(1.0/oneBitBlock)) // dividing first keeps every sum finite
	}
	hadamard(&turned)
	var magnitudes, squares float64
	minus := (*signs)(view[uint32](words[1:]))
	for i, v := range &turned {
		minus[i/32] |= math.Float32bits(v) >> 31 << (i % 32)
		magnitudes, squares = magnitudes+math.Abs(float64(v)), squares+square(v)
	}
	words[0] = float32(magnitudes / oneBitBlock)
	if r == Unbiased && magnitudes > 0 {
		words[0] = float32(squares / magnitudes)
	}
}

func (OneBit) decode(values, words []float32, c blockStream) {
	var turned [oneBitBlock]float32
	minus, flips, scale := (*signs)(view[uint32](words[1:])), c.signs(), words[0]
	for i := range turned {
		turned[i] = minus.apply(i, 1)
	}
	hadamard(&turned) // the values are small whole numbers, so the transform is exact
	for i := range values {
		values[i] = flips.apply(i, turned[i]) * scale
	}
	if math.Abs(float64(scale)) > math.MaxFloat32/oneBitBlock {
		for i, v := range values {
			values[i] = min(max(v, -math.MaxFloat32), math.MaxFloat32)
		}
	}
}

func (OneBit) squaredNorm(words []float32) float64 {
	return square(words[0]) * oneBitBlock * oneBitBlock
}

// hadamard applies the Walsh-Hadamard transform in place. Each stage replaces pairs of values by their sum and their
// difference: first neighbours, then values 2 apart, and so on up to 512. Each pass of the loop does two stages.
func hadamard(x *[oneBitBlock]float32) {
	const mask = oneBitBlock - 1 // masking the indices lets the compiler drop its bounds checks
	for gap := 1; gap < len(x); gap *= 4 {
		for start := 0; start < len(x); start += 4 * gap {
			for i := start; i < start+gap; i++ {
				a, b, c, d := &x[i&mask], &x[(i+gap)&mask], &x[(i+2*gap)&mask], &x[(i+3*gap)&mask]
				ab, aLessB, cd, cLessD := *a+*b, *a-*b, *c+*d, *c-*d
				*a, *b, *c, *d = ab+cd, aLessB+cLessD, ab-cd, aLessB-cLessD
			}
		}
	}
}
