package leader

import (
	"math/rand/v2"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// These are the audits beyond the draw. The referee sees each of them, so that neither
// luck nor an accomplice among the verifiers helps.

// quietRounds is how long a worker may deliver nothing before it counts as gone.
const quietRounds = 100

func (r *run) referee(t heldTask, cause assayv1.AuditCause) { r.audit(t.receipt, t.order, cause, true) }

// auditLatest catches a worker that cheats to its end. It needs the job's lock.
func (r *run) auditLatest(peer string) {
	if worker := r.standings[peer]; worker != nil && worker.latest != nil {
		r.referee(*worker.latest, assayv1.AuditCause_AUDIT_CAUSE_LAST_TASK)
		worker.latest = nil
	}
}

// auditSuspects follows each round. It takes the updates that stand out, and the last
// tasks of workers that have gone quiet.
func (r *run) auditSuspects() {
	r.mu.Lock()
	defer r.mu.Unlock()
	round, updates := r.state.Round, make([]audit.Update, r.work.Slots)
	for slot := range updates {
		updates[slot] = audit.Update{Hash: r.last[slot].receipt.Hash, SquaredNorm: r.last[slot].receipt.norm}
	}
	for _, slot := range r.watch.Suspects(updates) {
		if t := r.last[slot]; uint32(round) < r.record.GetScrutinyRounds() || r.standings[t.receipt.Peer].suspicions.Allow(round) {
			r.referee(t, assayv1.AuditCause_AUDIT_CAUSE_SUSPICION)
		}
	}
	for peer, worker := range r.standings {
		if worker.latest != nil && worker.latest.order.Task.Round < round-quietRounds {
			r.auditLatest(peer)
		}
	}
}

// settleAudits takes every worker's last task, one of its pieces of the evaluation that it
// cannot foresee, and all of a round that has diverged. It waits for all open audits.
func (r *run) settleAudits(diverged bool) error {
	r.mu.Lock()
	for peer := range r.standings {
		r.auditLatest(peer)
	}
	sampled := map[string]bool{}
	for _, i := range rand.Perm(len(r.last)) {
		if t := r.last[i]; diverged || t.order.Task.Split != dataset.Train && !sampled[t.receipt.Peer] {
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
