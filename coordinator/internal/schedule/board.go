// Package schedule decides which worker gets which task. It has no goroutine, lock, socket or clock: events go in, and
// Assign says what to send.
//
// Each slot of a job has a home worker, so that a worker needs only the shards of its own slots. Homes are spread
// evenly, because an aggregation rule's tolerance is counted in slots. For the same reason, workers that may have one
// owner share no more slots than the rule withstands. A task goes to another worker only when its home worker is late
// or has failed it.
//
// Scheduling never changes the trained model: whoever computes a task, the result is the same.
package schedule

import (
	"math"
	"slices"
	"time"
)

// A Board is the state of the schedule: the workers, the jobs, the tasks of type T, and which worker holds which task.
// The zero Board is ready for use.
type Board[T comparable] struct {
	workers []*worker[T] // in the order of joining
	joins   int
	jobs    []*job[T]
	tasks   map[T]*task[T]     // the tasks that have no result yet
	lapses  map[string]*lapses // by worker id, including workers that have left
}

// A Worker describes a worker that joins the board.
type Worker struct {
	ID string
	// Parties are the traits that the worker may share with other workers of the same owner, such as its subnet and its
	// payout address.
	Parties []string
	// Concurrency is how many tasks the worker computes at once. Zero stands for one.
	Concurrency int
	// Takes reports whether the worker accepts a job's tasks. Call Rehome when the answer changes.
	Takes func(jobID string) bool
	// Relay, unless nil, returns the id of the worker's relay, or "". Call Rehome when the answer changes.
	Relay func() string
	// Honesty returns the worker's chance of passing an audit. Rerank takes a change into account.
	Honesty func() float64
}

// A Job describes a job whose tasks the board is to schedule.
type Job struct {
	ID    string
	Slots int
	// MinWorkers is how many workers must take the job before any of its tasks goes out.
	MinWorkers int
	// Tolerates is how many hostile slots the job's aggregation rule withstands.
	Tolerates int
	// BucketSize is how many neighbouring slots form an aggregation bucket, which a relay can sum. A size of 0 or 1
	// means that the job has no aggregation buckets.
	BucketSize int
}

// A worker is the board's state for one Worker.
type worker[T comparable] struct {
	Worker
	rank   int
	number int        // the board's count of joins when this worker joined
	leases []lease[T] // the worker's unanswered tasks, in the order of sending
	homes  int        // how many slots, over all jobs, have this worker as their home
	// barred says until when the worker gets no task of a job, after it has declined or failed a task of that job.
	barred map[*job[T]]time.Time
}

// A lease is a task that a worker holds, with the time by which the worker should answer.
type lease[T comparable] struct {
	task      *task[T]
	sent, due time.Time
	missed    bool // whether the task had to go to a backup worker too
}

// A job is the board's state for one Job.
type job[T comparable] struct {
	Job
	takers []*worker[T]
	// For each slot, these hold its home worker, the worker that was last sent its task, and the worker that last
	// delivered its result.
	home, sent, last []*worker[T]
	open             []*task[T] // the tasks without a result, in the order of posting
	served           float64    // the total cost of the tasks handed out, for fairness among jobs
	pace             pace[*worker[T]]
}

// A task is the board's state for one posted task.
type task[T comparable] struct {
	value   T
	job     *job[T]
	slot    int
	cost    uint64
	joins   int // the board's count of joins when the task first went out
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

// Leave removes a worker, and gives its tasks and slots to other workers. Unless the worker leaves in an orderly way,
// dropping its tasks counts as a lapse.
func (b *Board[T]) Leave(id string, orderly bool, now time.Time) {
	w := b.worker(id)
	if w == nil {
		return
	}
	if !orderly && len(w.leases) > 0 {
		b.lapse(w, now)
	}
	b.workers = without(b.workers, w)
	for _, h := range w.leases {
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

// Open adds a job to the board, and gives its slots home workers.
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

// Post adds a task to an open job. The task will go to the home worker of its slot.
func (b *Board[T]) Post(jobID string, slot int, cost uint64, value T) {
	j := b.job(jobID)
	t := &task[T]{value: value, job: j, slot: slot % len(j.home), cost: cost}
	if b.tasks == nil {
		b.tasks = map[T]*task[T]{}
	}
	b.tasks[value], j.open = t, append(j.open, t)
	j.pace.largest = max(j.pace.largest, cost)
}

// Withdraw stops handing out a task. The workers that hold the task stay busy until they answer.
func (b *Board[T]) Withdraw(value T) {
	if t := b.tasks[value]; t != nil {
		t.job.open = without(t.job.open, t)
		delete(b.tasks, value)
	}
}

// An Answer is the outcome of a worker's oldest unanswered task.
type Answer int

// These are the possible outcomes of a task that a worker held.
const (
	Delivered Answer = iota // the worker sent the first usable result
	Late                    // another worker's result came first
	Declined                // the worker refused the task
	Returned                // the task came back through no fault of the worker, which may have it again at once
	Failed                  // the worker's result was malformed
)

// barTime is how long a worker gets no task of a job after it has declined or failed a task of that job.
const barTime = 5 * time.Second

// Answered records the outcome of a worker's oldest task, and ends the worker's lease on that task.
func (b *Board[T]) Answered(id string, answer Answer, now time.Time) {
	w := b.worker(id)
	h := w.leases[0]
	t, j := h.task, h.task.job
	w.leases, t.holders = slices.Delete(w.leases, 0, 1), without(t.holders, w)
	switch answer {
	case Delivered:
		j.last[t.slot] = w
		first := j.pace.typical == 0
		j.pace.add(w, now.Sub(h.sent))
		if first {
			b.hasten(j, now.Add(max(j.pace.patience(), firstPatience)))
		}
		b.Withdraw(t.value)
		b.lapses[id].forgive()
	case Failed:
		b.lapse(w, now)
		fallthrough
	case Declined:
		w.barred[j] = now.Add(barTime)
	case Late:
		// The task may still be open, if its result came from a worker that left before the board was told of the
		// result.
		b.Withdraw(t.value)
	}
}

// hasten brings the deadlines of a job's leases forward to due. The leases that went out before the job's first result
// allow for a slow machine, and that result has shown how long a task really takes.
func (b *Board[T]) hasten(j *job[T], due time.Time) {
	for _, w := range b.workers {
		for i, h := range w.leases {
			if h.task.job == j && h.due.After(due) {
				w.leases[i].due = due
			}
		}
	}
}
