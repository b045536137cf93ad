package codec

import (
	"slices"

	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
)

// An Encoding stores finite values in fewer bits, a block at a time.
type Encoding interface {
	blockValues() int
	// words returns the size of a block of n values, which is short only at the end.
	words(n int) int
	encode(words, values []float32, c chance, r Rounding)
	decode(values, words []float32, c chance)
	// squaredNorm is finite exactly if all that the block decodes to is.
	squaredNorm(words []float32) float64
}

// A Rounding is what an encoder aims for.
type Rounding int

const (
	// Unbiased is right on average, so that errors cancel over slots and rounds with no memory of them.
	Unbiased Rounding = iota
	// Nearest has the least squared error. It is for an encoder that feeds its error back.
	Nearest
)

// A chance is the part of a stream that one block may draw on: 16 bits for each of its values.
type chance struct {
	stream random.Stream
	first  int // the block's first value
}

// bits returns the stream's ith 128 bits for this block.
func (c chance) bits(i int) [4]uint32 { return c.stream.Block(uint32(c.first/8 + i)) }

// offsets fills dst with what is added to each value before it is rounded down, in 65,536ths of a step.
func (c chance) offsets(dst []uint16, r Rounding) {
	for i := 0; i < len(dst); i += 8 {
		words := [4]uint32{0x8000_8000, 0x8000_8000, 0x8000_8000, 0x8000_8000}
		if r == Unbiased {
			words = c.bits(i / 8)
		}
		for k, w := range words {
			dst[i+2*k], dst[i+2*k+1] = uint16(w), uint16(w>>16)
		}
	}
}

// Size returns the words that n values take.
func Size(f Encoding, n int) int {
	size := n / f.blockValues() * f.words(f.blockValues())
	if rest := n % f.blockValues(); rest > 0 {
		size += f.words(rest)
	}
	return size
}

func eachBlock(e *kernel.Engine, f Encoding, words, values []float32, s random.Stream, visit func(words, values []float32, c chance)) {
	e.Spread(len(values), f.blockValues(), kernel.LeastPerThread, func(from, to int) {
		for ; from < to; from += f.blockValues() {
			block := values[from:min(from+f.blockValues(), to)]
			visit(words[Size(f, from):][:f.words(len(block))], block, chance{s, from})
		}
	})
}

// Encode fills Size words from values, which must be finite.
func Encode(e *kernel.Engine, f Encoding, words, values []float32, s random.Stream, r Rounding) {
	eachBlock(e, f, words, values, s, func(words, values []float32, c chance) {
		clear(words) // for any padding
		f.encode(words, values, c, r)
	})
}

// Decode fills values from words that were encoded with the same stream.
func Decode(e *kernel.Engine, f Encoding, values, words []float32, s random.Stream) {
	eachBlock(e, f, words, values, s, func(words, values []float32, c chance) { f.decode(values, words, c) })
}

// SquaredNorm returns about that of what words decode to. It is finite exactly if all those values are,
// whoever wrote the words.
func SquaredNorm(f Encoding, words []float32) (sum float64) {
	for block := range slices.Chunk(words, f.words(f.blockValues())) {
		sum += f.squaredNorm(block)
	}
	return sum
}
