package jobrun

import (
	"maps"
	"slices"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A payroll adds up what one segment pays to each peer, and to the operator.
type payroll struct {
	run     *run
	segment *replicapb.Segment
	audited bool
	shares  map[string]*replicapb.Share
}

// pay adds the price of one computation of a task to a peer's share, and returns that share.
func (p payroll) pay(t *Task, to audit.Receipt) *replicapb.Share {
	share := p.shares[to.Peer]
	if share == nil {
		share = &replicapb.Share{
			Peer: to.Peer, Role: to.Role, Vouched: map[string]uint32{}, Confirmed: map[string]uint32{},
		}
		p.shares[to.Peer] = share
	}
	share.Pay += t.price
	p.segment.Fee += t.fee
	return share
}

// enter pays for a task and for its audit, and returns the task's record for the transcript.
func (p payroll) enter(t *Task) *assayv1.TaskRecord {
	res := t.accepted
	record := &assayv1.TaskRecord{Receipt: res.Proto(), Attempt: res.attempt, AuditRate: res.rate}
	worker := p.pay(t, res.Receipt)
	worker.Tasks++
	checkers := p.payCheckers(t)
	if t.verdict == nil || !p.audited {
		worker.Unaudited++
		return record
	}
	record.Refereed, record.AuditCause = t.verdict.Refereed, res.cause
	if res.cause == assayv1.AuditCause_AUDIT_CAUSE_UNSPECIFIED {
		record.AuditCause = assayv1.AuditCause_AUDIT_CAUSE_OTHER_RESULT
	}
	for _, c := range checkers {
		record.Confirmations = append(record.Confirmations, c.Proto())
	}
	switch {
	case t.verdict.Refereed:
	case res.confirm:
		worker.Confirmed[checkers[0].Peer]++
	default:
		worker.Vouched[checkers[0].Peer]++
	}
	return record
}

// payCheckers pays the verifiers and referees that got a task right, and returns their receipts.
//
// The quote covers two computations of each task. A third is paid from what other tasks have left of that, which is
// plenty unless nearly every task is audited. Referees come last, since they are the operator's own.
func (p payroll) payCheckers(t *Task) (checkers []audit.Receipt) {
	if !p.audited {
		return nil
	}
	p.run.spare += t.price + t.fee
	if t.verdict == nil {
		return nil
	}
	for _, referees := range []bool{false, true} {
		for _, c := range t.verdict.Right {
			known := slices.ContainsFunc(checkers, func(other audit.Receipt) bool { return other.Peer == c.Peer })
			if c.Role == assayv1.Role_ROLE_VERIFIER && c.Referee == referees && !known {
				checkers = append(checkers, c)
			}
		}
	}
	for _, c := range checkers {
		if p.run.spare >= t.price+t.fee {
			p.run.spare -= t.price + t.fee
			p.pay(t, c).Verified++
		}
	}
	return checkers
}

// close writes the shares into the segment.
func (p payroll) close() {
	for _, peer := range slices.Sorted(maps.Keys(p.shares)) {
		p.segment.Shares = append(p.segment.Shares, p.shares[peer])
	}
}

// payDropped pays for the rounds that a cancellation has left out of the model. A task whose audit never ended is not
// paid, since it may be wrong.
func (m *Machine) payDropped(p payroll, rounds []*round) {
	for _, rd := range rounds {
		for _, t := range rd.tasks {
			if t.unchecked() || !m.record.Upgraded {
				m.unpaid.of(t.accepted.Peer).Abandoned++
				continue
			}
			p.pay(t, t.accepted.Receipt).Dropped++
			p.payCheckers(t)
		}
	}
}

// unpaid counts, by worker id, the tasks that will never be sealed, so that a worker can be told why they were not
// paid.
type unpaid map[string]*assayv1.UnpaidTasks

// of returns a worker's counts, for the caller to add to.
func (u unpaid) of(peer string) *assayv1.UnpaidTasks {
	if u[peer] == nil {
		u[peer] = new(assayv1.UnpaidTasks)
	}
	return u[peer]
}

// abandon counts the accepted tasks of a round as abandoned.
func (u unpaid) abandon(rd *round) {
	for _, t := range rd.tasks {
		if t.accepted != nil {
			u.of(t.accepted.Peer).Abandoned++
		}
	}
}

func (u unpaid) add(other unpaid) {
	for peer, counts := range other {
		kept := u.of(peer)
		kept.Late += counts.GetLate()
		kept.Unusable += counts.GetUnusable()
		kept.Abandoned += counts.GetAbandoned()
	}
}
