package jobrun

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobproto"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// errUnsound means that nobody can be convicted, and that the task's result is unknown.
var errUnsound = errors.New("the operator's machines got two results for one task; their hardware may be faulty")

// audits is the state of a job's audits, which outlast its runs.
type audits struct {
	open []*Task // the tasks whose audits are under way, the oldest first
	// latest has each worker's last training task, until a referee is asked for it.
	latest map[string]*Result
	// spoiled counts the open audits that have found a wrong update in the model. No run begins until they are over.
	spoiled  int
	recalled bool     // whether the receipts that an earlier leader sealed have been read
	shutOut  []string // the peers that get no more tasks of the job
	doubted  []string // the referees that are no longer asked
}

// An inquiry is the state of one task's audit.
type inquiry struct {
	audit.Case
	open    bool
	asking  Effect  // the *Ask or *Recompute that is under way, or nil
	failure backoff // delays the next Recompute after one has failed
	// required is set while the task must not be sealed without a new verdict. The audit of a last task, isLast, is
	// not required of a job that is cancelled.
	required, isLast bool
	verdict          *audit.Verdict // the latest sound verdict, or nil
	punished         []string       // the peers for whom a conviction or a dismissal has been begun
	punishing        bool
	spoils           bool // whether the audit counts in audits.spoiled
}

// require asks for an audit without which the task is never sealed.
func (t *Task) require(refereed bool) {
	t.required = true
	t.Require(audit.Verified)
	if refereed {
		t.Require(audit.Refereed)
	}
}

// refutes reports whether the task's audit has found a result wrong.
func (t *Task) refutes(res *Result) bool {
	if t.verdict == nil {
		return false
	}
	return res.Hash != t.verdict.Truth.Hash && t.verdict.Refereed ||
		slices.ContainsFunc(t.verdict.Wrong, func(r audit.Receipt) bool { return r.Digest == res.Digest })
}

// unchecked reports whether the task's audit was given up although the task's seal depends on it.
func (t *Task) unchecked() bool { return t.required }

// examine takes a task's audit as far as it can go now. Call it whenever the task has a new result or a new need.
func (m *Machine) examine(t *Task) {
	if !t.Needed() || m.ending.late && !t.punishing || m.ended {
		return
	}
	if t.asking == nil && !t.punishing && !t.failure.waits(m.now) {
		if !t.open {
			t.Reopen()
		}
		if examiner, verdict := t.Next(); examiner != audit.Nobody {
			m.openAudit(t)
			m.ask(t, examiner)
		} else {
			m.conclude(t, verdict)
		}
	}
	t.required = t.required || t.open && t.Disputed()
	m.pickCandidate(t)
}

func (m *Machine) openAudit(t *Task) {
	if !t.open {
		t.open = true
		t.round.openAudits++
		m.audits.open = append(m.audits.open, t)
		m.hold(t.round.model)
	}
}

func (m *Machine) closeAudit(t *Task) {
	if !t.open {
		return
	}
	t.open = false
	t.round.openAudits--
	i := slices.Index(m.audits.open, t)
	m.audits.open = slices.Delete(m.audits.open, i, i+1)
	if t.spoils {
		t.spoils = false
		m.audits.spoiled--
	}
	m.letGo(t.round.model)
}

// ask has an examiner recompute a task.
func (m *Machine) ask(t *Task, examiner audit.Examiner) {
	request := schedule.Request{
		JobID: m.status().GetId(), Cost: m.plan.Operations(t.Task), Wait: m.plan.CPUTime,
		Excluded: slices.Concat(t.Signers(), m.audits.doubted),
	}
	switch examiner {
	case audit.Verifier:
		request.First, request.Else = schedule.Verifiers, schedule.Referees
	case audit.Referee:
		request.First = schedule.Referees
		if !m.leaderReferees() { // even a doubted referee is better than none
			request.Insist, request.Excluded = true, t.Signers()
		}
	case audit.CPUReferee:
		request.First = schedule.CPUReferees
	case audit.Witness:
		request.First, request.Else = schedule.Verifiers|schedule.Referees, schedule.Workers
	default:
		t.asking = &Recompute{Task: t, Challenge: t.Challenge(), Examiner: examiner}
		m.emit(t.asking)
		return
	}
	t.asking = &Ask{Task: t, Challenge: t.Challenge(), Request: request, examiner: examiner}
	m.emit(t.asking)
}

func (e Answered) apply(m *Machine) {
	t := e.Ask.Task
	if t.asking != e.Ask {
		return
	}
	t.asking = nil
	t.Asked(e.Ask.examiner, e.Receipt != nil)
	if e.Receipt != nil {
		receipt := *e.Receipt
		receipt.Received, receipt.Asked = m.now, true
		t.Add(receipt)
	}
	m.examine(t)
}

func (e Recomputed) apply(m *Machine) {
	t := e.Recompute.Task
	if t.asking != e.Recompute {
		return
	}
	t.asking = nil
	if _, isBug := errors.AsType[*BugError](e.Err); isBug {
		m.fail(e.Err)
	}
	if e.Err != nil {
		m.emit(Warning{fmt.Sprintf("cannot recompute a task of round %d", t.Round), e.Err})
		t.failure.fail(m.now, e.Err)
		t.Reopen()
		return
	}
	t.failure = backoff{}
	t.AddOwn(e.Digest, e.Recompute.Challenge != nil, e.OnCPU)
	m.examine(t)
}

// conclude acts on a verdict. The audit stays open until every wrong receipt has been dealt with.
func (m *Machine) conclude(t *Task, v audit.Verdict) {
	if v.Unsound { // work that is not settled must never be sealed, so it is done again
		m.audits.doubted = append(m.audits.doubted, v.Doubted...)
		t.Case = audit.Case{Small: t.Small}
		m.closeAudit(t)
		if t.round.run == m.run {
			m.fail(errUnsound)
		}
		return
	}
	if t.verdict == nil && m.auditRate() > 0 {
		m.totals.Audits++
	}
	t.verdict, t.required = &v, false
	if len(v.Wrong) > 0 {
		m.openAudit(t)
	}
	if t.accepted != nil && t.refutes(t.accepted) && !slices.Contains(t.punished, t.accepted.Peer) && !t.spoils {
		t.spoils = true
		m.audits.spoiled++
		if t.round.run == m.run {
			m.abandon()
		}
	}
	if !m.punish(t, v) {
		m.closeAudit(t)
	}
}

// punish begins to deal with the next peer whose receipt is wrong, and reports false if none is left. Verifiers come
// first, since a worker's conviction keeps the tasks that an unconvicted verifier has confirmed.
func (m *Machine) punish(t *Task, v audit.Verdict) bool {
	verifiersFirst := func(a, b audit.Receipt) int { return cmp.Compare(b.Role, a.Role) }
	for _, wrong := range slices.SortedStableFunc(slices.Values(v.Wrong), verifiersFirst) {
		if slices.Contains(t.punished, wrong.Peer) {
			continue
		}
		t.punished = append(t.punished, wrong.Peer)
		task := jobproto.TaskMessage(m.status().GetId(), t.Task, t.Weights.Hash)
		then := func() {
			t.punishing = false
			if m.ending.late {
				m.conclude(t, v)
			} else if !m.punish(t, v) {
				m.examine(t) // further receipts may have come meanwhile
			}
		}
		switch {
		case v.Unproved && wrong.Asked: // its result is in no model, and the referee may be the one at fault
			continue
		case m.auditRate() == 0:
			m.shutOut(wrong.Peer)
			continue
		case v.Unproved:
			m.shutOut(wrong.Peer)
			dismiss := &replicapb.Dismiss{JobId: task.GetJobId(), Peer: wrong.Peer, Task: task}
			command := &replicapb.Command{Kind: &replicapb.Command_Dismiss{Dismiss: dismiss}}
			m.attempt(&Commit{Command: command}, "shut a worker out", then)
		default:
			m.attempt(m.conviction(t, task, wrong, v), "convict a cheat", then)
		}
		t.punishing = true
		return true
	}
	return false
}

// conviction returns the effect that convicts the signer of a wrong receipt.
func (m *Machine) conviction(t *Task, task *assayv1.Task, wrong audit.Receipt, v audit.Verdict) *Convict {
	c := &replicapb.Convict{Peer: wrong.Peer, Role: wrong.Role, Evidence: &assayv1.Evidence{
		Job: m.start(), Task: task, Wrong: wrong.Proto(), TrueHash: v.Truth.Hash.Bytes(),
	}}
	for _, witness := range v.Right {
		c.Evidence.Witnesses = append(c.Evidence.Witnesses, witness.Proto())
	}
	if t.spoils && t.accepted.Peer == wrong.Peer {
		c.TouchedJobs = []string{task.GetJobId()}
	}
	return &Convict{Command: c, Weights: t.Weights, Signed: wrong.Received}
}

// start returns the first entry of the job's transcript.
func (m *Machine) start() *assayv1.JobStart {
	job := m.record.Job
	return &assayv1.JobStart{
		ClusterId: m.ClusterID, JobId: m.status().GetId(), Spec: job.GetSpec(),
		AuditCommitment: blob.Sum(job.GetAuditKey()).Bytes(),
	}
}

// shutOut gives some peers no more tasks of the job.
func (m *Machine) shutOut(peers ...string) {
	before := len(m.audits.shutOut)
	for _, peer := range peers {
		if !slices.Contains(m.audits.shutOut, peer) {
			m.audits.shutOut = append(m.audits.shutOut, peer)
		}
	}
	if len(m.audits.shutOut) > before && m.opened == held {
		m.emit(Shutout{slices.Clone(m.audits.shutOut)})
	}
}

// dropAudits gives up all of the job's audits, apart from those that have their proof in hand.
func (m *Machine) dropAudits() {
	for _, peer := range slices.Sorted(maps.Keys(m.audits.latest)) {
		m.letGo(m.audits.latest[peer].Task.round.model)
	}
	clear(m.audits.latest)
	for _, t := range slices.Clone(m.audits.open) {
		if t.asking != nil {
			m.emit(Recuse{t.asking})
			t.asking = nil
		}
		if !t.punishing {
			m.closeAudit(t)
		}
	}
}

// Touched reports whether the job's run rests on an unsealed update of a worker that nobody has confirmed or refereed.
// That worker's conviction must then rewind the job.
func (m *Machine) Touched(peer string) bool {
	r := m.run
	if r == nil || r.workers[peer] == nil {
		return false
	}
	rounds := r.unsealed()
	if r.round != nil {
		rounds = append(slices.Clip(rounds), r.round)
	}
	if r.choice != nil {
		rounds = append(rounds, r.choice.validation)
	}
	return slices.ContainsFunc(rounds, func(rd *round) bool {
		return slices.ContainsFunc(rd.tasks, func(t *Task) bool {
			res := t.accepted
			return res != nil && res.Peer == peer && !res.confirm && (t.verdict == nil || !t.verdict.Refereed)
		})
	})
}
