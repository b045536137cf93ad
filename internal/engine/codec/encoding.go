package codec

import (
	"slices"

	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
)

// An Encoding is a lossy compression of finite float32 values into 32-bit words, a block at a time.
type Encoding interface {
	blockValues() int
	// words returns the number of words that encode a block of n values. Only a tensor's last block may be short.
	words(n int) int
	encode(e *kernel.Engine, words, values []float32, c blockStream, r Rounding)
	decode(e *kernel.Engine, values, words []float32, c blockStream)
	// squaredNorm estimates the squared norm of the decoded block. It is finite if and only if every decoded value is.
	squaredNorm(words []float32) float64
}

// A Rounding selects how an encoder rounds values that it cannot represent exactly.
type Rounding int

const (
	// Unbiased rounds at random so that the expected error is zero. Errors then cancel over slots and rounds, and no
	// state has to be kept.
	Unbiased Rounding = iota
	// Nearest gives the least squared error. It suits an encoder that feeds its error back into the next round.
	Nearest
)

// A blockStream is the part of a random stream that one block may use: 16 bits for each of the block's values.
type blockStream struct {
	stream random.Stream
	first  int // the index of the block's first value in the tensor
}

// fill sets words to the first of the block's random bits.
func (c blockStream) fill(words []uint32) { c.stream.Blocks(words, uint32(c.first/8)) }

// offsets returns the amount to add to each of n values before it is rounded down, in 65,536ths of a quantisation step.
// The result lies in scratch, which must have a word for every two values of a whole block.
func (c blockStream) offsets(scratch []float32, n int, r Rounding) []uint16 {
	words := view[uint32](scratch[:(n+7)/8*4])
	if r == Unbiased {
		c.fill(words)
	} else {
		for i := range words {
			words[i] = 0x8000_8000
		}
	}
	return view[uint16](scratch)[:n]
}

// Size returns the number of 32-bit words that n values take in the encoding f.
func Size(f Encoding, n int) int {
	size := n / f.blockValues() * f.words(f.blockValues())
	if rest := n % f.blockValues(); rest > 0 {
		size += f.words(rest)
	}
	return size
}

func eachBlock(
	e *kernel.Engine, f Encoding, words, values []float32, s random.Stream, first int,
	visit func(words, values []float32, c blockStream),
) {
	e.Spread(len(values), f.blockValues(), kernel.LeastPerThread, func(from, to int) {
		for ; from < to; from += f.blockValues() {
			block := values[from:min(from+f.blockValues(), to)]
			visit(words[Size(f, from):][:f.words(len(block))], block, blockStream{s, first + from})
		}
	})
}

// Encode encodes values, which must be finite, into words, which must have the length that Size returns.
func Encode(e *kernel.Engine, f Encoding, words, values []float32, s random.Stream, r Rounding) {
	eachBlock(e, f, words, values, s, 0, func(words, values []float32, c blockStream) {
		clear(words) // for any padding
		f.encode(e, words, values, c, r)
	})
}

// Decode fills values from words that were encoded with the same stream.
func Decode(e *kernel.Engine, f Encoding, values, words []float32, s random.Stream) {
	DecodeWindow(e, f, values, words, s, 0)
}

// DecodeWindow is Decode for the values from the index first on, which must be a multiple of kernel.WindowUnit. words
// starts with the word at the index Size(f, first).
func DecodeWindow(e *kernel.Engine, f Encoding, values, words []float32, s random.Stream, first int) {
	eachBlock(e, f, words, values, s, first, func(words, values []float32, c blockStream) {
		f.decode(e, values, words, c)
	})
}

// SquaredNorm estimates the squared norm of the values that words decode to. The result is finite if and only if all
// those values are, even if the words come from an untrusted peer.
func SquaredNorm(f Encoding, words []float32) (sum float64) {
	for block := range slices.Chunk(words, f.words(f.blockValues())) {
		sum += f.squaredNorm(block)
	}
	return sum
}
