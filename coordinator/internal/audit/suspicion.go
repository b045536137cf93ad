package audit

import (
	"slices"

	"github.com/assay/assay/internal/engine/blob"
)

// An update is an outlier if its norm is so many times more, or less, than the usual.
// Honest ones vary severalfold, and more so downward, as some batches are easy.
const (
	timesLonger  = 5
	timesShorter = 50
)

// An Update is what a Watch needs to know of one.
type Update struct {
	Hash        blob.Hash
	SquaredNorm float64
}

// A Watch picks out the updates of a job that deserve an audit beyond the draw. Being
// picked proves nothing. Its zero value is ready.
type Watch struct{ last []Update }

// Suspects returns the slots whose updates are outliers, or equal to another in this
// round or the last. The usual norm is the last round's median, which stays honest even
// in the round in which most slots turn hostile.
func (w *Watch) Suspects(round []Update) (slots []int) {
	seen, reference := map[blob.Hash]int{}, w.last
	for _, u := range slices.Concat(w.last, round) {
		seen[u.Hash]++
	}
	if w.last = round; reference == nil {
		reference = round
	}
	norms := make([]float64, len(reference))
	for i, u := range reference {
		norms[i] = u.SquaredNorm
	}
	slices.Sort(norms)
	usual := norms[len(norms)/2]
	for slot, u := range round {
		if seen[u.Hash] > 1 || u.SquaredNorm > timesLonger*timesLonger*usual || timesShorter*timesShorter*u.SquaredNorm < usual {
			slots = append(slots, slot)
		}
	}
	return slots
}

// A Backoff spaces out the suspicions of one worker, by twice as many rounds each time.
// A job whose honest updates all look odd then costs the referee next to nothing.
type Backoff struct{ next, rest int }

// Allow reports whether a suspicion in this round is acted on.
func (b *Backoff) Allow(round int) bool {
	if round < b.next {
		return false
	}
	b.rest = max(2*b.rest, 1)
	b.next = round + b.rest
	return true
}
