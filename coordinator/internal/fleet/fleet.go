// Package fleet is the leader's side of its streams to workers, verifiers and relays.
// It admits peers, carries out the schedule, moves tensors, and checks signatures.
//
// It passes on what peers say, and never judges it. Nothing that a peer sends may
// make it panic, or allocate more than the task's update takes. A Fleet lasts one
// term of leadership.
package fleet

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/guard"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/wait"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Job is a job as the fleet knows it.
type Job struct {
	*jobspec.Brief
	MinWorkers int
	// Guarded says that Krum's guard has its outsized updates audited.
	Guarded bool
	// Price is what it pays for 10^12 operations, and PeerBytes the memory that it takes a peer.
	Price, PeerBytes uint64
	// InvitedOnly keeps its data and its model from the peers that joined by a proof of work.
	InvitedOnly bool
	// Files are the blobs that all its tasks need: the dataset's manifest, and the model's files.
	Files []blob.Hash
	// The bytes of updates and models on the streams of workers and relays.
	BytesUp, BytesDown atomic.Uint64

	spares sync.Pool // of *training.Update
}

// tolerates returns how many hostile slots the job's rule, or its guard, withstands.
func (j *Job) tolerates() int {
	if j.Guarded {
		return guard.Tolerates(j.Job)
	}
	return j.Rule.Tolerates()
}

// Recycle takes back an uploaded update that nothing reads any more.
func (j *Job) Recycle(u training.Update) {
	if len(u) > len(j.Tail(u)) {
		j.spares.Put(&u)
	}
}

func (j *Job) newUpdate(size int) training.Update {
	if spare, ok := j.spares.Get().(*training.Update); ok && cap(*spare) >= size {
		return (*spare)[:size]
	}
	return kernel.NewValues(size)
}

// An Task is a task with all that it takes to send it out.
type Task struct {
	Job     *Job
	Task    training.Task
	ID      blob.Hash
	Weights *Weights
	// Receive judges each submission for a posted order, even one that comes after
	// the order was withdrawn. It runs on the submitting worker's stream.
	Receive func(Result) schedule.Answer

	bucket *AggregationBucket
	secret []byte // of its slot there

	findShards sync.Once
	shards     map[blob.Hash]bool // those that its task reads
}

// A Result is a worker's signed answer to an order.
type Result struct {
	audit.Receipt
	Issue int // how often the order went out before
	// Upload reads the update, and checks its size and hash. If it is not called, the
	// update is discarded.
	Upload func() (training.Update, error)
	// Held is set instead, if the gradient has gone to a relay.
	Held *HeldUpdate
}

// Config describes a fleet.
type Config struct {
	ClusterID string
	// Record returns what the state has on a peer, or nil.
	Record func(peer string) *replicapb.Peer
	// MissingStake returns the piconero that a worker has yet to stake.
	MissingStake func(peer string) uint64
	// Greeted is called when a peer has proved its key. An error turns it away.
	Greeted func(peer string, hello *assayv1.WorkRequest_Hello) error
	// Left is called when a peer's stream has ended.
	Left func(peer string)
	// SubnetWorkers returns how many uninvited workers one subnet may have connected.
	SubnetWorkers func() int
	// StallTime is how long a peer may take over one chunk, in either direction.
	StallTime time.Duration
	Log       *slog.Logger
}

// A Fleet is the peers connected to one leader. It is safe for concurrent use.
type Fleet struct {
	config  Config
	term    context.Context
	streams sync.WaitGroup
	staffed wait.Signal

	mu       sync.Mutex
	board    schedule.Board[*Task]
	sessions map[string]*session
	jobs     []*Job          // the oldest first
	convicts map[string]bool // those shut out ahead of their records
	numbers  uint64          // of tickets, requests and parcels
}

// New returns a fleet that lasts until term ends. Call Run on it.
func New(term context.Context, c Config) *Fleet {
	return &Fleet{config: c, term: term, sessions: map[string]*session{}, convicts: map[string]bool{}}
}

// Run sends out backups as tasks become late, and keeps up with reputations. It returns when
// the term and all of its streams have ended.
func (f *Fleet) Run() {
	const tick, ticksPerRanking = 50 * time.Millisecond, 40
	for ticks := 1; wait.For(f.term, tick) == nil; ticks++ {
		f.change(func() {
			f.followPauses(time.Now())
			if ticks%ticksPerRanking == 0 {
				for _, s := range f.sessions {
					s.record = f.config.Record(s.id)
				}
				f.board.Rerank(time.Now())
				f.followRelays()
			}
		})
	}
	f.change(func() {}) // a stream that takes the lock after this sees that the term is over
	f.streams.Wait()
}

// change alters the board, and sends out what can go out after that.
func (f *Fleet) change(alter func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	alter()
	for _, a := range f.board.Assign(time.Now()) {
		f.sessions[a.Worker].assign(&ticket{order: a.Task, issue: a.Issue})
	}
}

func (f *Fleet) nextNumber() uint64 {
	f.numbers++
	return f.numbers
}

// Open gives a job's slots their homes.
func (f *Fleet) Open(j *Job) {
	f.change(func() {
		f.jobs = append(f.jobs, j)
		f.offer()
		f.board.Open(schedule.Job{
			ID: j.ID, Slots: j.Slots, MinWorkers: j.MinWorkers, Tolerates: j.tolerates(), BucketSize: j.BucketSize,
		})
	})
}

func (f *Fleet) job(id string) *Job {
	if i := slices.IndexFunc(f.jobs, func(j *Job) bool { return j.ID == id }); i >= 0 {
		return f.jobs[i]
	}
	return nil
}

// Close takes a job off the board. It must have no order posted.
func (f *Fleet) Close(j *Job) {
	f.change(func() {
		f.jobs = slices.DeleteFunc(f.jobs, func(other *Job) bool { return other == j })
		f.offer()
		f.board.Close(j.ID)
	})
}

// Post has workers compute the orders, each until a submission is judged Delivered,
// or until withdraw is called.
func (f *Fleet) Post(orders []*Task) (withdraw func()) {
	f.change(func() {
		for _, o := range orders {
			f.board.Post(o.Job.ID, o.Task.Index, o.Job.Operations(o.Task), o)
		}
	})
	return func() {
		f.change(func() {
			for _, o := range orders {
				f.board.Withdraw(o)
			}
		})
	}
}

// Staffed returns a channel that is closed when a job may next have gained a worker.
func (f *Fleet) Staffed() <-chan struct{} { return f.staffed.Next() }

// Tolerated returns how many dishonest workers a job withstands at present.
func (f *Fleet) Tolerated(j *Job) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.board.Tolerated(j.ID)
}

// Unanswered returns the models of a job's tasks from before this round that peers still hold.
func (f *Fleet) Unanswered(j *Job, before int) (held []*Weights) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.sessions {
		for _, t := range s.tickets {
			if t.order.Job == j && t.order.Task.Round < before {
				held = append(held, t.order.Weights)
			}
		}
	}
	return held
}
