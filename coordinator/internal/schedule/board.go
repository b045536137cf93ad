// Package schedule decides which worker gets which task. It has no goroutine, lock,
// socket or clock: events go in, and Assign says what to send.
//
// Each slot of a job has a home worker, so that a worker needs only its own slots'
// shards. Homes are spread evenly, because a rule's tolerance is counted in slots.
// A task goes elsewhere only when its home is late or has failed it.
//
// Scheduling never reaches the numbers: whoever computes a task, its result is the
// same.
package schedule

import (
	"slices"
	"time"
)

// Depth is how many tasks a worker holds at once: one to compute, one ready.
const Depth = 2

// A Board holds tasks of type T, the workers, and who has what.
type Board[T comparable] struct {
	workers []*worker[T] // in the order of joining
	joins   int
	jobs    []*job[T]
	tasks   map[T]*task[T] // those without a result
}

type worker[T comparable] struct {
	id     string
	number int          // of its joining
	held   []holding[T] // in the order of sending
	homes  int          // over all jobs
	barred map[*job[T]]time.Time
}

type holding[T comparable] struct {
	task      *task[T]
	sent, due time.Time
}

type job[T comparable] struct {
	id         string
	minWorkers int
	home, last []*worker[T] // by slot: whose it is, and who last delivered it
	open       []*task[T]   // without a result, in the order of posting
	served     float64      // the cost handed out, for fairness
	pace       pace[*worker[T]]
}

type task[T comparable] struct {
	value   T
	job     *job[T]
	slot    int
	cost    uint64
	issues  int
	joins   int // the board's, when it first went out
	holders []*worker[T]
}

func (b *Board[T]) worker(id string) *worker[T] {
	if i := slices.IndexFunc(b.workers, func(w *worker[T]) bool { return w.id == id }); i >= 0 {
		return b.workers[i]
	}
	return nil
}

func (b *Board[T]) job(id string) *job[T] {
	if i := slices.IndexFunc(b.jobs, func(j *job[T]) bool { return j.id == id }); i >= 0 {
		return b.jobs[i]
	}
	return nil
}

func without[E comparable](list []E, e E) []E {
	return slices.DeleteFunc(list, func(other E) bool { return other == e })
}

// Workers returns the number of workers.
func (b *Board[T]) Workers() int { return len(b.workers) }

// Join adds a worker that is not on the board.
func (b *Board[T]) Join(id string) {
	b.joins++
	b.workers = append(b.workers, &worker[T]{id: id, number: b.joins, barred: map[*job[T]]time.Time{}})
	b.rehome()
}

// Leave removes a worker. Its tasks and its slots go to others.
func (b *Board[T]) Leave(id string) {
	w := b.worker(id)
	if w == nil {
		return
	}
	b.workers = without(b.workers, w)
	for _, h := range w.held {
		h.task.holders = without(h.task.holders, w)
	}
	for _, j := range b.jobs {
		delete(j.pace.recent, w)
		for slot := range j.home {
			if j.home[slot] == w {
				j.home[slot] = nil
			}
			if j.last[slot] == w {
				j.last[slot] = nil
			}
		}
	}
	b.rehome()
}

// Open adds a job. None of its tasks goes out while there are fewer than minWorkers.
func (b *Board[T]) Open(id string, slots, minWorkers int) {
	b.jobs = append(b.jobs, &job[T]{id: id, minWorkers: minWorkers, home: make([]*worker[T], slots), last: make([]*worker[T], slots)})
	b.rehome()
}

// Close removes a job, all of whose tasks have been withdrawn.
func (b *Board[T]) Close(id string) {
	j := b.job(id)
	b.jobs = without(b.jobs, j)
	for _, w := range j.home {
		if w != nil {
			w.homes--
		}
	}
	for _, w := range b.workers {
		delete(w.barred, j)
	}
	b.rehome()
}

// Post adds a task to an open job. It goes to the home of this slot.
func (b *Board[T]) Post(jobID string, slot int, cost uint64, value T) {
	j := b.job(jobID)
	t := &task[T]{value: value, job: j, slot: slot % len(j.home), cost: cost}
	if b.tasks == nil {
		b.tasks = map[T]*task[T]{}
	}
	b.tasks[value], j.open = t, append(j.open, t)
}

// Withdraw stops handing out a task. Its holders stay busy until they answer.
func (b *Board[T]) Withdraw(value T) {
	if t := b.tasks[value]; t != nil {
		t.job.open = without(t.job.open, t)
		delete(b.tasks, value)
	}
}

// An Answer is what came of a worker's oldest task.
type Answer int

// The answers.
const (
	Delivered Answer = iota // the first usable result
	Late                    // another came first
	Failed                  // declined, or malformed
)

// barTime is how long a worker gets no task of a job that it has failed.
const barTime = 5 * time.Second

// Answered frees a worker of its oldest task.
func (b *Board[T]) Answered(id string, answer Answer, now time.Time) {
	w := b.worker(id)
	h := w.held[0]
	t, j := h.task, h.task.job
	w.held, t.holders = slices.Delete(w.held, 0, 1), without(t.holders, w)
	switch answer {
	case Delivered:
		j.last[t.slot] = w
		j.pace.add(w, now.Sub(h.sent))
		b.Withdraw(t.value)
	case Failed:
		w.barred[j] = now.Add(barTime)
	case Late:
	}
}
