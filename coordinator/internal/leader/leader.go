// Package leader is what a coordinator does for as long as it leads the cluster. Package jobrun decides what each job
// does next, and this package carries that out with the fleet, the tensors, the blobs and the Raft log. Package api has
// the RPC handlers, which call this package.
//
// Everything here lives in memory or in temporary files, and may be lost at any moment. Nothing may be promised to
// anyone unless it is in the replicated state.
package leader

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/coordinator/internal/quota"
	"github.com/assay/assay/coordinator/internal/referee"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/coordinator/internal/tensors"
	"github.com/assay/assay/coordinator/internal/treasury"
	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/identity/pow"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// retryPause is the wait after a failure that time may cure, such as a full disk.
const retryPause = time.Second

// Config describes a Leader.
type Config struct {
	Node *replica.Node
	// Engine aggregates the jobs' rounds. The child processes that referee have as many Threads, and the GPU that CUDA
	// names.
	Engine  *kernel.Engine
	Threads int
	CUDA    gpu.Config
	// RefereeTime is the longest that the leader's CPU may take over a task of a job that has no other referee.
	RefereeTime time.Duration
	// Flags are the cluster terms that this coordinator was started with. Leader.Terms returns the terms in force.
	Flags *assayv1.Terms
	// Network is the Monero network of the cluster's money. It is empty for play money.
	Network  xmr.Network
	Treasury *treasury.Treasury
	// Memory is the budget from which jobs and calls lease what they hold in memory.
	Memory *memory.Budget
	// SpillDir is the directory for the tensors that are not in memory, and SpillBytes bounds their size.
	SpillDir   string
	SpillBytes int64
	// Bases holds the child processes' copies of the bases of pretrained models.
	Bases *basecache.Cache
	// AdminToken is the record of the first admin's token. It is nil on a cluster without TLS.
	AdminToken *replicapb.Secret
	// Secured says that the cluster has TLS, and so can tell invited peers from strangers.
	Secured bool
	// StallTime is how long a peer may take to send or receive one chunk of a tensor.
	StallTime time.Duration
	Log       *slog.Logger
}

// A Leader is the state of one coordinator during one term of leadership. Its exported methods are safe for concurrent
// use.
type Leader struct {
	Config
	// Term is a context that ends with the leadership, and Began is the time at which the leadership began.
	Term      context.Context
	Began     time.Time
	ClusterID string
	Fleet     *fleet.Fleet
	Holdings  *quota.Holdings
	Treasurer *treasury.Treasurer
	// Challenges issues and checks proof-of-work challenges, which are valid only within this term.
	Challenges pow.Issuer

	termNumber uint64
	terms      termsInForce
	standings  standings
	tensors    *tensors.Store
	disk       *memory.Budget // shares SpillBytes out among the jobs
	children   *referee.Pool
	drivers    sync.WaitGroup // the goroutine of each job, and those that Run starts
	effects    sync.WaitGroup // the goroutines that carry out the jobs' effects
	ended      wait.Signal    // notified when a job has ended

	// convicting is held throughout a conviction or a pardon. It is taken before mu.
	convicting sync.Mutex
	pardoned   map[string]time.Time // when each peer was last pardoned in this term

	// mu is taken before any job's lock.
	mu   sync.Mutex
	jobs map[string]*job // the jobs that have not ended, by id
}

// New prepares a term of leadership, and founds the cluster if it is new. The caller must call Run on the result.
func New(term context.Context, number uint64, c Config) (*Leader, error) {
	l := &Leader{
		Config:     c,
		Term:       term,
		Began:      time.Now(),
		Challenges: pow.NewIssuer(),
		termNumber: number,
		standings:  standings{known: map[string]jobrun.Standing{}},
		tensors:    tensors.Open(c.SpillDir, c.SpillBytes),
		disk:       memory.New(c.SpillBytes),
		children: referee.NewPool(referee.Config{
			Threads: c.Threads, CUDA: c.CUDA, Fetch: c.Node.Blobs.Fetch, Bases: c.Bases,
		}),
		pardoned: map[string]time.Time{},
		jobs:     map[string]*job{},
	}
	if err := l.raiseVersionOfNewCluster(); err != nil {
		return nil, err
	}
	found := &replicapb.Found{ClusterId: rand.Text(), AdminToken: c.AdminToken, Network: string(c.Network)}
	if _, err := c.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_Found{Found: found}}); err != nil {
		return nil, err
	}
	if err := l.revokeReplacedAdminTokens(); err != nil {
		return nil, err
	}
	if len(c.Node.Members()) == 1 { // a lone coordinator has nobody to wait for
		if err := l.finishUpgrade(); err != nil {
			return nil, err
		}
	}
	if err := l.prepareTerms(); err != nil {
		return nil, err
	}
	err := c.Node.State.View(func(tx *state.Tx) { l.ClusterID = tx.ClusterID() })
	l.Holdings = quota.New(c.Node, func() int64 { return int64(l.Terms().GetAccountStorageMib()) << 20 })
	commit := func(command *replicapb.Command) error {
		_, err := c.Node.Apply(command)
		return err
	}
	l.Treasurer = c.Treasury.Lead(commit, l.StakeChanged)
	l.Fleet = fleet.New(term, fleet.Config{
		ClusterID:     l.ClusterID,
		Record:        l.PeerRecord,
		MissingStake:  l.missingStake,
		Greeted:       l.greeted,
		Left:          l.peerLeft,
		SubnetWorkers: func() int { return int(l.Terms().GetSubnetWorkers()) },
		StallTime:     c.StallTime,
		Log:           c.Log,
	})
	return l, err
}

// Run leads until the term ends, and returns when all of the term's goroutines have ended.
func (l *Leader) Run() {
	l.drivers.Go(func() { l.Treasurer.Run(l.Term) })
	l.drivers.Go(l.expireJobs)
	l.drivers.Go(l.tick)
	l.drivers.Go(l.followFlags)
	l.drivers.Go(l.awaitUpgrade)
	l.catchUp()
	l.Fleet.Run()
	l.catchUp() // any later call of catchUp sees that the term is over, and starts no job
	l.drivers.Wait()
	l.effects.Wait()
	l.tensors.Close()
}

// Apply commits a command through Raft, and then starts, rewinds or cancels jobs as the new state requires. It returns
// the command's subject, which state.Store.Apply describes.
func (l *Leader) Apply(c *replicapb.Command) (subject string, err error) {
	defer l.catchUp()
	return l.Node.Apply(c)
}

// catchUp starts each job that is new in the replicated state, and tells the running jobs of rewinds and cancellations.
func (l *Leader) catchUp() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Term.Err() != nil {
		return
	}
	var records []jobrun.Record
	if err := l.Node.State.View(func(tx *state.Tx) {
		for _, job := range tx.ActiveJobs() {
			records = append(records, jobrun.ReadRecord(tx, job))
		}
	}); err != nil {
		l.Log.Error("cannot read the jobs", "error", err)
	}
	for _, record := range records {
		id := record.Job.GetStatus().GetId()
		j, running := l.jobs[id]
		if !running {
			j = newJob(l, record.Job)
		}
		j.follow(record)
		if !running {
			l.jobs[id] = j
			l.drivers.Go(func() {
				j.drive()
				l.mu.Lock()
				delete(l.jobs, id)
				l.mu.Unlock()
				l.ended.Notify()
			})
		}
	}
}

// job returns the unfinished job that has this id, or nil.
func (l *Leader) job(id string) *job {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.jobs[id]
}

// runningJobs returns the jobs that have not ended.
func (l *Leader) runningJobs() []*job {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.jobs))
}

// peerLeft has the last task of a worker that has disconnected audited, so that it does not pay to cheat and leave.
func (l *Leader) peerLeft(peer string) {
	for _, j := range l.runningJobs() {
		j.step(jobrun.Left{Peer: peer})
	}
}

// AwaitEnd waits until a job has ended and the leader has released all that it held for the job.
func (l *Leader) AwaitEnd(ctx context.Context, jobID string) error {
	err := l.ended.Until(ctx, func() bool { return l.job(jobID) == nil })
	return errors.Join(err, l.Term.Err())
}
