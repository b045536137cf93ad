package schedule

import (
	"maps"
	"math"
	"slices"
	"time"
)

// A lapse is a task that was late, unusable, or dropped without a word. A worker's reliability is
// 1 / (1 + lapses/4). Lapses fade with each task delivered, and with time, since a worker that
// has lost its slots has no other way back.
const (
	lapsesToHalve = 4
	mostLapses    = 20
	lapseFade     = time.Minute
	deliveryFade  = 0.98
	// ranks is how finely the board tells reputations apart.
	ranks = 4
)

// lapses is a worker's count of lapses at one moment. The count fades from that moment on.
type lapses struct {
	count float64
	asOf  time.Time
}

// at returns what is left of the count of lapses at a later time.
func (l *lapses) at(now time.Time) float64 {
	if l == nil {
		return 0
	}
	return max(l.count-float64(now.Sub(l.asOf))/float64(lapseFade), 0)
}

// forgive fades the count of lapses a little, for a task that the worker has delivered.
func (l *lapses) forgive() {
	if l != nil {
		l.count *= deliveryFade
	}
}

// lapse counts one more lapse against a worker.
func (b *Board[T]) lapse(w *worker[T], now time.Time) {
	if b.lapses == nil {
		b.lapses = map[string]*lapses{}
	}
	b.lapses[w.ID] = &lapses{min(b.lapses[w.ID].at(now)+1, mostLapses), now}
}

// blame counts a lapse against each worker that still holds a task which has to go out again. It spares a worker that
// is busy with another job's task and is not late with that one, since a quick task may wait long behind a slow one.
func (b *Board[T]) blame(t *task[T], now time.Time) {
	for _, w := range t.holders {
		h := &w.leases[slices.IndexFunc(w.leases, func(h lease[T]) bool { return h.task == t })]
		ahead := w.leases[0]
		if excused := ahead.task.job != t.job && !now.After(ahead.due); !h.missed && !excused {
			h.missed = true
			b.lapse(w, now)
		}
	}
}

// Reliability returns how reliably a worker delivers its tasks, from 0 to 1. Joining again does not reset it.
func (b *Board[T]) Reliability(id string, now time.Time) float64 {
	return 1 / (1 + b.lapses[id].at(now)/lapsesToHalve)
}

// standing returns a worker's reputation, its honesty times its reliability, on a scale from 0 to ranks.
func (b *Board[T]) standing(w *worker[T], now time.Time) float64 {
	return ranks * w.Honesty() * b.Reliability(w.ID, now)
}

// Rerank moves slots toward the workers whose reputations have become better. Call it at regular intervals. A worker's
// rank changes only when it is far from the reputation, so that slots do not go back and forth.
func (b *Board[T]) Rerank(now time.Time) {
	const slack = 0.75
	changed := false
	for _, w := range b.workers {
		if standing := b.standing(w, now); math.Abs(standing-float64(w.rank)) > slack {
			w.rank, changed = int(math.Round(standing)), true
		}
	}
	maps.DeleteFunc(b.lapses, func(_ string, l *lapses) bool { return l.at(now) == 0 })
	if changed {
		b.Rehome()
	}
}
