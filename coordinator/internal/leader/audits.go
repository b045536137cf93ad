package leader

import (
	"fmt"
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/pricing"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/sys/wait"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// The methods of run in this file need the job's lock, except settle.

// A standing is what a run knows of a worker that has signed anything in it.
type standing struct {
	tasks      uint64    // accepted in this job
	touched    bool      // one of them is in this run
	unsealed   uint64    // the pay that it has coming, which adds to its bond
	openTasks  uint64    // accepted, and in no seal yet
	latest     *heldTask // its last training task, until that is refereed
	suspicions audit.Backoff
}

// A heldTask is a receipt that can still be audited, because its model is kept.
type heldTask struct {
	receipt *receipt
	order   *fleet.Task
}

func (r *run) standing(peer string) *standing {
	if r.standings[peer] == nil {
		r.standings[peer] = &standing{tasks: r.record.GetContributors()[peer].GetTasks()}
	}
	return r.standings[peer]
}

// bond returns what a worker has to lose, without its unsealed pay.
func (r *run) bond(peer string) uint64 {
	if _, known := r.bonds[peer]; !known {
		_ = r.leader.Node.State.View(func(tx *state.Tx) { r.bonds[peer] = tx.Bond(peer) }) // without one, it is audited more
	}
	return r.bonds[peer]
}

// draw makes a receipt of a submission, and begins its audit if it is drawn.
func (r *run) draw(rd *round, order *fleet.Task, s fleet.Result) *receipt {
	rc := &receipt{
		Receipt: s.Receipt,
		round:   rd,
		attempt: &assayv1.Attempt{Term: r.leader.termNumber, Rewinds: r.rewinds(), Restarts: r.restarts, Issue: uint32(s.Issue)},
	}
	rc.price, rc.fee = pricing.TariffOf(r.record).TaskCost(order.Job.Job, order.Task)
	worker := r.standing(s.Peer)
	rc.rate = auditdraw.Rate(r.auditRate(), worker.tasks, rc.price, r.bond(s.Peer)+worker.unsealed)
	if rc.rate > 0 && (order.Task.Round == order.Job.Rounds || uint32(order.Task.Round) < r.record.GetScrutinyRounds()) {
		rc.rate = 1
	}
	if drawn, spotCheck := auditdraw.Key(r.record.GetAuditKey()).Draw(order.ID, rc.attempt, rc.rate); drawn {
		r.audit(rc, order, assayv1.AuditCause_AUDIT_CAUSE_DRAW, spotCheck)
	}
	return rc
}

// credit counts an accepted task.
func (r *run) credit(rc *receipt, order *fleet.Task) {
	worker := r.standing(rc.Peer)
	worker.tasks, worker.touched = worker.tasks+1, true
	worker.unsealed += rc.price
	worker.openTasks++
	r.totals.Tasks++
	if order.Task.Split == dataset.Train && r.auditRate() > 0 {
		worker.latest = &heldTask{rc, order}
	}
}

// audit sees to it that a receipt is audited, and if so asked, refereed.
func (r *run) audit(rc *receipt, order *fleet.Task, cause assayv1.AuditCause, refereed bool) {
	if r.auditRate() == 0 || rc.verdict != nil && rc.verdict.Refereed {
		return
	} else if rc.round.closed { // a conviction can still undo it
		r.beginAudit(rc.round, order, rc.claims(), true, func(audit.Verdict) {})
		return
	}
	rc.refereed = rc.refereed || refereed
	first := !rc.audited()
	if first {
		rc.cause = cause
	} else if rc.verdict == nil || !rc.refereed {
		return
	}
	claims := rc.claims()
	rc.verdict = nil
	r.beginAudit(rc.round, order, claims, rc.refereed, func(v audit.Verdict) {
		if rc.verdict = &v; first {
			r.totals.Audits++
		}
		r.audit(rc, order, cause, false) // the referee may have been asked for meanwhile
	})
}

// beginAudit settles claims in the background, convicts those who signed a wrong one,
// and calls settled under the lock. The round is not sealed before that.
//
// An audit belongs to the term and not to the run: a rewind for one cheat must not
// let another off.
func (r *run) beginAudit(rd *round, order *fleet.Task, claims []audit.Receipt, refereed bool, settled func(audit.Verdict)) {
	l := r.leader
	if r.auditRate() == 0 {
		return
	}
	rd.openAudits++
	r.awaited[order.Weights]++
	l.audits.Go(func() {
		verdict, err := r.settle(order, claims, refereed)
		if err != nil {
			// Unsettled work must never be sealed, so it is done again.
			r.stop(fmt.Errorf("an audit could not be settled: %w", err))
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		defer r.changed.Notify()
		rd.openAudits--
		if r.awaited[order.Weights]--; r.awaited[order.Weights] == 0 {
			delete(r.awaited, order.Weights)
		}
		if err == nil {
			settled(verdict)
		}
	})
}

// settle reaches a verdict, and acts on it.
func (r *run) settle(order *fleet.Task, claims []audit.Receipt, refereed bool) (audit.Verdict, error) {
	l, job, began := r.leader, r.start(r.record), time.Now()
	verdict, err := audit.Settle(l.Term, panel{l, order, audit.ChallengeOf(claims)}, claims, refereed)
	if err != nil {
		return verdict, err
	}
	for _, cheat := range verdict.Wrong {
		// The proof is in hand, so only the end of the term may stop the conviction.
		for err := l.convict(job, order, cheat, verdict, began); err != nil; err = l.convict(job, order, cheat, verdict, began) {
			l.Log.Warn("a conviction is held up", "peer", cheat.Peer, "error", err)
			if err := wait.For(l.Term, retryPause); err != nil {
				return verdict, err
			}
		}
	}
	return verdict, nil
}
