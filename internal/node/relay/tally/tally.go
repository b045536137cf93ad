// Package tally is the rule by which a relay sums a bucket. It needs what a programmable switch has:
// integer adds, and a bit for each slot and fragment. It knows no socket, clock or message, and takes
// no lock.
package tally

import (
	"fmt"

	"github.com/assay/assay/internal/engine/codec"
)

// A Tally is the sum so far of one bucket's gradients, which come in fragments of one size.
type Tally struct {
	sum           []float32 // fixed-point words
	fragmentWords int
	counted       [][]bool // by slot and fragment
	missing       int
}

// New returns the tally of so many slots' gradients, of so many words each.
func New(slots, words, fragmentWords int) *Tally {
	fragments := (words + fragmentWords - 1) / fragmentWords
	t := &Tally{make([]float32, words), fragmentWords, make([][]bool, slots), slots * fragments}
	for slot := range t.counted {
		t.counted[slot] = make([]bool, fragments)
	}
	return t
}

// Add counts a fragment, unless it has counted that one before. It returns the sum if that made it whole,
// and never changes it again.
func (t *Tally) Add(slot, fragment int, words []float32) (sum []float32, err error) {
	if slot < 0 || slot >= len(t.counted) || fragment < 0 || fragment >= len(t.counted[slot]) {
		return nil, fmt.Errorf("the bucket has no fragment %d of slot %d", fragment, slot)
	}
	rest := t.sum[fragment*t.fragmentWords:]
	if want := min(len(rest), t.fragmentWords); len(words) != want {
		return nil, fmt.Errorf("fragment %d has %d values, and must have %d", fragment, len(words), want)
	} else if t.counted[slot][fragment] {
		return nil, nil
	}
	codec.AddIntegers(rest, words)
	if t.counted[slot][fragment], t.missing = true, t.missing-1; t.missing > 0 {
		return nil, nil
	}
	return t.sum, nil
}
