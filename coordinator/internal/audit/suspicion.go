package audit

import (
	"slices"

	"github.com/assay/assay/internal/engine/blob"
)

// An update is an outlier if its norm is this many times longer, or shorter, than the usual norm. The norms of honest
// updates vary severalfold, and more so downward, because some batches are easy.
const (
	timesLonger  = 5
	timesShorter = 50
)

// An Update is what a Watch needs to know of one slot's update.
type Update struct {
	Hash        blob.Hash
	SquaredNorm float64
}

// A Watch picks out the updates of a job that deserve an audit in addition to the random sample. Being picked proves
// nothing. The zero Watch is ready for use.
type Watch struct{ last []Update }

// Suspects returns the slots whose updates are outliers, or equal another update of this round or the last. The usual
// norm is the last round's median, which stays honest even in the round in which most slots turn hostile.
func (w *Watch) Suspects(round []Update) (slots []int) {
	seen, reference := map[blob.Hash]int{}, w.last
	for _, u := range slices.Concat(w.last, round) {
		seen[u.Hash]++
	}
	w.last = round
	if reference == nil {
		reference = round
	}
	norms := make([]float64, len(reference))
	for i, u := range reference {
		norms[i] = u.SquaredNorm
	}
	slices.Sort(norms)
	usual := norms[len(norms)/2]
	for slot, u := range round {
		tooLong := u.SquaredNorm > timesLonger*timesLonger*usual
		tooShort := timesShorter*timesShorter*u.SquaredNorm < usual
		if seen[u.Hash] > 1 || tooLong || tooShort {
			slots = append(slots, slot)
		}
	}
	return slots
}

// A Backoff spaces out the audits that one worker gets on suspicion, by twice as many rounds each time. A job whose
// honest updates all look odd then costs the referee next to nothing.
type Backoff struct{ next, rest int }

// Allow reports whether a suspicion in this round should lead to an audit. If so, it doubles the wait for the next.
func (b *Backoff) Allow(round int) bool {
	if round < b.next {
		return false
	}
	b.rest = max(2*b.rest, 1)
	b.next = round + b.rest
	return true
}
