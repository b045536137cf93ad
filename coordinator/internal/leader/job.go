package leader

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/referee"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/job/auditdraw"
)

// tickInterval is how often a job's machine is told that time has passed.
const tickInterval = 250 * time.Millisecond

// A job is one unfinished job's machine, with all that carries out the machine's effects.
//
// The job's lock puts the events in order. A goroutine for each job would do the same, but every result would then wait
// twice for the scheduler, which shows in rounds of a few milliseconds.
type job struct {
	leader    *Leader
	id, owner string
	log       *slog.Logger
	// ctx ends with the job or the term.
	ctx context.Context
	end context.CancelFunc
	// These count the bytes that peers have sent for the job and have been sent, as updates, as weights and as blobs.
	traffic   fleet.Traffic
	bytesData atomic.Uint64

	mu          sync.Mutex
	machine     *jobrun.Machine
	opened      *openJob // the job as it was last opened, or nil
	scheduled   bool     // whether the fleet has the job
	reservation *reservation
	postings    map[*jobrun.Task]*posting
	buckets     map[*jobrun.Bucket]*fleet.AggregationBucket
	examinings  map[jobrun.Effect]func() // withdraws each *Ask or *Recompute that is under way
	direct      bool                     // whether the machine's last step has asked for a direct upload
	pausedAt    time.Time                // when the job paused for lack of money, or zero
}

// An openJob is what it takes to compute a job's rounds.
type openJob struct {
	*fleet.Job
	plan     *jobrun.Plan
	needs    needs
	referee  *referee.Queue
	training trainer
}

func newJob(l *Leader, record *replicapb.Job) *job {
	id := record.GetStatus().GetId()
	j := &job{
		leader: l, id: id, owner: state.Owner(record), log: l.Log.With("job", id),
		machine: jobrun.New(jobrun.Config{
			ClusterID: l.ClusterID, Term: l.termNumber, Dice: fleet.NewDice(), NewKeyTasks: auditdraw.NewKeyTasks,
		}),
		postings: map[*jobrun.Task]*posting{}, buckets: map[*jobrun.Bucket]*fleet.AggregationBucket{},
		examinings: map[jobrun.Effect]func(){},
	}
	j.ctx, j.end = context.WithCancel(l.Term)
	j.traffic.BytesUp.Store(record.GetTotals().GetBytesUp())
	j.traffic.BytesDown.Store(record.GetTotals().GetBytesDown())
	j.bytesData.Store(record.GetTotals().GetBytesData())
	return j
}

// drive is the job's goroutine. It ticks the machine until the job or the term ends.
func (j *job) drive() {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for j.ctx.Err() == nil {
		staffed := j.leader.Fleet.Staffed()
		j.mu.Lock()
		j.tick()
		j.mu.Unlock()
		select {
		case <-ticker.C:
		case <-staffed:
		case <-j.ctx.Done():
		}
	}
	j.mu.Lock()
	reservation, opened := j.reservation, j.opened
	j.mu.Unlock()
	if reservation != nil {
		<-reservation.released
	}
	if opened != nil {
		opened.referee.Close()
	}
}

// tick tells the machine the time, and whether the job has enough workers. The caller holds the job's lock.
func (j *job) tick() {
	j.stepLocked(jobrun.Tick{
		Staffed:   j.scheduled && j.leader.Fleet.IsStaffed(j.opened.Job),
		PauseOver: !j.pausedAt.IsZero() && j.leader.pauseLeft(j.pausedAt) <= 0,
		Referees:  j.referees(),
	})
}

// referees says whether the job has a referee, if it needs one.
func (j *job) referees() jobrun.Referees {
	switch {
	case !j.scheduled || j.opened.plan.LeaderReferees || j.leader.Fleet.HasReferee(j.opened.Job):
		return jobrun.RefereePresent
	case j.leader.hasReferee():
		return jobrun.RefereesAway
	}
	return jobrun.NoReferees
}

// follow gives the machine the job's latest record.
func (j *job) follow(r jobrun.Record) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stepLocked(r)
	j.pausedAt = j.machine.PausedAt()
}

// step gives the machine an event, and carries out the effects.
func (j *job) step(e jobrun.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stepLocked(e)
}

// stepLocked is step for a caller that holds the job's lock. After the term's end it does nothing, since the leader
// then drops all that it holds.
func (j *job) stepLocked(e jobrun.Event) {
	if j.leader.Term.Err() != nil {
		return
	}
	j.direct = false
	for _, effect := range j.machine.Step(time.Now(), e) {
		j.carryOut(effect)
	}
}

// A counted is a tensor of the machine that has references. The tail of a relayed update has none.
type counted interface {
	Retain()
	Release()
}

func retain(t jobrun.Tensor) {
	if c, isCounted := t.(counted); isCounted {
		c.Retain()
	}
}

func release(tensors ...jobrun.Tensor) {
	for _, t := range tensors {
		if c, isCounted := t.(counted); isCounted {
			c.Release()
		}
	}
}

// carryOut begins an effect. It runs under the job's lock, so whatever may block goes to another goroutine.
func (j *job) carryOut(effect jobrun.Effect) {
	switch e := effect.(type) {
	case jobrun.Retain:
		retain(e.Tensor)
	case jobrun.Release:
		release(e.Tensor)
	case jobrun.Open:
		j.leader.effects.Go(func() { j.open(e.Job) })
	case jobrun.Close:
		j.scheduled = false
		j.leader.Fleet.Close(j.opened.Job)
	case jobrun.Reserve:
		j.reserve()
	case jobrun.Unreserve:
		j.unreserve()
	case jobrun.Load, jobrun.Step, jobrun.Choose, jobrun.Evaluate, jobrun.Checkpoint:
		t := &j.opened.training
		j.leader.effects.Go(func() { j.step(t.carryOut(j.ctx, e)) })
	case jobrun.Post:
		j.post(e)
	case jobrun.Withdraw:
		j.withdraw(e.Tasks)
	case jobrun.Direct:
		j.direct = true
	case jobrun.Fetch:
		j.fetch(e.Result)
	case jobrun.Answer:
		e.Result.Handle.(*delivery).answer = e.Answer
	case jobrun.Sum:
		j.sum(e)
	case jobrun.Bypass:
		j.closeBucket(e.Bucket)
	case *jobrun.Ask:
		j.ask(e)
	case *jobrun.Recompute:
		j.recompute(e)
	case jobrun.Recuse:
		j.recuse(e.Of)
	case jobrun.Shutout:
		j.leader.Fleet.ShutOut(j.opened.Job, e.Peers)
	case *jobrun.Store:
		j.attempt(e, e.Checkpoint, func() error { return j.store(e) })
	case *jobrun.Commit:
		j.completeSeal(e.Command.GetSeal())
		j.attempt(e, nil, func() error { return j.commit(e.Command) })
	case *jobrun.Convict:
		j.attempt(e, e.Weights.Tensor, func() error { return j.leader.convict(e) })
	case jobrun.Warning:
		j.log.Warn(e.Message, "error", e.Err)
	case jobrun.End:
		j.end()
	default:
		panic(fmt.Sprintf("the leader does not know the effect %T", e))
	}
}
