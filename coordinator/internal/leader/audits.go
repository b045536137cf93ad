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

// The callers of the methods in this file must hold the job's lock, except for the caller of settle.

// A standing is what a run knows of one worker that has signed a receipt in the run.
type standing struct {
	tasks      uint64    // how many of the worker's tasks the job has accepted
	touched    bool      // set if this run has accepted one of those tasks
	unsealed   uint64    // the worker's unsealed pay, which adds to its bond
	openTasks  uint64    // how many accepted tasks are in no seal yet
	latest     *heldTask // the worker's last training task, until the referee has seen it
	suspicions audit.Backoff
}

// A heldTask is an accepted task that can still be audited, because its weights are kept.
type heldTask struct {
	receipt *receipt
	task    *fleet.Task
}

// standing returns what the run knows of a worker, and starts that record if the worker is new to the run.
func (r *run) standing(peer string) *standing {
	if r.standings[peer] == nil {
		r.standings[peer] = &standing{tasks: r.record.GetContributors()[peer].GetTasks()}
	}
	return r.standings[peer]
}

// bond returns the piconero that a worker would lose by a conviction, not counting its unsealed pay.
func (r *run) bond(peer string) uint64 {
	if _, known := r.bonds[peer]; !known {
		// If the bond cannot be read, it counts as 0, and the worker is only audited more often.
		_ = r.leader.Node.State.View(func(tx *state.Tx) { r.bonds[peer] = tx.Bond(peer) })
	}
	return r.bonds[peer]
}

// draw turns a worker's result into a priced receipt, and begins an audit if the random draw picks the task.
func (r *run) draw(rd *round, task *fleet.Task, s fleet.Result) *receipt {
	rc := &receipt{
		Receipt: s.Receipt,
		round:   rd,
		attempt: &assayv1.Attempt{
			Term:     r.leader.termNumber,
			Rewinds:  r.rewinds(),
			Restarts: r.restarts,
			Issue:    uint32(s.Issue),
		},
	}
	rc.price, rc.fee = pricing.TariffOf(r.record).TaskCost(task.Job.Job, task.Task)
	worker := r.standing(s.Peer)
	rc.rate = auditdraw.Rate(r.auditRate(), worker.tasks, rc.price, r.bond(s.Peer)+worker.unsealed)
	if rc.rate > 0 && (task.Task.Round == task.Job.Rounds || uint32(task.Task.Round) < r.record.GetScrutinyRounds()) {
		rc.rate = 1
	}
	if drawn, spotCheck := auditdraw.Key(r.record.GetAuditKey()).Draw(task.ID, rc.attempt, rc.rate); drawn {
		r.audit(rc, task, assayv1.AuditCause_AUDIT_CAUSE_DRAW, spotCheck)
	}
	return rc
}

// credit counts an accepted task towards its worker's standing and the job's totals.
func (r *run) credit(rc *receipt, task *fleet.Task) {
	worker := r.standing(rc.Peer)
	worker.tasks, worker.touched = worker.tasks+1, true
	worker.unsealed += rc.price
	worker.openTasks++
	r.totals.Tasks++
	if task.Task.Split == dataset.Train && r.auditRate() > 0 {
		worker.latest = &heldTask{rc, task}
	}
}

// audit makes sure that a receipt is audited. If refereed is set, the audit goes to the referee, even if a verifier has
// already confirmed the receipt.
func (r *run) audit(rc *receipt, task *fleet.Task, cause assayv1.AuditCause, refereed bool) {
	if r.auditRate() == 0 || rc.verdict != nil && rc.verdict.Refereed {
		return
	} else if rc.round.closed { // a conviction can still undo a sealed round
		r.beginAudit(rc.round, task, rc.claims(), true, func(audit.Verdict) {})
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
	r.beginAudit(rc.round, task, claims, rc.refereed, func(v audit.Verdict) {
		rc.verdict = &v
		if first {
			r.totals.Audits++
		}
		r.audit(rc, task, cause, false) // the referee may have been asked for meanwhile
	})
}

// beginAudit audits the receipts for one task in the background, convicts the peers that signed a wrong receipt, and
// then calls settled with the job's lock held. The task's round is not sealed before that.
//
// An audit belongs to the term and not to the run, because a rewind for one cheat must not let another cheat off.
func (r *run) beginAudit(
	rd *round, task *fleet.Task, claims []audit.Receipt, refereed bool, settled func(audit.Verdict),
) {
	l := r.leader
	if r.auditRate() == 0 {
		return
	}
	rd.openAudits++
	r.awaited[task.Weights]++
	l.audits.Go(func() {
		verdict, err := r.settle(task, claims, refereed)
		if err != nil {
			// Unsettled work must never be sealed, so it is done again.
			r.stop(fmt.Errorf("an audit in round %d could not be settled: %w", task.Task.Round, err))
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		defer r.changed.Notify()
		rd.openAudits--
		r.awaited[task.Weights]--
		if r.awaited[task.Weights] == 0 {
			delete(r.awaited, task.Weights)
		}
		if err == nil {
			settled(verdict)
		}
	})
}

// settle reaches the verdict on one task's receipts, and convicts each peer that signed a wrong receipt.
func (r *run) settle(task *fleet.Task, claims []audit.Receipt, refereed bool) (audit.Verdict, error) {
	l, job, began := r.leader, r.start(r.record), time.Now()
	p := panel{leader: l, task: task, challenge: audit.ChallengeOf(claims)}
	verdict, err := audit.Settle(l.Term, p, claims, refereed)
	if err != nil {
		return verdict, err
	}
	for _, cheat := range verdict.Wrong {
		// The proof is in hand, so only the end of the term may stop the conviction.
		for {
			err := l.convict(job, task, cheat, verdict, began)
			if err == nil {
				break
			}
			l.Log.Warn("a conviction is held up", "peer", cheat.Peer, "error", err)
			if err := wait.For(l.Term, retryPause); err != nil {
				return verdict, err
			}
		}
	}
	return verdict, nil
}
