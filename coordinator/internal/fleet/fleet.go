// Package fleet is the leader's side of its streams to workers and verifiers. It
// admits peers, carries out the schedule, moves tensors, and checks signatures.
//
// It passes on what peers say, and never judges it. Nothing that a peer sends may
// make it panic, or allocate more than the task's update takes. A Fleet lasts one
// term of leadership.
package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/pause"
	"github.com/assay/assay/internal/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Job is a job as the fleet knows it.
type Job struct {
	*jobspec.Brief
	MinWorkers int
	// The bytes of updates and models on workers' streams.
	BytesUp, BytesDown atomic.Uint64

	spares sync.Pool // of *training.Update
}

// Recycle takes back an uploaded update that nothing reads any more.
func (j *Job) Recycle(u training.Update) { j.spares.Put(&u) }

func (j *Job) newUpdate(size int) training.Update {
	if spare, ok := j.spares.Get().(*training.Update); ok && cap(*spare) >= size {
		return (*spare)[:size]
	}
	return make(training.Update, size)
}

// An Order is a task with all that it takes to send it out.
type Order struct {
	Job     *Job
	Task    training.Task
	ID      blob.Hash
	Weights *Weights
	// Receive judges each submission for a posted order, even one that comes after
	// the order was withdrawn. It runs on the submitting worker's stream.
	Receive func(Submission) schedule.Answer
}

// A Submission is a worker's signed answer to an order.
type Submission struct {
	audit.Claim
	Issue int // how often the order went out before
	// Upload reads the update, and checks its size and hash. If it is not called, the
	// update is discarded.
	Upload func() (training.Update, error)
}

// Config describes a fleet.
type Config struct {
	ClusterID string
	Banned    []string
	// Left is called when a peer's stream has ended.
	Left func(peer string)
	Log  *slog.Logger
}

// A Fleet is the peers connected to one leader. It is safe for concurrent use.
type Fleet struct {
	config  Config
	term    context.Context
	streams sync.WaitGroup
	joined  pause.Signal

	mu       sync.Mutex
	board    schedule.Board[*Order]
	sessions map[string]*session
	jobs     map[string]*Job
	banned   map[string]bool
	tickets  uint64
}

// New returns a fleet that lasts until term ends. Call Run on it.
func New(term context.Context, c Config) *Fleet {
	f := &Fleet{config: c, term: term, sessions: map[string]*session{}, jobs: map[string]*Job{}, banned: map[string]bool{}}
	for _, id := range c.Banned {
		f.banned[id] = true
	}
	return f
}

// Run sends out backups as tasks become late. It returns when the term and all of
// its streams have ended.
func (f *Fleet) Run() {
	const tick = 50 * time.Millisecond
	for pause.For(f.term, tick) == nil {
		f.change(func() {})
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
		f.sessions[a.Worker].enqueue(&ticket{order: a.Task, issue: a.Issue})
	}
}

// Open gives a job's slots their homes.
func (f *Fleet) Open(j *Job) {
	f.change(func() {
		f.jobs[j.ID] = j
		f.board.Open(j.ID, j.Slots, j.MinWorkers)
	})
}

// Close takes a job off the board. It must have no order posted.
func (f *Fleet) Close(j *Job) {
	f.change(func() {
		delete(f.jobs, j.ID)
		f.board.Close(j.ID)
	})
}

// Post has workers compute the orders, each until a submission is judged Delivered,
// or until withdraw is called.
func (f *Fleet) Post(orders []*Order) (withdraw func()) {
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

// Ban ends a peer's stream, and refuses it from now on.
func (f *Fleet) Ban(peer string) {
	f.change(func() {
		f.banned[peer] = true
		if s := f.sessions[peer]; s != nil {
			f.remove(s, errBanned)
		}
	})
}

// Unban lets a peer join again.
func (f *Fleet) Unban(peer string) { f.change(func() { delete(f.banned, peer) }) }

// Shortage says why a job cannot run for lack of workers, or is empty.
func (f *Fleet) Shortage(j *Job) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.shortage(j)
}

func (f *Fleet) shortage(j *Job) string {
	if have := f.board.Workers(); have < j.MinWorkers {
		return fmt.Sprintf("waiting for workers: %d connected, and min_workers is %d", have, j.MinWorkers)
	}
	return ""
}

// Joined returns a channel that is closed when the next peer joins.
func (f *Fleet) Joined() <-chan struct{} { return f.joined.Next() }

// Tolerated returns how many dishonest workers a job withstands at present.
func (f *Fleet) Tolerated(j *Job) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.board.Tolerated(j.ID, j.Rule.Tolerates())
}

// Peers describes the connected peers, by id.
func (f *Fleet) Peers() map[string]*assayv1.Peer {
	f.mu.Lock()
	defer f.mu.Unlock()
	peers := map[string]*assayv1.Peer{}
	for id, s := range f.sessions {
		peers[id] = &assayv1.Peer{Id: id, Role: s.role, Connected: true, Status: f.activity(s), Hardware: s.hardware}
	}
	return peers
}

// activity says what a peer is doing, or why it is idle and what would change that.
func (f *Fleet) activity(s *session) string {
	if len(f.jobs) == 0 {
		return "idle until a job is submitted"
	}
	running := false
	for _, j := range f.jobs {
		running = running || f.shortage(j) == ""
	}
	switch homes := f.board.Homes(s.id); {
	case !running:
		return "idle until more workers join, since every job asks for more"
	case s.role == assayv1.Role_ROLE_VERIFIER:
		return "auditing"
	case homes == 0:
		return "standing by for backup tasks until a slot comes free"
	case homes == 1:
		return "training 1 slot"
	default:
		return fmt.Sprintf("training %d slots", homes)
	}
}
