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
}

// Patience returns how long a task of the job may take before it is late.
func (b *Board[T]) Patience(jobID string) time.Duration {
	if j := b.job(jobID); j != nil {
		return j.pace.patience()
	}
	return firstPatience
}

// lagging reports whether the worker is late with any of its tasks.
func (w *worker[T]) lagging(now time.Time) bool {
	return slices.ContainsFunc(w.leases, func(h lease[T]) bool { return now.After(h.due) })
}

// laggingIn reports whether the worker is late with a task of this job.
func (w *worker[T]) laggingIn(j *job[T], now time.Time) bool {
	return slices.ContainsFunc(w.leases, func(h lease[T]) bool { return h.task.job == j && now.After(h.due) })
}

// hasRoom reports whether a worker can take another task. It may hold one task ready for each task that it computes.
func (w *worker[T]) hasRoom() bool { return len(w.leases) < 2*max(w.Concurrency, 1) }

// fit reports whether a worker may get tasks of a job now, which it may not while it is late or barred.
func (w *worker[T]) fit(j *job[T], now time.Time) bool {
	return !w.lagging(now) && !now.Before(w.barred[j])
}

// Fit reports whether a worker on the board may get tasks of a job now.
func (b *Board[T]) Fit(id, jobID string, now time.Time) bool {
	w := b.worker(id)
	return w != nil && w.fit(b.job(jobID), now)
}

// Assign hands out every task that can go out now. Call it after each event, and at regular intervals for the tasks
// that have become late.
//
// Where jobs compete for a worker, the job whose tasks have cost the least so far goes first.
func (b *Board[T]) Assign(now time.Time) (assignments []Assignment[T]) {
	var ready []*job[T]
	for _, j := range b.jobs {
		if len(j.open) > 0 && len(j.takers) >= max(j.MinWorkers, 1) {
			ready = append(ready, j)
		}
	}
	b.capCredit(ready)
	next := map[*job[T]]int{} // for each job, the index of the next open task to try
	for len(ready) > 0 {
		j := slices.MinFunc(ready, func(x, y *job[T]) int { return cmp.Compare(x.served, y.served) })
		t := j.open[next[j]]
		next[j]++
		if next[j] == len(j.open) {
			ready = without(ready, j)
		}
		if w := b.taker(t, now); w != nil {
			assignments = append(assignments, Assignment[T]{Worker: w.ID, Task: t.value})
			b.blame(t, now)
			// Each backup waits twice as long, or a long first task would go to everyone.
			due := now.Add(j.pace.patience() << min(len(t.holders), 10))
			w.leases = append(w.leases, lease[T]{task: t, sent: now, due: due})
			t.holders, j.sent[t.slot] = append(t.holders, w), w
			t.joins = cmp.Or(t.joins, b.joins)
			j.served += float64(t.cost)
		}
	}
	return assignments
}

// capCredit limits how far a job that is new, or has waited, may lag behind the other jobs in cost served. So that job
// gets priority for a few rounds at most.
func (b *Board[T]) capCredit(ready []*job[T]) {
	var most, round float64
	for _, j := range ready {
		most, round = max(most, j.served), max(round, float64(j.open[0].cost)*float64(len(j.home)))
	}
	for _, j := range ready {
		j.served = max(j.served, most-4*round)
	}
}

// taker returns the worker that should get a task now, or nil if the task must wait.
func (b *Board[T]) taker(t *task[T], now time.Time) *worker[T] {
	j := t.job
	if slices.ContainsFunc(t.holders, func(w *worker[T]) bool { return !w.laggingIn(j, now) }) {
		return nil
	}
	// A task that has gone out before goes to a newcomer only as a last resort. Otherwise a worker that keeps joining
	// again would keep getting the task, each time with a fresh deadline.
	fit := func(w *worker[T]) bool { return w.number <= t.joins && w.fit(j, now) }
	if !slices.ContainsFunc(j.takers, fit) {
		fit = func(w *worker[T]) bool { return w.fit(j, now) }
	}
	if home := j.home[t.slot]; fit(home) {
		if home.hasRoom() {
			return home
		}
		return nil
	} else if !slices.ContainsFunc(j.takers, func(w *worker[T]) bool { return w.hasRoom() && fit(w) }) {
		return nil
	}
	// A backup goes to a party that has room for another slot. It prefers the worker that has the slot's shards from
	// last time, and then the least busy worker. Waiting for an idle worker could take for ever while other jobs run.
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
		return cost{spread.crowding(w), len(w.leases), -w.rank, w.homes}
	}
	var best *worker[T]
	for _, w := range j.takers {
		if w.hasRoom() && fit(w) && (best == nil || cost(w).compare(cost(best)) < 0) {
			best = w
		}
	}
	return best
}
