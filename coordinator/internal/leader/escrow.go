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
	// errPausing ends a run whose job has been paused, or has ceased to be.
	errPausing  = errors.New("the job has been paused or resumed")
	errUnfunded = errors.New("cancelled, since it ran out of money and was not topped up in time")
)

// afford sees to it that the escrow can pay for these tasks and all that is not sealed yet, however
// much of it is audited. If it cannot, the job is paused. So no work is ever done that goes unpaid.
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
	_, err := r.leader.Apply(&replicapb.Command{Kind: &replicapb.Command_Pause{Pause: &replicapb.Pause{JobId: r.id, Rewinds: r.rewinds(), NeededEscrow: cost}}})
	if err != nil {
		return err
	}
	return errPausing
}

// sealAll audits each worker's last task, as at a job's end, and seals the finished rounds.
func (r *run) sealAll() error {
	if err := r.settleAudits(false); err != nil {
		return err
	}
	return r.sealNow(nil)
}

func isPaused(job *replicapb.Job) bool { return job.GetStatus().GetPauseTime() != nil }

// awaitTopUp holds nothing of the leader's, or of any worker's, meanwhile. A top-up stops the run.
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

func (l *Leader) pauseReason(job *assayv1.Job) string {
	unit := "XMR"
	if job.GetPlayMoney() {
		unit = "play XMR"
	}
	deadline := time.Now().Add(l.pauseLeft(job))
	return fmt.Sprintf("paused for lack of money: %s %s is left, and the next round may take %s; assay job top-up %s AMOUNT goes on with it, until %s",
		xmr.Format(job.GetBudget()-job.GetSpent()), unit, xmr.Format(job.GetNeededEscrow()), job.GetId(), deadline.UTC().Format(time.RFC3339))
}
