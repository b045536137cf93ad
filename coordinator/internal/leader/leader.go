// Package leader is what a coordinator does while it leads: it runs each job's rounds,
// has tasks audited, seals segments, and convicts.
//
// All of it lives in memory and may be lost at any moment. A job always goes on from
// its last sealed segment, so a failover and a rewind are one thing here: the present
// run of the job is dropped, and a new one starts from the replicated state. Nothing
// may be promised to anyone that is not in that state.
package leader

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/quota"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/coordinator/internal/treasury"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/identity/pow"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// retryPause is the wait after a failure that time may cure, such as a full disk.
const retryPause = time.Second

// Config is what a leader works with.
type Config struct {
	Node *replica.Node
	// Rounds are aggregated on the engine, and refereed on the whole machine.
	training.Machine
	// Flags are the terms that this coordinator was started with. Terms has those in force.
	Flags *assayv1.Terms
	// Network, unless empty, makes the cluster's money that of this Monero network.
	Network  xmr.Network
	Treasury *treasury.Treasury
	// MemoryBytes bounds the tensors of the jobs that run at once.
	MemoryBytes int64
	// SpillDir takes large models that wait for an audit.
	SpillDir string
	// Secrets is the source of job ids and audit keys.
	Secrets io.Reader
	// AdminToken, unless nil, is one for the first admin.
	AdminToken *replicapb.Secret
	// Secured says that the cluster has TLS, and so tells invited peers from strangers.
	Secured bool
	// ChallengeLife is how long a challenge can be answered.
	ChallengeLife time.Duration
	// StallTime is how long a peer may take over one chunk.
	StallTime time.Duration
	Log       *slog.Logger
}

// A Leader is one term of leadership.
type Leader struct {
	Config
	// Term ends with the leadership.
	Term      context.Context
	Fleet     *fleet.Fleet
	Holdings  *quota.Holdings
	Treasurer *treasury.Treasurer
	ClusterID string

	termNumber  uint64
	Began       time.Time
	terms       termsInForce
	referee     referee
	memory      *semaphore.Weighted
	drivers     sync.WaitGroup // one for each job, and one for each chore of a term
	audits      sync.WaitGroup
	convicting  sync.Mutex
	pardoned    map[string]time.Time // guarded by convicting
	Registering sync.Mutex
	Challenges  pow.Issuer
	ended       wait.Signal // a job has ended, or given back its memory

	mu   sync.Mutex
	jobs map[string]*job // those that have not ended
}

// New prepares a term. Call Run on the result.
func New(term context.Context, number uint64, c Config) (*Leader, error) {
	l := &Leader{
		Config: c, Term: term, termNumber: number, Began: time.Now(),
		pardoned: map[string]time.Time{}, memory: semaphore.NewWeighted(c.MemoryBytes), jobs: map[string]*job{},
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
	l.Challenges = pow.NewIssuer()
	l.Holdings = quota.New(c.Node, func() int64 { return int64(l.Terms().GetAccountStorageMib()) << 20 })
	l.Treasurer = c.Treasury.Lead(func(command *replicapb.Command) error { _, err := c.Node.Apply(command); return err }, l.StakeChanged)
	l.Fleet = fleet.New(term, fleet.Config{
		ClusterID: l.ClusterID, Record: l.PeerRecord, MissingStake: l.missingStake, Greeted: l.greeted, Left: l.peerLeft,
		SubnetWorkers: func() int { return int(l.Terms().GetSubnetWorkers()) }, StallTime: c.StallTime, Log: c.Log,
	})
	return l, err
}

// Run leads until the term ends, and returns when nothing of it is left running.
func (l *Leader) Run() {
	l.drivers.Go(func() { l.Treasurer.Run(l.Term) })
	l.drivers.Go(l.expireJobs)
	l.drivers.Go(l.tick)
	l.drivers.Go(l.followFlags)
	l.drivers.Go(l.awaitUpgrade)
	l.catchUp()
	l.Fleet.Run()
	l.catchUp() // any later one sees that the term is over, and starts nothing
	l.drivers.Wait()
	l.audits.Wait()
}

// Apply commits a command, and brings the running jobs into line with its outcome.
func (l *Leader) Apply(c *replicapb.Command) (subject string, err error) {
	defer l.catchUp()
	return l.Node.Apply(c)
}

// catchUp starts each job that is new in the state, and tells the others of rewinds
// and cancellations.
func (l *Leader) catchUp() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Term.Err() != nil {
		return
	}
	var records []*replicapb.Job
	if err := l.Node.State.View(func(tx *state.Tx) { records = tx.ActiveJobs() }); err != nil {
		l.Log.Error("cannot read the jobs", "error", err)
	}
	for _, record := range records {
		id := record.GetStatus().GetId()
		if l.jobs[id] == nil {
			j := newJob(l, record)
			l.jobs[id] = j
			l.drivers.Go(func() {
				j.drive()
				l.mu.Lock()
				delete(l.jobs, id)
				l.mu.Unlock()
				l.ended.Notify()
			})
		}
		l.jobs[id].follow(record)
	}
}

func (l *Leader) job(id string) *job {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.jobs[id]
}

// eachRun calls visit on the present run of every job, under that job's lock.
func (l *Leader) eachRun(visit func(r *run)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, j := range l.jobs {
		j.mu.Lock()
		if j.run != nil {
			visit(j.run)
		}
		j.mu.Unlock()
	}
}

// peerLeft audits a worker's last task, so that cheating and running does not pay.
func (l *Leader) peerLeft(peer string) {
	l.eachRun(func(r *run) { r.auditLatest(peer) })
}

// revokeReplacedAdminTokens ends the tokens that the one in this coordinator's files has replaced.
func (l *Leader) revokeReplacedAdminTokens() error {
	for _, id := range l.AdminToken.GetToken().GetReplaces() {
		var token *assayv1.Token
		if err := l.Node.State.View(func(tx *state.Tx) { token = tx.Secret(id).GetToken() }); err != nil {
			return err
		}
		if token == nil || token.GetRevoked() {
			continue
		}
		_, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_Revoke{Revoke: &replicapb.Revoke{Id: id}}})
		if err != nil {
			return err
		}
		l.Log.Info("revoked the admin token that was replaced", "id", id)
	}
	return nil
}

// AwaitEnd waits until a job has ended, and the leader has let go of it.
func (l *Leader) AwaitEnd(ctx context.Context, jobID string) error {
	err := l.ended.Until(ctx, func() bool { return l.job(jobID) == nil })
	return errors.Join(err, l.Term.Err())
}
