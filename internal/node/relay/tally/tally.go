// Package tally is the rule by which a relay sums the gradients of a slot bucket. The rule needs only what a
// programmable switch has: integer additions, and one bit for each slot and fragment. The package uses no socket,
// clock, message or lock.
package tally

import (
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/codec"
)

// A Tally is the running sum of one slot bucket's gradients. Each gradient arrives in fragments, of which all but the
// last have the same size.
type Tally struct {
	sum           []float32 // each word holds the bits of a fixed-point int32
	fragmentWords int
	counted       [][]bool // by slot and fragment
	missing       int      // how many fragments have yet to be counted
}

// New returns an empty tally for the given number of slots. Each slot's gradient has the given number of words, and
// arrives in fragments of fragmentWords words.
func New(slots, words, fragmentWords int) *Tally {
	fragments := (words + fragmentWords - 1) / fragmentWords
	t := &Tally{
		sum:           make([]float32, words),
		fragmentWords: fragmentWords,
		counted:       make([][]bool, slots),
		missing:       slots * fragments,
	}
	for slot := range t.counted {
		t.counted[slot] = make([]bool, fragments)
	}
	return t
}

// Add adds one fragment of a slot's gradient to the sum, unless that fragment has been counted before. The call that
// adds the last missing fragment returns the sum, which never changes again. Every other call returns a nil sum.
func (t *Tally) Add(slot, fragment int, words []float32) (sum []float32, err error) {
	if slot < 0 || slot >= len(t.counted) || fragment < 0 || fragment >= len(t.counted[slot]) {
		return nil, fmt.Errorf("the slot bucket has no fragment %d of slot %d", fragment, slot)
	}
	rest := t.sum[fragment*t.fragmentWords:]
	if want := min(len(rest), t.fragmentWords); len(words) != want {
		return nil, fmt.Errorf("fragment %d has %d values, and must have %d", fragment, len(words), want)
	} else if t.counted[slot][fragment] {
		return nil, nil
	}
	codec.AddIntegers(rest, words)
	return t.count(slot, fragment), nil
}

// Skip counts all of a slot's missing fragments without adding anything, because they are summed elsewhere. Like Add,
// it returns the sum if that counts the last missing fragment.
func (t *Tally) Skip(slot int) (sum []float32) {
	for fragment, counted := range t.counted[slot] {
		if !counted {
			sum = t.count(slot, fragment)
		}
	}
	return sum
}

// Begun reports whether any fragment of a slot has been counted.
func (t *Tally) Begun(slot int) bool { return slices.Contains(t.counted[slot], true) }

// count marks a missing fragment as counted, and returns the sum if that fragment was the last.
func (t *Tally) count(slot, fragment int) (sum []float32) {
	t.counted[slot][fragment] = true
	t.missing--
	if t.missing > 0 {
		return nil
	}
	return t.sum
}
