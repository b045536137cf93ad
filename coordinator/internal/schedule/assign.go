package schedule

import (
	"cmp"
	"slices"
	"time"
)

// An Assignment gives a task to a worker, which must answer its tasks in order.
type Assignment[T comparable] struct {
	Worker string
	Task   T
	Issue  int // how often the task went out before
}

// Patience returns how long a task of the job may take before it is late.
func (b *Board[T]) Patience(jobID string) time.Duration {
	if j := b.job(jobID); j != nil {
		return j.pace.patience()
	}
	return firstPatience
}

func (w *worker[T]) lagging(now time.Time) bool {
	return slices.ContainsFunc(w.held, func(h holding[T]) bool { return now.After(h.due) })
}

// hasRoom lets a worker hold one task ready for each that it computes.
func (w *worker[T]) hasRoom() bool { return len(w.held) < 2*max(w.Concurrency, 1) }

func (w *worker[T]) fit(j *job[T], now time.Time) bool {
	return !w.lagging(now) && !now.Before(w.barred[j])
}

// Assign hands out every task that can go out now. Call it after each event, and
// every so often for the tasks that have become late.
//
// Where jobs compete for a worker, the one that has been served the least cost goes
// first.
func (b *Board[T]) Assign(now time.Time) (assignments []Assignment[T]) {
	var ready []*job[T]
	for _, j := range b.jobs {
		if len(j.open) > 0 && len(j.takers) >= max(j.MinWorkers, 1) {
			ready = append(ready, j)
		}
	}
	b.capCredit(ready)
	next := map[*job[T]]int{} // the tasks before this one cannot go out
	for len(ready) > 0 {
		j := slices.MinFunc(ready, func(x, y *job[T]) int { return cmp.Compare(x.served, y.served) })
		t := j.open[next[j]]
		if next[j]++; next[j] == len(j.open) {
			ready = without(ready, j)
		}
		if w := b.taker(t, now); w != nil {
			assignments = append(assignments, Assignment[T]{w.ID, t.value, t.issues})
			b.blame(t, now)
			// Each backup waits twice as long, or a long first task would go to everyone.
			w.held = append(w.held, holding[T]{task: t, sent: now, due: now.Add(j.pace.patience() << min(len(t.holders), 10))})
			t.holders, j.sent[t.slot] = append(t.holders, w), w
			t.issues, t.joins = t.issues+1, cmp.Or(t.joins, b.joins)
			j.served += float64(t.cost)
		}
	}
	return assignments
}

// capCredit keeps a job that is new, or has waited, from being owed more than a few
// rounds of the others' work.
func (b *Board[T]) capCredit(ready []*job[T]) {
	var most, round float64
	for _, j := range ready {
		most, round = max(most, j.served), max(round, float64(j.open[0].cost)*float64(len(j.home)))
	}
	for _, j := range ready {
		j.served = max(j.served, most-4*round)
	}
}

// taker returns the worker that should get t now, if any.
func (b *Board[T]) taker(t *task[T], now time.Time) *worker[T] {
	j := t.job
	if slices.ContainsFunc(t.holders, func(w *worker[T]) bool { return !w.lagging(now) }) {
		return nil
	}
	// A task that has gone out before goes to a newcomer only as a last resort. Else one
	// that keeps joining again would keep getting it, each time with a fresh deadline.
	fit := func(w *worker[T]) bool { return w.number <= t.joins && w.fit(j, now) }
	if !slices.ContainsFunc(j.takers, fit) {
		fit = func(w *worker[T]) bool { return w.fit(j, now) }
	}
	if home := j.home[t.slot]; fit(home) {
		if home.hasRoom() {
			return home
		}
		return nil
	}
	// A backup goes to a party that has room. There it goes to the worker that has the slot's
	// shards from last time, or else to the least busy. Waiting for an idle one could be for
	// ever, while other jobs run.
	spread := j.newSpread()
	for slot := range j.home {
		if slot != t.slot {
			spread.add(cmp.Or(j.sent[slot], j.home[slot]), 1)
		}
	}
	cost := func(w *worker[T]) cost {
		if w == j.last[t.slot] {
			return cost{spread.crowding(w), -1}
		}
		return cost{spread.crowding(w), len(w.held), -w.rank, w.homes}
	}
	var best *worker[T]
	for _, w := range j.takers {
		if w.hasRoom() && fit(w) && (best == nil || cost(w).compare(cost(best)) < 0) {
			best = w
		}
	}
	return best
}
