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

// maxAwaitedModels is how many rounds may have open audits before training waits.
const maxAwaitedModels = 16

var errCancelled = errors.New("cancelled by its owner")

// A run trains a job from one checkpoint, until the job ends or is rewound.
type run struct {
	*job
	ctx      context.Context
	stop     context.CancelCauseFunc
	record   *replicapb.Job // as at the start
	restarts uint32

	// Owned by train.
	from     *replicapb.Segment // the one before open, or nil at the job's start
	state    *training.State
	weights  *fleet.Weights // of state
	open     []*round       // finished, and in no segment yet
	openedAt time.Time
	// unreserved is the escrow that is sure to be left when all that has been begun is paid.
	unreserved uint64

	// sealing holds a token while a segment is being sealed. Its holder owns chain.
	sealing chan struct{}
	chain   chain

	// Guarded by the job's lock.
	standings map[string]*standing
	watch     audit.Watch
	last      []heldTask        // of the last complete round
	unsealed  []*round          // finished
	bonds     map[string]uint64 // by peer, read since the last seal
	shown     struct {
		round      uint32
		loss       float32
		validation training.Score
		weights    *fleet.Weights
	}
}

func (r *run) rewinds() uint32 { return r.record.GetStatus().GetRewinds() }

func (r *run) auditRate() float64 { return r.record.GetStatus().GetSpec().GetAuditRate() }

// train returns nil when the state needs a fresh look: the job has ended, or is to be
// rerun.
func (r *run) train() (err error) {
	defer func() {
		if r.ctx.Err() != nil {
			err = context.Cause(r.ctx)
		}
		r.stop(nil)
		r.sealing <- struct{}{} // outwait a seal in flight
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

// restore loads the state that the run starts from. Cancelling needs none of that, so
// even a job that cannot be loaded can be ended.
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
		r.state = r.work.Initial()
	} else {
		checkpoint, err := r.leader.Node.Blobs.Get(r.ctx, blob.Hash(r.from.GetCheckpoint()))
		if err != nil {
			return fmt.Errorf("the checkpoint of round %d: %w", r.from.GetEndRound(), err)
		}
		if r.state, err = r.work.Restore(checkpoint); err != nil {
			return err
		}
	}
	r.openedAt = time.Now()
	r.publish(nil, 0, 0)
	return nil
}

// publish shows the present state, and counts the work that led to it.
func (r *run) publish(change training.Change, samples int, took time.Duration) {
	r.weights = fleet.NewWeights(r.state, r.weights, change)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.shown.round, r.shown.loss, r.shown.weights, r.trouble = uint32(r.state.Round), r.state.Loss, r.weights, ""
	r.shown.validation = r.state.Validation
	r.totals.Samples += uint64(samples)
	r.totals.TrainingNanos += took.Nanoseconds()
}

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
		if err := contain(func() { kept = stepper.Step(r.state, updates, make([]float32, len(r.state.Weights))) }); err != nil {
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

// contain keeps a bug that one job's graph brings out from ending this process. The job is
// in the log, so it would end every next leader too.
func contain(compute func()) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the job hit a bug in Assay, and can only be cancelled: %v", p)
		}
	}()
	compute()
	return nil
}

// await waits for ready. Meanwhile it seals the finished rounds when they are due, so
// that a stalled job has nothing unpaid.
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

// makeRoom bounds what the leader holds before another round adds to it.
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

// heldWeights lists the old models that are kept only for audits, drawn or yet possible, and for
// tasks that a peer has never answered.
func (r *run) heldWeights() []*fleet.Weights {
	held := r.leader.Fleet.Unanswered(r.work, r.state.Round-1)
	r.mu.Lock()
	defer r.mu.Unlock()
	for w := range r.awaited {
		held = append(held, w)
	}
	for _, s := range r.standings {
		// The last round's is about to be replaced by the next task.
		if s.latest != nil && s.latest.order.Task.Round < r.state.Round-1 {
			held = append(held, s.latest.order.Weights)
		}
	}
	return held
}

// holdUp says why the run is not training, or is empty. It needs the lock.
func (r *run) holdUp() string {
	if len(r.awaited) >= maxAwaitedModels {
		return fmt.Sprintf("waiting for the audits of %d rounds; more verifiers would help", len(r.awaited))
	}
	return r.leader.Fleet.Shortage(r.work)
}
