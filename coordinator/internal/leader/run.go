package leader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/guard"
	"github.com/assay/assay/internal/job/quality"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxAwaitedModels is how many rounds of a job may have open audits before training waits. The leader keeps the weights
// of each such round.
const maxAwaitedModels = 16

var errCancelled = errors.New("cancelled by its owner")

// A run is one attempt to train a job from a checkpoint. It lasts until the job ends, is rewound or paused, or meets an
// error.
type run struct {
	*job
	ctx      context.Context
	stop     context.CancelCauseFunc
	record   *replicapb.Job // the job's record when the run began
	restarts uint32         // how many runs the job has had before in this term

	// These fields belong to the goroutine that runs train.
	from     *replicapb.Segment // the last closed segment, or nil at the job's start
	state    *training.State
	weights  *fleet.Weights // the weights of state
	open     []*round       // the finished rounds that are in no segment yet
	openedAt time.Time
	// unreserved is the escrow that is sure to be left once every task that has been handed out is paid.
	unreserved uint64

	// sealing holds a token while a segment is being sealed. The goroutine with the token owns chain.
	sealing chan struct{}
	chain   chain

	// The job's lock guards these fields.
	standings map[string]*standing
	watch     audit.Watch
	last      []heldTask        // the tasks of the last complete round
	unsealed  []*round          // the finished rounds that are not sealed yet
	bonds     map[string]uint64 // the peers' bonds that have been read since the last seal
	shown     struct {
		round      uint32
		loss       float32
		validation training.Score
		weights    *fleet.Weights
	}
}

func (r *run) rewinds() uint32 { return r.record.GetStatus().GetRewinds() }

func (r *run) auditRate() float64 { return r.record.GetStatus().GetSpec().GetAuditRate() }

// train carries the run through to its end. It returns nil when it has committed the job's outcome or a rerun, after
// which the caller must read the replicated state again.
func (r *run) train() (err error) {
	defer func() {
		if r.ctx.Err() != nil {
			err = context.Cause(r.ctx)
		}
		r.stop(nil)
		r.sealing <- struct{}{} // wait for any seal in progress
	}()
	var metrics training.Metrics
	if err = r.restore(); err == nil {
		r.log.Info("training", "round", r.state.Round, "rewinds", r.rewinds())
		metrics, err = r.trainAndEvaluate()
	}
	outcome := new(assayv1.Outcome)
	diverged, isDiverged := errors.AsType[*training.DivergedError](err)
	switch {
	case err == nil:
		outcome = quality.Succeeded(r.work.Job, metrics)
	case errors.Is(err, errCancelled), errors.Is(err, errUnfunded):
		outcome.State, outcome.Reason = assayv1.JobState_JOB_STATE_CANCELLED, err.Error()
	case isDiverged:
		outcome.State, outcome.Reason = assayv1.JobState_JOB_STATE_FAILED, err.Error()
	default:
		return err
	}
	if err := r.settleAudits(isDiverged); err != nil {
		return err
	}
	if isDiverged && r.auditRate() > 0 && uint32(diverged.Round) >= r.record.GetScrutinyRounds() {
		// A cheat that no audit caught may be the cause.
		r.log.Warn("rerunning the heal window with every task audited", "cause", err)
		if err := r.sealNow(nil); err != nil { // only what is sealed is paid for
			return err
		}
		_, err := r.leader.Apply(&replicapb.Command{Kind: &replicapb.Command_Rerun{Rerun: &replicapb.Rerun{
			JobId: r.id, Rewinds: r.rewinds(), Round: uint32(diverged.Round),
		}}})
		return err
	}
	outcome.AuditKey = r.record.GetAuditKey()
	return r.sealNow(outcome)
}

// restore loads the training state that the run starts from. It checks for a cancellation first, so that even a job
// that cannot be loaded can be ended.
func (r *run) restore() error {
	if r.isCancelled() {
		return errCancelled
	} else if isPaused(r.record) {
		return r.awaitTopUp()
	}
	if err := r.job.open(r.ctx, r.record); err != nil {
		return err
	}
	if err := r.reserveMemory(); err != nil {
		return err
	}
	if r.from == nil {
		state, err := r.work.Start(r.leader.Node.Blobs.Fetch(r.ctx))
		if err != nil {
			return fmt.Errorf("cannot read the initial weights: %w", err)
		}
		r.state = state
	} else {
		checkpoint, err := r.leader.Node.Blobs.Get(r.ctx, blob.Hash(r.from.GetCheckpoint()))
		if err != nil {
			return fmt.Errorf("cannot read the checkpoint of round %d: %w", r.from.GetEndRound(), err)
		}
		r.state, err = r.work.Restore(checkpoint)
		if err != nil {
			return err
		}
	}
	r.openedAt = time.Now()
	r.publish(nil, 0, 0)
	return nil
}

// publish makes the present training state the one that tasks start from and that the job's status shows. It adds the
// samples and the time of the last round to the job's totals.
func (r *run) publish(change training.Change, samples int, took time.Duration) {
	r.weights = fleet.NewWeights(r.state, r.weights, change)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.shown.round, r.shown.loss, r.shown.weights, r.trouble = uint32(r.state.Round), r.state.Loss, r.weights, ""
	r.shown.validation = r.state.Validation
	r.totals.Samples += uint64(samples)
	r.totals.Tokens = uint64(r.work.TokensPerRound() * float64(r.totals.GetSamples()) / float64(r.work.RowsPerRound()))
	r.totals.TrainingNanos += took.Nanoseconds()
}

// trainAndEvaluate runs the job's remaining rounds and then its final evaluation, whose metrics it returns.
func (r *run) trainAndEvaluate() (training.Metrics, error) {
	job, stepper := r.work, r.work.NewStepper(r.leader.Engine)
	guarded := guardedRun{run: r, guard: guard.New(job.Job, r.leader.Engine)}
	for r.state.Round < job.Rounds && r.state.Err() == nil {
		if err := r.awaitWorkers(); err != nil {
			return training.Metrics{}, err
		}
		began := time.Now()
		if err := r.makeRoom(); err != nil {
			return training.Metrics{}, err
		}
		round, updates, err := r.compute(job.Round(r.state.Round, r.state.Exponent))
		if err != nil {
			return training.Metrics{}, err
		}
		r.auditSuspects()
		if job.Guarded {
			stepper.Observe = func(gradients [][]float32) { guarded.inspect(gradients, updates) }
		}
		var kept []int
		err = contain(func() { kept = stepper.Step(r.state, updates, make([]float32, len(r.state.Weights))) })
		if err != nil {
			return training.Metrics{}, err
		}
		for _, u := range updates[:job.Slots] {
			job.Recycle(u)
		}
		r.publish(stepper.Change, job.RowsPerRound(), time.Since(began))
		r.finishRound(round, kept)
	}
	if err := r.state.Err(); err != nil {
		return training.Metrics{}, err
	}
	round, updates, err := r.compute(job.Evaluation())
	if err != nil {
		return training.Metrics{}, err
	}
	r.finishRound(round, nil)
	return job.Metrics(updates)
}

// contain calls compute, and turns a panic into an error. This keeps a bug that one job's graph brings out from ending
// the process. The job is in the Raft log, so the panic would end every later leader too.
func contain(compute func()) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the job hit a bug in Assay, and can only be cancelled: %v", p)
		}
	}()
	compute()
	return nil
}

// await waits until ready is closed, or until the run is cancelled or stopped. Meanwhile it seals the finished rounds
// when they are due, so that a stalled job leaves no work unpaid.
func (r *run) await(ready <-chan struct{}) error {
	const poll = 250 * time.Millisecond
	for {
		select {
		case <-ready:
			return nil
		case <-r.cancelled:
			return errCancelled
		case <-r.ctx.Done():
			return r.ctx.Err()
		case <-time.After(poll):
			r.sealIfDue()
		}
	}
}

// awaitWorkers waits until the job has enough workers to run.
func (r *run) awaitWorkers() error {
	for {
		staffed := r.leader.Fleet.Staffed()
		if r.leader.Fleet.Shortage(r.work) == "" {
			return nil
		}
		if err := r.await(staffed); err != nil {
			return err
		}
	}
}

// makeRoom bounds the leader's memory before another round begins. It moves old weights to disk, closes a full segment,
// and waits while too many rounds have open audits.
func (r *run) makeRoom() error {
	for _, w := range r.heldWeights() {
		if err := w.Spill(r.leader.SpillDir); err != nil {
			return err
		}
	}
	if len(r.open) >= maxSegmentRounds {
		if err := r.takeSealer(); err != nil {
			return err
		}
		r.sealInBackground()
	}
	r.sealIfDue()
	for {
		settled := r.changed.Next()
		r.mu.Lock()
		full := len(r.awaited) >= maxAwaitedModels
		r.mu.Unlock()
		if !full {
			return nil
		}
		if err := r.await(settled); err != nil {
			return err
		}
	}
}

// heldWeights lists the weights of earlier rounds that are kept only for open or possible audits, or for tasks that a
// peer has not answered.
func (r *run) heldWeights() []*fleet.Weights {
	held := r.leader.Fleet.Unanswered(r.work, r.state.Round-1)
	r.mu.Lock()
	defer r.mu.Unlock()
	for w := range r.awaited {
		held = append(held, w)
	}
	for _, s := range r.standings {
		// A task of the last round is skipped, since the worker's next task is about to replace it.
		if s.latest != nil && s.latest.task.Task.Round < r.state.Round-1 {
			held = append(held, s.latest.task.Weights)
		}
	}
	return held
}

// holdUp says why the run is not training, or returns "" if it is. The caller must hold the job's lock.
func (r *run) holdUp() string {
	if len(r.awaited) >= maxAwaitedModels {
		return fmt.Sprintf("waiting for the audits of %d rounds; more verifiers would help", len(r.awaited))
	}
	return r.leader.Fleet.Shortage(r.work)
}
