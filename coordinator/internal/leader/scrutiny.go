package leader

import (
	"math/rand/v2"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// This file has the audits that are made in addition to the random draw. The referee recomputes each of their tasks, so
// that neither luck nor an accomplice among the verifiers can help a cheat.

// quietRounds is how many rounds a worker may go without a result before its last task is audited, as if it had left.
const quietRounds = 100

// referee audits a held task, and has the referee recompute it.
func (r *run) referee(t heldTask, cause assayv1.AuditCause) { r.audit(t.receipt, t.task, cause, true) }

// auditLatest has the referee recompute a worker's last task, which catches a worker that cheats up to the end. The
// caller must hold the job's lock.
func (r *run) auditLatest(peer string) {
	if worker := r.standings[peer]; worker != nil && worker.latest != nil {
		r.referee(*worker.latest, assayv1.AuditCause_AUDIT_CAUSE_LAST_TASK)
		worker.latest = nil
	}
}

// auditSuspects is called after each round. It audits the updates that stand out, and the last tasks of workers that
// have gone quiet.
func (r *run) auditSuspects() {
	r.mu.Lock()
	defer r.mu.Unlock()
	round, updates := r.state.Round, make([]audit.Update, r.work.Slots)
	for slot := range updates {
		updates[slot] = audit.Update{Hash: r.last[slot].receipt.Hash, SquaredNorm: r.last[slot].receipt.norm}
	}
	for _, slot := range r.watch.Suspects(updates) {
		t := r.last[slot]
		if uint32(round) < r.record.GetScrutinyRounds() || r.standings[t.receipt.Peer].suspicions.Allow(round) {
			r.referee(t, assayv1.AuditCause_AUDIT_CAUSE_SUSPICION)
		}
	}
	for peer, worker := range r.standings {
		if worker.latest != nil && worker.latest.task.Task.Round < round-quietRounds {
			r.auditLatest(peer)
		}
	}
}

// settleAudits begins the audits that end a run, and waits until all of the job's audits are over. It audits each
// worker's last task and one of its evaluation tasks, chosen at random. If training has diverged, it audits every task
// of the last round.
func (r *run) settleAudits(diverged bool) error {
	r.mu.Lock()
	for peer := range r.standings {
		r.auditLatest(peer)
	}
	sampled := map[string]bool{}
	for _, i := range rand.Perm(len(r.last)) {
		if t := r.last[i]; diverged || t.task.Task.Split != dataset.Train && !sampled[t.receipt.Peer] {
			sampled[t.receipt.Peer] = true
			r.referee(t, assayv1.AuditCause_AUDIT_CAUSE_SUSPICION)
		}
	}
	r.mu.Unlock()
	if err := r.changed.Until(r.ctx, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.awaited) == 0
	}); err != nil {
		return err
	}
	return r.ctx.Err()
}
