package leader

import (
	"errors"
	"fmt"
	"time"

	"github.com/assay/assay/coordinator/internal/pricing"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/money/xmr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

var (
	// errPausing ends a run whose job has just been paused, or has just been resumed.
	errPausing = errors.New("the job has been paused or resumed")
	// errUnfunded ends a job that was paused for longer than the cluster's pause limit.
	errUnfunded = errors.New("cancelled, since it ran out of money and was not topped up in time")
)

// afford reserves money in the job's escrow for these tasks, on top of all unsealed work, as if every task were
// audited. If the escrow is too small, afford pauses the job and returns errPausing. So no work is ever done that
// cannot be paid for.
func (r *run) afford(tasks []training.Task) error {
	cost := pricing.TariffOf(r.record).MaxCost(r.work.Job, tasks)
	if cost > r.unreserved {
		// Sealing frees what was reserved for audits that were not drawn.
		if err := r.sealAll(); err != nil {
			return err
		}
		if err := r.leader.Node.State.View(func(tx *state.Tx) { r.unreserved = tx.Escrow(r.record) }); err != nil {
			return err
		}
	}
	if cost <= r.unreserved {
		r.unreserved -= cost
		return nil
	}
	r.log.Info("pausing for lack of money", "round", r.state.Round)
	pause := &replicapb.Pause{JobId: r.id, Rewinds: r.rewinds(), NeededEscrow: cost}
	_, err := r.leader.Apply(&replicapb.Command{Kind: &replicapb.Command_Pause{Pause: pause}})
	if err != nil {
		return err
	}
	return errPausing
}

// sealAll audits each worker's last task, as at a job's end, and then seals all finished rounds.
func (r *run) sealAll() error {
	if err := r.settleAudits(false); err != nil {
		return err
	}
	return r.sealNow(nil)
}

func isPaused(job *replicapb.Job) bool { return job.GetStatus().GetPauseTime() != nil }

// awaitTopUp waits while the job is paused for lack of money, and frees the job's memory and workers for that time. A
// top-up ends the wait by stopping the run.
func (r *run) awaitTopUp() error {
	r.close()
	for {
		left := r.leader.pauseLeft(r.record.GetStatus())
		if left <= 0 {
			return errUnfunded
		}
		select {
		case <-r.cancelled:
			return errCancelled
		case <-r.ctx.Done():
			return r.ctx.Err()
		case <-time.After(min(left, state.TickInterval)):
		}
	}
}

// pauseLeft returns how much longer the owner of a paused job has to top it up.
func (l *Leader) pauseLeft(job *assayv1.Job) time.Duration {
	var paused time.Duration
	err := l.Node.State.View(func(tx *state.Tx) { paused = tx.Served(job.GetPauseTime().AsTime(), time.Now()) })
	if err != nil {
		l.Log.Error("cannot read for how long a job has been paused", "job", job.GetId(), "error", err)
	}
	return l.Terms().GetPauseLimit().AsDuration() - paused
}

// pauseReason tells the owner of a paused job how much money the job lacks, and by when to top it up.
func (l *Leader) pauseReason(job *assayv1.Job) string {
	unit := "XMR"
	if job.GetPlayMoney() {
		unit = "play XMR"
	}
	deadline := time.Now().Add(l.pauseLeft(job))
	return fmt.Sprintf("paused for lack of money: %s %s is left, and the next round may take %s; "+
		"assay job top-up %s AMOUNT goes on with it, until %s",
		xmr.Format(job.GetBudget()-job.GetSpent()), unit, xmr.Format(job.GetNeededEscrow()),
		job.GetId(), deadline.UTC().Format(time.RFC3339))
}
