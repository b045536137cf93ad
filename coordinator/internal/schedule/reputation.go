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

type lapses struct {
	count float64
	asOf  time.Time
}

func (l *lapses) at(now time.Time) float64 {
	if l == nil {
		return 0
	}
	return max(l.count-float64(now.Sub(l.asOf))/float64(lapseFade), 0)
}

func (l *lapses) forgive() {
	if l != nil {
		l.count *= deliveryFade
	}
}

func (b *Board[T]) lapse(w *worker[T], now time.Time) {
	if b.lapses == nil {
		b.lapses = map[string]*lapses{}
	}
	b.lapses[w.ID] = &lapses{min(b.lapses[w.ID].at(now)+1, mostLapses), now}
}

// blame is for a task that goes out again: those who still hold it are late.
func (b *Board[T]) blame(t *task[T], now time.Time) {
	for _, w := range t.holders {
		if h := &w.held[slices.IndexFunc(w.held, func(h holding[T]) bool { return h.task == t })]; !h.missed {
			h.missed = true
			b.lapse(w, now)
		}
	}
}

// Reliability returns a worker's, from 0 to 1. Joining again does not reset it.
func (b *Board[T]) Reliability(id string, now time.Time) float64 {
	return 1 / (1 + b.lapses[id].at(now)/lapsesToHalve)
}

// standing is a worker's reputation, on the scale of ranks.
func (b *Board[T]) standing(w *worker[T], now time.Time) float64 {
	return ranks * w.Honesty() * b.Reliability(w.ID, now)
}

// Rerank moves slots toward the workers whose reputations have become the better. Call it now and
// then. A rank changes only when it is well off, so that slots do not go back and forth.
func (b *Board[T]) Rerank(now time.Time) {
	const slack = 0.75
	changed := false
	for _, w := range b.workers {
		if standing := b.standing(w, now); math.Abs(standing-float64(w.rank)) > slack {
			w.rank, changed = int(math.Round(standing)), true
		}
	}
	if maps.DeleteFunc(b.lapses, func(_ string, l *lapses) bool { return l.at(now) == 0 }); changed {
		b.Rehome()
	}
}
