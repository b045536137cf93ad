package codec

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
)

// MaxExponent bounds the magnitude of FixedPoint.Exponent, so that every sum decodes to a normal float32.
const MaxExponent = 90

// A FixedPoint stores a value v as the int32 nearest to v * 2^Exponent. It clips the integers so that any Terms of them
// add up without overflow, which makes their sum the same in any order.
type FixedPoint struct{ Terms, Exponent int }

// Limit returns the largest magnitude of an integer.
func (f FixedPoint) Limit() int32 { return math.MaxInt32 / int32(f.Terms) }

// Fit returns the exponent that leaves room for values a few hundred times as large as largest.
func (f FixedPoint) Fit(largest float32) int {
	const headroomBits = 8
	if largest == 0 {
		return MaxExponent
	}
	_, magnitude := math.Frexp(float64(min(largest, math.MaxFloat32)))
	return min(max(bits.Len32(uint32(f.Limit()))-headroomBits-magnitude, -MaxExponent), MaxExponent)
}

// Encode converts values, which must be finite, to fixed-point words.
func (f FixedPoint) Encode(words, values []float32) {
	integers, factor, limit := Integers(words), math.Ldexp(1, f.Exponent), float64(f.Limit())
	for i, v := range values {
		x := math.RoundToEven(float64(v) * factor)
		if math.Abs(x) > limit {
			x = math.Copysign(limit, x)
		}
		integers[i] = int32(x)
	}
}

// Decode sets values to the mean of several vectors, given their fixed-point sum in words and their number in terms.
// values and words may be the same slice.
func (f FixedPoint) Decode(values, words []float32, terms int) {
	factor := math.Ldexp(1, -f.Exponent) / float64(terms)
	for i, n := range Integers(words) {
		values[i] = float32(float64(n) * factor)
	}
}

// SquaredNorm estimates the squared norm of the vector that words stand for, where words is a sum of the given number
// of terms. The result is infinite if any word is outside the range that such a sum can have.
func (f FixedPoint) SquaredNorm(words []float32, terms int) (sum float64) {
	limit := f.Limit() * int32(terms)
	for _, n := range Integers(words) {
		if n > limit || n < -limit {
			return math.Inf(1)
		}
		sum += float64(float64(n) * float64(n))
	}
	return math.Ldexp(sum, -2*f.Exponent)
}

// AddIntegers adds fixed-point words to a sum.
func AddIntegers(sum, words []float32) {
	integers := Integers(sum)[:len(words)]
	for i, n := range Integers(words) {
		integers[i] += n
	}
}

// Prime is the modulus of an InnerProduct.
const Prime = 1<<61 - 1

// A Challenge is the seed of a pseudorandom vector. The vector is the key stream of AES-256 in counter mode, with the
// challenge as the key and a counter that starts at 0. The stream is cut into little-endian 64-bit words, of which the
// lower 61 bits are used.
type Challenge [32]byte

// InnerProduct returns the inner product of fixed-point words with a challenge's vector, modulo Prime. The product of a
// sum equals the sum of the products. Two different vectors that were fixed before the challenge was drawn have the
// same product with a probability of at most 2^-60.
//
// words may be a window of a longer vector, which starts at the even index first. The products of a vector's windows
// add up to the product of the vector, modulo Prime.
func InnerProduct(words []float32, c Challenge, first int) (sum uint64) {
	block, err := aes.NewCipher(c[:])
	if err != nil {
		panic(err) // the key has the right length
	}
	counter := binary.BigEndian.AppendUint64(make([]byte, aes.BlockSize-8), uint64(first/2))
	stream, vector := cipher.NewCTR(block, counter), make([]byte, 8<<10)
	for piece := range slices.Chunk(Integers(words), len(vector)/8) {
		clear(vector)
		stream.XORKeyStream(vector, vector)
		for i, n := range piece {
			residue := uint64(int64(n) + int64(n)>>63&Prime)
			high, low := bits.Mul64(residue, binary.LittleEndian.Uint64(vector[8*i:])&Prime)
			sum = sum&Prime + sum>>61 + low&Prime + (low>>61 | high<<3) // 2^61 is 1 modulo Prime
		}
	}
	return sum % Prime
}
