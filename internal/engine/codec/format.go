package codec

import (
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
)

// An UpdateFormat holds all that decides the words of an encoded gradient, so that a device can write the same words.
type UpdateFormat struct {
	// Encoding is rounded without bias, with the random numbers of Rounding. If it is nil, the format is FixedPoint.
	Encoding   Encoding
	Rounding   random.Stream
	FixedPoint FixedPoint
}

// Size returns the number of words that n values take.
func (f UpdateFormat) Size(n int) int {
	if f.Encoding == nil {
		return n
	}
	return Size(f.Encoding, n)
}

// Encode encodes values, which must be finite, into words, which must have the length that Size returns.
func (f UpdateFormat) Encode(e *kernel.Engine, words, values []float32) {
	if f.Encoding == nil {
		f.FixedPoint.Encode(words, values)
		return
	}
	Encode(e, f.Encoding, words, values, f.Rounding, Unbiased)
}
