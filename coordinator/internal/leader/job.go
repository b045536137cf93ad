package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/guard"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// errRewound ends a run whose job has been set back to a checkpoint, which makes the run's unsealed work useless.
var errRewound = errors.New("the job was rewound")

// A job is what the leader keeps for one unfinished job throughout a term. It outlasts the job's runs, of which each
// rewind starts another.
type job struct {
	leader *Leader
	id     string
	log    *slog.Logger
	// cancelled is closed once the job's owner has asked for its end.
	cancelled chan struct{}
	// changed is notified when one of the job's audits is settled.
	changed wait.Signal

	mu      sync.Mutex
	work    *fleet.Job // nil before the first run, and during a pause
	run     *run
	runs    uint32
	totals  *replicapb.Totals
	awaited map[*fleet.Weights]int          // how many open audits need each round's weights
	memory  int64                           // the bytes reserved from the leader's MemoryBytes
	unpaid  map[string]*assayv1.UnpaidTasks // each worker's unpaid tasks since the last seal
	trouble string                          // why the last run could not go on
}

func newJob(l *Leader, record *replicapb.Job) *job {
	id := record.GetStatus().GetId()
	j := &job{
		leader: l, id: id, log: l.Log.With("job", id), cancelled: make(chan struct{}),
		totals: new(replicapb.Totals), awaited: map[*fleet.Weights]int{}, unpaid: map[string]*assayv1.UnpaidTasks{},
	}
	proto.Merge(j.totals, record.GetTotals())
	return j
}

// follow cancels the job, or stops its present run, if the job's latest record shows a cancellation, a rewind or the
// end of a pause.
func (j *job) follow(record *replicapb.Job) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if record.GetCancelling() && !j.isCancelled() {
		close(j.cancelled)
	}
	if j.run != nil && j.run.rewinds() < record.GetStatus().GetRewinds() {
		j.run.stop(errRewound)
	} else if j.run != nil && isPaused(j.run.record) && !isPaused(record) {
		j.run.stop(errPausing)
	}
}

func (j *job) isCancelled() bool {
	select {
	case <-j.cancelled:
		return true
	default:
		return false
	}
}

// drive is the job's goroutine. It starts one run after another, until the job or the term ends.
func (j *job) drive() {
	l := j.leader
	defer j.close()
	for l.Term.Err() == nil {
		r, err := j.newRun()
		if r != nil {
			err = r.train()
		} else if err == nil {
			return
		}
		overtaken := errors.Is(err, errRewound) || errors.Is(err, errPausing) || errors.Is(err, state.ErrStale)
		if err == nil || overtaken || l.Term.Err() != nil {
			continue
		}
		j.log.Warn("the job is held up, and will go on from its last checkpoint", "error", err)
		j.mu.Lock()
		j.trouble = err.Error()
		j.mu.Unlock()
		_ = wait.For(l.Term, retryPause) // the loop sees the term's end
	}
}

// newRun begins a run of the job from the replicated state. It returns nil if the job has ended.
func (j *job) newRun() (*run, error) {
	l := j.leader
	r := &run{job: j, standings: map[string]*standing{}, bonds: map[string]uint64{}, sealing: make(chan struct{}, 1)}
	// The lock ensures that no rewind is missed: either the record read here has it, or follow finds the new run.
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.run != nil {
		j.run.abandon()
	}
	j.run = nil
	err := l.Node.State.View(func(tx *state.Tx) {
		r.record = tx.Job(j.id)
		r.from = tx.LastSegment(r.record)
		r.unreserved = tx.Escrow(r.record)
	})
	if err != nil || jobinfo.Ended(r.record.GetStatus()) {
		return nil, err
	}
	r.chain = chain{length: r.record.GetSegments(), head: r.from.GetTranscriptHead()}
	r.ctx, r.stop = context.WithCancelCause(l.Term)
	r.restarts = j.runs
	j.run, j.runs = r, j.runs+1
	return r, nil
}

// open loads the job's spec and dataset and adds the job to the fleet's schedule, unless the job is open already.
func (j *job) open(ctx context.Context, record *replicapb.Job) error {
	if j.work != nil {
		return nil
	}
	brief, err := jobspec.Open(j.id, record.GetSpec(), j.leader.Node.Blobs.Fetch(ctx))
	if err != nil {
		return err
	}
	spec := record.GetStatus().GetSpec()
	work := &fleet.Job{
		Brief:       brief,
		MinWorkers:  int(spec.GetMinWorkers()),
		Price:       record.GetStatus().GetPrice(),
		PeerBytes:   peerMemoryOf(brief.Job),
		Files:       append(jobinfo.ModelFiles(spec), brief.Data.Hash()),
		Guarded:     spec.GetAuditRate() > 0 && guard.Covers(brief.Job),
		InvitedOnly: spec.GetWorkers() == jobspec.Invited,
	}
	if index, tuned := jobinfo.PretrainedIndex(spec); tuned {
		if err := offerPretrained(work, index, j.leader.Node.Blobs.Fetch(ctx)); err != nil {
			return err
		}
	}
	work.BytesUp.Store(record.GetTotals().GetBytesUp())
	work.BytesDown.Store(record.GetTotals().GetBytesDown())
	j.leader.Fleet.Open(work)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.work = work
	return nil
}

// close takes the job off the fleet's schedule, and gives back the memory that the job had reserved.
func (j *job) close() {
	l, work, memory := j.leader, j.work, j.memory
	if work == nil {
		return
	}
	j.mu.Lock()
	j.totals, j.work, j.memory = j.snapshotTotals(), nil, 0
	j.mu.Unlock()
	l.Fleet.Close(work)
	l.referee.forget(work)
	l.memory.Release(memory)
	l.ended.Notify()
}

// start returns the first entry of the job's transcript.
func (j *job) start(record *replicapb.Job) *assayv1.JobStart {
	return &assayv1.JobStart{
		ClusterId:       j.leader.ClusterID,
		JobId:           j.id,
		Spec:            record.GetSpec(),
		AuditCommitment: blob.Sum(record.GetAuditKey()).Bytes(),
	}
}

// snapshotTotals returns a copy of the job's running totals. The caller must hold the job's lock.
func (j *job) snapshotTotals() *replicapb.Totals {
	totals := proto.CloneOf(j.totals)
	if j.work != nil {
		totals.BytesUp, totals.BytesDown = j.work.BytesUp.Load(), j.work.BytesDown.Load()
	}
	return totals
}

// Status returns the status in a job's record, with the progress that the job has made since its last seal.
func (l *Leader) Status(record *replicapb.Job) *assayv1.Job {
	status := record.GetStatus()
	defer quality.Assess(status)
	j := l.job(status.GetId())
	if jobinfo.Ended(status) {
		return status
	} else if isPaused(record) {
		status.Reason = l.pauseReason(status)
		return status
	}
	status.Reason = "starting"
	if j == nil {
		return status
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	state.ShowTotals(status, j.snapshotTotals())
	r := j.run
	switch {
	case j.trouble != "":
		status.Reason = j.trouble
	case j.work != nil && j.memory == 0:
		status.Reason = cmp.Or(l.Fleet.Shortage(j.work), fmt.Sprintf(
			"waiting for %d MiB of the leader's --memory, which has %d in all",
			MemoryOf(j.work.Job)>>20, l.MemoryBytes>>20))
	case j.work != nil && r != nil && r.shown.weights != nil && r.rewinds() == status.GetRewinds():
		status.Round, status.ModelHash = r.shown.round, j.work.ModelHash(r.shown.weights.Hash).String()
		status.TrainLoss = float64(r.shown.loss)
		status.ValidationLoss, status.ValidationAccuracy = r.shown.validation.Loss, r.shown.validation.Accuracy
		status.ToleratedWorkers = uint32(l.Fleet.Tolerated(j.work))
		status.Reason = r.holdUp()
		if status.GetReason() == "" {
			status.State = assayv1.JobState_JOB_STATE_RUNNING
		}
	}
	return status
}

// CountData adds to a running job's total of the bytes that peers have fetched as blobs, such as the shards of its
// dataset and the chunks of its base.
func (l *Leader) CountData(jobID string, bytes int) {
	if j := l.job(jobID); j != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.totals.BytesData += uint64(bytes)
	}
}
