// Package fleet is the leader's side of its streams to workers, verifiers and relays. It admits peers, carries out the
// schedule, moves tensors, and checks signatures.
//
// The package passes results on to the leader, and never judges them. Nothing that a peer sends may make it panic, or
// allocate more memory than the task's update takes. A Fleet lasts one term of leadership.
package fleet

import (
	"context"
	cryptorand "crypto/rand"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/coordinator/internal/tensors"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/guard"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/wait"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Job is a running job, with what the fleet needs in order to hand out its tasks.
type Job struct {
	*jobspec.Brief
	// MinWorkers is how many workers must take the job before any of its tasks goes out.
	MinWorkers int
	// Guarded reports whether package guard picks the job's outsized updates for audits.
	Guarded bool
	// Price is the piconero that the job pays for 10^12 operations. PeerBytes is the memory that the job needs on a
	// peer.
	Price, PeerBytes uint64
	// InvitedOnly keeps the job's data and model from the peers that joined by a proof of work.
	InvitedOnly bool
	// Files are the blobs that all of the job's tasks need: the dataset's manifest, and the model's files.
	Files []blob.Hash
	// Base is nil unless the job tunes a pretrained model. PeerBytes does not include the base.
	Base *Base
	*Traffic
	// Shelf keeps the updates that the job's workers upload.
	Shelf *tensors.Shelf

	shutOut []string // the ids of the peers that get no task of the job; the fleet's lock guards it
}

// Traffic counts a job's bytes. BytesUp counts those of the updates that workers and relays have sent. BytesDown counts
// those of the weights and model deltas that they were sent.
type Traffic struct{ BytesUp, BytesDown atomic.Uint64 }

// tolerates returns how many hostile slots the job's aggregation rule, or its guard, withstands.
func (j *Job) tolerates() int {
	if j.Guarded {
		return guard.Tolerates(j.Job)
	}
	return j.Rule.Tolerates()
}

// A Task is a training.Task together with all that the fleet needs to send it to a peer: its job, its id and the
// weights that it starts from.
type Task struct {
	Job     *Job
	Task    training.Task
	ID      blob.Hash
	Weights *Weights
	// Receive judges each result of a posted task, even a result that comes after the task was withdrawn. It runs on
	// the goroutine that reads the worker's stream.
	Receive func(Result) schedule.Answer
	// Assigned is called before a posted task is sent to a worker, and reports whether the worker's update must go
	// around its relay. It runs on the goroutine that writes the worker's stream.
	Assigned func(peer string, invited bool) (direct bool)

	// bucket is the aggregation bucket that the task belongs to, or nil if no relay sums its gradient.
	bucket *AggregationBucket
	// secret lets a worker add the task's gradient to the aggregation bucket at the relay.
	secret []byte

	findShards sync.Once
	shards     map[blob.Hash]bool // the shards that the task reads
}

// A Result is what a worker sends back for a task: a signed receipt, and a way to get the update.
type Result struct {
	audit.Receipt
	// Invited says that the operator has vouched for the worker.
	Invited bool
	// Stale says that the fleet has let go of the task's weights. Otherwise it holds them until Receive returns.
	Stale bool
	// Upload reads the update from the worker's stream, and checks its size and hash. The caller gets a reference to
	// the update. If Upload is not called, the update is discarded.
	Upload func() (*tensors.Tensor, error)
	// Held is set in place of Upload if the worker has sent its gradient to a relay.
	Held *HeldUpdate
}

// Config describes a fleet.
type Config struct {
	ClusterID string
	// Record returns the stored record of a peer, or nil if there is none.
	Record func(peer string) *replicapb.Peer
	// MissingStake returns the piconero that a worker has yet to stake.
	MissingStake func(peer string) uint64
	// Greeted is called when a peer has proved that it holds its key. An error turns the peer away.
	Greeted func(peer string, hello *assayv1.WorkRequest_Hello) error
	// Left is called when a peer's stream has ended.
	Left func(peer string)
	// SubnetWorkers returns how many uninvited workers one subnet may have connected.
	SubnetWorkers func() int
	// StallTime is how long a peer may take over one chunk, in either direction.
	StallTime time.Duration
	Log       *slog.Logger
}

// A Fleet is the set of peers that are connected to one leader. It is safe for concurrent use.
type Fleet struct {
	config  Config
	term    context.Context
	streams sync.WaitGroup
	staffed wait.Signal
	// departures holds the last departure of the peers that have left most recently, by their ids.
	departures *lru.Cache[string, departure]

	// mu guards the fields below, and the fields of sessions, assignments and aggregation buckets that say so.
	mu       sync.Mutex
	board    schedule.Board[*Task]
	docket   schedule.Docket[*question]
	dice     *rand.Rand
	sessions map[string]*session
	jobs     []*Job          // the open jobs, the oldest first
	convicts map[string]bool // the ids of convicted peers whose bans may not be committed yet
	numbers  uint64          // the last number given to a session, an assignment, a request or a parcel
}

// New returns a fleet that lasts until the context term ends. The caller must call Run.
func New(term context.Context, c Config) *Fleet {
	departures, _ := lru.New[string, departure](2 * maxPeers) // fails only for a size below 1
	return &Fleet{
		config: c, term: term, departures: departures,
		dice: NewDice(), sessions: map[string]*session{}, convicts: map[string]bool{},
	}
}

// NewDice returns a source of random numbers that no peer can predict. It is not safe for concurrent use.
func NewDice() *rand.Rand {
	var seed [32]byte
	_, _ = cryptorand.Read(seed[:]) // Read never fails.
	return rand.New(rand.NewChaCha8(seed))
}

// Run assigns late tasks to backup workers, and keeps the schedule in step with the peers' reputations. It returns when
// the term and all of the fleet's streams have ended.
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
				f.followLoads()
			}
		})
	}
	f.change(func() {}) // a stream that takes the lock after this sees that the term is over
	f.streams.Wait()
}

// change calls alter under the fleet's lock, and then sends out every task that the schedule can now assign.
func (f *Fleet) change(alter func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	alter()
	now := time.Now()
	for _, next := range f.board.Assign(now) {
		f.sessions[next.Worker].assign(&assignment{task: next.Task})
	}
	f.assignAudits(now)
}

// nextNumber returns a fresh number for an assignment, a request or a parcel. The caller holds the fleet's lock.
func (f *Fleet) nextNumber() uint64 {
	f.numbers++
	return f.numbers
}

// Open adds a job to the schedule, which gives each of the job's slots a home worker.
func (f *Fleet) Open(j *Job) {
	f.change(func() {
		f.jobs = append(f.jobs, j)
		f.offer()
		f.board.Open(schedule.Job{
			ID: j.ID, Slots: j.Slots, MinWorkers: j.MinWorkers, Tolerates: j.tolerates(), BucketSize: j.BucketSize,
		})
	})
}

// job returns the open job with this id, or nil. The caller holds the fleet's lock.
func (f *Fleet) job(id string) *Job {
	if i := slices.IndexFunc(f.jobs, func(j *Job) bool { return j.ID == id }); i >= 0 {
		return f.jobs[i]
	}
	return nil
}

// Close removes a job from the schedule. All of the job's tasks must have been withdrawn.
func (f *Fleet) Close(j *Job) {
	f.change(func() {
		f.jobs = slices.DeleteFunc(f.jobs, func(other *Job) bool { return other == j })
		for _, s := range f.sessions {
			s.unload(j)
		}
		f.offer()
		f.board.Close(j.ID)
		f.docket.Close(j.ID)
		f.shed(j, 0, nil)
	})
}

// ShutOut gives these peers no more tasks of a job.
func (f *Fleet) ShutOut(j *Job, peers []string) {
	f.change(func() {
		j.shutOut = peers
		f.offer()
		f.board.Rehome()
	})
}

// Post has workers compute tasks of one job and one round. Each task is handed out until its Receive function returns
// schedule.Delivered, or until it is withdrawn. The caller must hold the tasks' weights until then.
func (f *Fleet) Post(tasks []*Task) {
	f.change(func() {
		f.shed(tasks[0].Job, LingeringWeights, tasks[0].Weights)
		for _, t := range tasks {
			f.board.Post(t.Job.ID, t.Task.Index, t.Job.Operations(t.Task), t)
		}
	})
}

// Withdraw stops handing out tasks.
func (f *Fleet) Withdraw(tasks []*Task) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range tasks {
		f.board.Withdraw(t)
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
