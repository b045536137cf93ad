// Package schedule decides which worker gets which task. It has no goroutine, lock,
// socket or clock: events go in, and Assign says what to send.
//
// Each slot of a job has a home worker, so that a worker needs only its own slots'
// shards. Homes are spread evenly, because a rule's tolerance is counted in slots.
// For the same reason, workers that may be one party share no more slots than the rule
// withstands. A task goes elsewhere only when its home is late or has failed it.
//
// Scheduling never reaches the numbers: whoever computes a task, its result is the
// same.
package schedule

import (
	"math"
	"slices"
	"time"
)

// A Board holds tasks of type T, the workers, and who has what.
type Board[T comparable] struct {
	workers []*worker[T] // in the order of joining
	joins   int
	jobs    []*job[T]
	tasks   map[T]*task[T]     // those without a result
	lapses  map[string]*lapses // by worker, whether it is there or not
}

// A Worker is what the board must know of one.
type Worker struct {
	ID string
	// Parties are what it may share with others of the same owner: a subnet, a payout address.
	Parties []string
	// Concurrency is how many tasks it computes at once, if more than one.
	Concurrency int
	// Takes reports whether it takes a job's tasks. Call Rehome when that changes.
	Takes func(jobID string) bool
	// Relay, unless nil, names the one that it is behind, if any. Call Rehome when that changes.
	Relay func() string
	// Honesty is its chance of passing an audit. Rerank takes a change into account.
	Honesty func() float64
}

// A Job is what the board must know of one.
type Job struct {
	ID    string
	Slots int
	// None of its tasks goes out while fewer than MinWorkers take it.
	MinWorkers int
	// Tolerates is how many slots its rule withstands.
	Tolerates int
	// BucketSize is how many neighbouring slots a relay can sum, if more than one.
	BucketSize int
}

type worker[T comparable] struct {
	Worker
	rank   int
	number int          // of its joining
	held   []holding[T] // in the order of sending
	homes  int          // over all jobs
	barred map[*job[T]]time.Time
}

type holding[T comparable] struct {
	task      *task[T]
	sent, due time.Time
	missed    bool // it has had to go to another
}

type job[T comparable] struct {
	Job
	takers []*worker[T]
	// By slot: whose it is, who was last sent it, and who last delivered it.
	home, sent, last []*worker[T]
	open             []*task[T] // without a result, in the order of posting
	served           float64    // the cost handed out, for fairness
	pace             pace[*worker[T]]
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
	if i := slices.IndexFunc(b.workers, func(w *worker[T]) bool { return w.ID == id }); i >= 0 {
		return b.workers[i]
	}
	return nil
}

func (b *Board[T]) job(id string) *job[T] {
	if i := slices.IndexFunc(b.jobs, func(j *job[T]) bool { return j.ID == id }); i >= 0 {
		return b.jobs[i]
	}
	return nil
}

func without[E comparable](list []E, e E) []E {
	return slices.DeleteFunc(list, func(other E) bool { return other == e })
}

// Workers returns the number of workers that take a job.
func (b *Board[T]) Workers(jobID string) int {
	if j := b.job(jobID); j != nil {
		return len(j.takers)
	}
	return 0
}

// Join adds a worker that is not on the board.
func (b *Board[T]) Join(joining Worker, now time.Time) {
	b.joins++
	w := &worker[T]{Worker: joining, number: b.joins, barred: map[*job[T]]time.Time{}}
	w.rank = int(math.Round(b.standing(w, now)))
	b.workers = append(b.workers, w)
	b.Rehome()
}

// Leave removes a worker. Its tasks and its slots go to others. To drop tasks without a word
// is a lapse.
func (b *Board[T]) Leave(id string, orderly bool, now time.Time) {
	w := b.worker(id)
	if w == nil {
		return
	}
	if !orderly && len(w.held) > 0 {
		b.lapse(w, now)
	}
	b.workers = without(b.workers, w)
	for _, h := range w.held {
		h.task.holders = without(h.task.holders, w)
	}
	for _, j := range b.jobs {
		delete(j.pace.recent, w)
		for _, bySlot := range [][]*worker[T]{j.home, j.sent, j.last} {
			for slot := range bySlot {
				if bySlot[slot] == w {
					bySlot[slot] = nil
				}
			}
		}
	}
	b.Rehome()
}

// Open adds a job.
func (b *Board[T]) Open(j Job) {
	bySlot := func() []*worker[T] { return make([]*worker[T], j.Slots) }
	b.jobs = append(b.jobs, &job[T]{Job: j, home: bySlot(), sent: bySlot(), last: bySlot()})
	b.Rehome()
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
	b.Rehome()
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
	Declined
	Returned // through no fault of the worker, which may have it again at once
	Failed   // malformed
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
		b.lapses[id].forgive()
	case Failed:
		b.lapse(w, now)
		fallthrough
	case Declined:
		w.barred[j] = now.Add(barTime)
	case Late:
		// Its result may be from a worker that left before the board was told of it.
		b.Withdraw(t.value)
	}
}
