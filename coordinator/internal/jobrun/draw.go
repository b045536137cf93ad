package jobrun

import (
	"maps"
	"math/bits"
	"slices"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/job/guard"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// This file decides which tasks are audited. Those beyond the random draw go to a referee, so that neither luck nor an
// accomplice among the verifiers can help a cheat.

// mustConfirm reports whether a worker's update for a task may be used only once another machine has computed it too.
// That is so for a new key, and for any stranger once fraud has rewound the job, unless the stranger's stake would make
// up for another rewind.
func (m *Machine) mustConfirm(t *Task, peer string, s Standing) bool {
	if s.Invited || m.auditRate() == 0 || !m.record.Upgraded {
		return false
	} else if t.round.run.worker(peer, s).audited < m.NewKeyTasks {
		return true
	}
	tasks := uint64(max(m.status().GetSpec().GetHealWindow(), 1)) * uint64(m.plan.Slots)
	overflow, windowPay := bits.Mul64(tasks, t.round.tasks[0].price)
	return m.record.Job.GetDefrauded() && (windowPay == 0 || overflow > 0 || s.Stake < windowPay)
}

// draw gives a result its attempt and its audit rate, and begins an audit if the random draw picks it.
func (m *Machine) draw(res *Result) {
	t, r := res.Task, res.Task.round.run
	res.attempt = &assayv1.Attempt{Term: m.Term, Rewinds: r.rewinds, Restarts: r.restarts, Issue: t.attempts}
	t.attempts++
	if m.auditRate() == 0 {
		return
	}
	w := r.worker(res.Peer, res.Standing)
	tasks, unsealed := w.tasks, w.unsealed
	if t.accepted == res { // a result that a relay has summed is drawn after it is counted
		tasks, unsealed = tasks-1, unsealed-t.price
	} else {
		res.confirm = m.mustConfirm(t, res.Peer, res.Standing)
	}
	res.rate = auditdraw.Rate(m.auditRate(), tasks, t.price, res.Standing.Bond+unsealed)
	if res.confirm || t.Round == m.plan.Rounds || uint32(t.Round) < r.record.GetScrutinyRounds() {
		res.rate = 1
	}
	t.Add(res.Receipt)
	drawn, spotCheck := auditdraw.Key(r.record.GetAuditKey()).Draw(t.ID, res.attempt, res.rate)
	if drawn {
		res.cause = assayv1.AuditCause_AUDIT_CAUSE_DRAW
		t.require(spotCheck)
	}
	m.examine(t)
}

// suspect audits a result that stands out. If refereed is set, a verifier's word is not enough.
func (m *Machine) suspect(res *Result, refereed bool) {
	if m.auditRate() == 0 {
		return
	}
	if res.cause == assayv1.AuditCause_AUDIT_CAUSE_UNSPECIFIED {
		res.cause = assayv1.AuditCause_AUDIT_CAUSE_SUSPICION
	}
	res.Task.require(refereed)
	m.examine(res.Task)
}

// auditSuspects audits the updates of a finished round whose norms stand out, or that equal another update.
func (m *Machine) auditSuspects(r *run, rd *round) {
	updates := make([]audit.Update, m.plan.Slots)
	for slot := range updates {
		res := rd.tasks[slot].accepted
		updates[slot] = audit.Update{Hash: res.Hash, SquaredNorm: res.norm}
	}
	for _, slot := range r.watch.Suspects(updates) {
		res := rd.tasks[slot].accepted
		if uint32(rd.number) < r.record.GetScrutinyRounds() || r.workers[res.Peer].suspicions.Allow(rd.number) {
			m.suspect(res, true)
		}
	}
}

// bucketSampleRate is the share of slot buckets whose slots are all audited, to give the guard samples to learn from.
// The guard sees only a bucket's mean, and the random draw seldom picks all of a bucket's slots.
const bucketSampleRate = 0.01

// A guardSample has the norms of an update, or of a slot bucket's mean. The guard learns from them once their audits
// have passed.
type guardSample struct {
	norms guard.Norms
	tasks []*Task
}

// guardRound shows a finished round to the run's guard, and begins the audits that the guard wants.
func (m *Machine) guardRound(r *run, rd *round, measures guard.Measures) {
	r.samples = slices.DeleteFunc(r.samples, func(s guardSample) bool {
		passed := !slices.ContainsFunc(s.tasks, func(t *Task) bool { return t.open })
		if passed { // a wrong update would have ended the run
			r.guard.Learn(s.norms)
		}
		return passed
	})
	calibrated, size := r.guard.Calibrated(), m.plan.BucketSize
	findings := r.guard.Inspect(measures)
	r.guard.Note(findings)
	for i, finding := range findings {
		tasks := rd.tasks[i*size : (i+1)*size]
		drawn := !slices.ContainsFunc(tasks, func(t *Task) bool {
			return t.accepted.cause != assayv1.AuditCause_AUDIT_CAUSE_DRAW
		})
		sampled := drawn || !calibrated || size > 1 && m.Dice.Float64() < bucketSampleRate
		if sampled {
			r.samples = append(r.samples, guardSample{norms: finding.Norms, tasks: tasks})
		}
		for _, t := range tasks {
			if sampled || finding.Outsized {
				m.suspect(t.accepted, finding.Outsized)
			}
		}
	}
}

// setLatest notes a worker's last training task, whose weights are kept until the worker has done another.
func (m *Machine) setLatest(res *Result) {
	m.hold(res.Task.round.model)
	if old := m.audits.latest[res.Peer]; old != nil {
		m.letGo(old.Task.round.model)
	}
	m.audits.latest[res.Peer] = res
}

func (e Left) apply(m *Machine) {
	if latest := m.audits.latest[e.Peer]; latest != nil {
		m.refereeLast(latest)
	}
}

// refereeLast has a worker's last task refereed, which catches a worker that cheats up to the end.
func (m *Machine) refereeLast(latest *Result) {
	t := latest.Task
	delete(m.audits.latest, latest.Peer)
	if latest.cause == assayv1.AuditCause_AUDIT_CAUSE_UNSPECIFIED {
		latest.cause = assayv1.AuditCause_AUDIT_CAUSE_LAST_TASK
	}
	t.isLast = true
	t.Require(audit.Verified | audit.Refereed)
	m.examine(t)
	m.letGo(t.round.model)
}

// refereeLatest calls refereeLast for those of the workers' last tasks that chosen picks.
func (m *Machine) refereeLatest(chosen func(*Result) bool) {
	if len(m.audits.latest) == 0 {
		return
	}
	for _, peer := range slices.Sorted(maps.Keys(m.audits.latest)) {
		if latest := m.audits.latest[peer]; latest != nil && chosen(latest) {
			m.refereeLast(latest)
		}
	}
}

// coverLastTasks makes sure that a failover after a segment's seal lets no worker's last task off. The receipts for the
// round that follows the segment are sealed with it, since those tasks start from the segment's checkpoint. Any other
// last task must be refereed before the seal.
func (m *Machine) coverLastTasks(r *run, s *segment) {
	if s.covered {
		return
	}
	s.covered = true
	m.refereeLatest(func(latest *Result) bool {
		t := latest.Task
		if t.round.run != r || t.Round != int(s.GetEndRound()) || !m.record.Upgraded {
			return true
		}
		s.NextReceipts = append(s.NextReceipts, &replicapb.NextReceipt{Slot: uint32(t.Index), Receipt: latest.Proto()})
		return false
	})
	s.awaited = slices.DeleteFunc(slices.Clone(m.audits.open), func(t *Task) bool { return !t.isLast })
}

// recallNextReceipts makes the receipts that an earlier leader sealed for this round their workers' last tasks again.
func (m *Machine) recallNextReceipts(r *run, rd *round) {
	if m.audits.recalled || rd.number != int(r.sealedTo.GetEndRound()) {
		return
	}
	m.audits.recalled = true
	for _, next := range r.sealedTo.GetNextReceipts() {
		receipt := audit.WorkerReceipt(next.GetReceipt())
		if slices.Contains(m.status().GetConvicted(), receipt.Peer) || slices.Contains(m.audits.shutOut, receipt.Peer) {
			continue
		}
		receipt.Received = r.sealedTo.GetSealTime().AsTime()
		// The receipt's tag may be for another challenge than this round will have, so it gets an audit of its own.
		posted := rd.tasks[next.GetSlot()]
		t := &Task{Task: posted.Task, ID: posted.ID, Weights: posted.Weights, round: rd}
		t.Small = m.small()
		t.Add(receipt)
		m.setLatest(&Result{Task: t, Receipt: receipt})
	}
}
