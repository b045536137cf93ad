package jobrun

import (
	"slices"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/pricing"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A round collects the results of one training round's tasks, or of the final evaluation's.
type round struct {
	run              *run
	number, exponent int
	model            *model
	tasks            []*Task
	missing          int
	over             bool // set when the round takes no more updates
	openAudits       int

	// These fields are set when the round is finished.
	kept       []uint32
	loss       float32
	modelHash  blob.Hash
	validation *assayv1.Validation // nil unless the round was validated
	keptRound  int                 // 0 unless the round has tested the best model
}

// A Task is one task of one run. Its exported fields never change.
type Task struct {
	training.Task
	ID      blob.Hash
	Weights Weights

	round      *round
	bucket     *Bucket // nil unless a relay may sum the task's gradient
	price, fee uint64
	attempts   uint32  // how many results have been drawn for an audit
	accepted   *Result // the result that counts
	// candidates have been uploaded, and wait to be confirmed.
	candidates []*Result
	inquiry
}

// A Result is a worker's signed receipt for a task, with the way to its update. The caller sets the exported fields.
type Result struct {
	Task *Task
	audit.Receipt
	Standing Standing
	// Held says that the worker has sent its gradient to a relay, and keeps the update for a Fetch.
	Held bool
	// Stale says that the task's weights are gone, so that the task can no longer be audited.
	Stale bool
	// Handle is for the caller's own use.
	Handle any

	attempt  *assayv1.Attempt
	rate     float64
	cause    assayv1.AuditCause
	confirm  bool // whether the update may be used only once another machine agrees
	decides  bool // the same for a piece of a validation that decides the model, whose worker need not be new
	empty    bool
	promised bool
	update   Tensor
	norm     float64
}

// postRound begins a round, whose tasks start from the weights w.
func (m *Machine) postRound(r *run, number int, w *model, tasks []training.Task) {
	rd := &round{run: r, number: number, exponent: r.progress.Exponent, model: w, missing: len(tasks)}
	r.round, r.postedAt = rd, m.now
	m.hold(rd.model)
	tariff := pricing.TariffOf(r.record)
	for i, task := range tasks {
		t := &Task{Task: task, ID: task.ID(m.plan.Key, w.Hash), Weights: w.Weights, round: rd}
		t.Small = m.small()
		if i > 0 && task.Split == dataset.Train { // all slots cost the same
			t.price, t.fee = rd.tasks[0].price, rd.tasks[0].fee
		} else {
			t.price, t.fee = tariff.TaskCost(m.plan.Job, task)
		}
		rd.tasks = append(rd.tasks, t)
	}
	if len(tasks) > 0 {
		m.emit(Post{Tasks: rd.tasks, Buckets: m.bucketsOf(rd)})
		m.recallNextReceipts(r, rd)
	}
}

// dropRound abandons the round that is being computed, if there is one.
func (m *Machine) dropRound(r *run) {
	rd := r.round
	if rd == nil {
		return
	}
	r.round = nil
	m.dropChoice(r)
	m.endRound(rd)
	m.unpaid.abandon(rd)
	for _, t := range rd.tasks {
		if t.accepted != nil {
			m.discard(t.accepted)
		}
		for _, res := range slices.Concat(t.candidates, t.bucket.take(t)) {
			m.unpaid.of(res.Peer).Abandoned++
			m.discard(res)
		}
		t.candidates = nil
	}
	m.letGo(rd.model)
}

// endRound stops handing out a round's tasks.
func (m *Machine) endRound(rd *round) {
	if !rd.over {
		rd.over = true
		m.emit(Withdraw{rd.tasks})
	}
}

func (m *Machine) discard(res *Result) {
	m.release(res.update)
	res.update = nil
}

func (e Assigned) apply(m *Machine) {
	if t := e.Task; !t.round.over && t.accepted == nil && m.mustConfirm(t, e.Peer, e.Standing) {
		m.emit(Direct{})
		t.Require(audit.Verified)
		m.examine(t)
	}
}

func (e Received) apply(m *Machine) {
	res, t := e.Result, e.Result.Task
	res.Received = m.now
	switch {
	case t.round.over || t.accepted != nil:
		// If this result differs from another, one of the two is wrong.
		if !res.Stale && m.memory == held && m.auditRate() > 0 {
			t.Add(res.Receipt)
			m.examine(t)
		}
		m.comeLate(res)
	case t.bucket == nil || !m.holdForSum(res):
		if res.Held { // the worker's stream must be free to bring the update
			m.promise(res)
		}
		m.fetch(res)
	}
}

// fetch draws a result for an audit, now that its worker is bound to a hash, and asks for the result's update.
func (m *Machine) fetch(res *Result) {
	m.draw(res)
	if m.plan.Decides(res.Task.Task) {
		m.auditDeciding(res)
	}
	if res.Task.round.over { // the receipt has settled an audit, and with it the round
		m.comeLate(res)
	} else {
		m.emit(Fetch{res})
	}
}

// answer tells the schedule what became of a result, unless it has been told already.
func (m *Machine) answer(res *Result, a schedule.Answer) {
	if !res.promised {
		m.emit(Answer{res, a})
	}
}

// promise tells the schedule that a result's task is done, although the result cannot be used yet.
func (m *Machine) promise(res *Result) {
	if !res.promised {
		m.answer(res, schedule.Delivered)
		res.promised = true
	}
}

// comeLate drops a result that is not needed.
func (m *Machine) comeLate(res *Result) {
	if res.Task.accepted != nil {
		m.unpaid.of(res.Peer).Late++
	} else {
		m.unpaid.of(res.Peer).Abandoned++
	}
	m.answer(res, schedule.Late)
	m.discard(res)
}

// reject drops a result that is of no use. If the schedule took the task for done, the task is posted again.
func (m *Machine) reject(res *Result) {
	t := res.Task
	m.unpaid.of(res.Peer).Unusable++
	m.answer(res, schedule.Failed)
	m.discard(res)
	if res.promised && len(t.candidates) == 0 { // a held update may never come, so none is waited for
		m.repost(t)
	}
}

func (m *Machine) repost(t *Task) {
	if !t.round.over && t.accepted == nil {
		m.emit(Post{Tasks: []*Task{t}})
	}
}

func (e Overdue) apply(m *Machine) { m.repost(e.Result.Task) }

func (e Uploaded) apply(m *Machine) {
	res, t := e.Result, e.Result.Task
	res.update, res.norm, res.empty = e.Update, e.SquaredNorm, e.Empty
	switch {
	case t.round.over || t.accepted != nil:
		m.comeLate(res)
	case e.Blameless:
		m.answer(res, schedule.Returned)
		m.fail(e.Err)
	case e.Err != nil:
		m.emit(Warning{"an update of worker " + res.Peer + " is unusable", e.Err})
		m.suspect(res, true)
		m.reject(res)
	case t.refutes(res): // the audit was quicker than the upload
		m.reject(res)
	case res.confirm || res.decides || res.empty:
		// An empty update would end the job, so it takes as much proof as a conviction, even in a job without audits.
		if res.empty {
			t.Add(res.Receipt)
			t.Require(audit.Refereed | audit.Proved)
		}
		m.promise(res)
		t.candidates = append(t.candidates, res)
		m.examine(t)
	default:
		m.accept(res)
	}
}

// pickCandidate accepts the first of a task's candidates that has been confirmed, and drops those that are wrong.
func (m *Machine) pickCandidate(t *Task) {
	for _, res := range slices.Clone(t.candidates) {
		judged := t.verdict != nil && t.asking == nil && !t.failure.waits(m.now)
		confirmed := judged && !t.refutes(res) || !res.empty && t.Confirmed()
		if t.accepted != nil || !confirmed && !t.refutes(res) {
			continue
		}
		t.candidates = slices.DeleteFunc(t.candidates, func(other *Result) bool { return other == res })
		if confirmed {
			m.accept(res)
		} else {
			m.reject(res)
		}
	}
}

// accept makes a result the one that counts for its task.
func (m *Machine) accept(res *Result) {
	t, rd := res.Task, res.Task.round
	t.accepted = res
	m.answer(res, schedule.Delivered)
	for _, other := range t.candidates {
		m.comeLate(other)
	}
	t.candidates = nil
	w := rd.run.worker(res.Peer, res.Standing)
	w.tasks++
	w.unsealed += t.price
	if res.cause == assayv1.AuditCause_AUDIT_CAUSE_DRAW {
		w.audited++
	}
	m.totals.Tasks++
	if t.Split == dataset.Train && m.auditRate() > 0 {
		m.setLatest(res)
	}
	rd.missing--
	if rd.missing == 0 {
		m.endRound(rd)
	}
}

// worker returns what the run knows of a worker, and starts that record if the worker is new to the run.
func (r *run) worker(peer string, s Standing) *worker {
	w := r.workers[peer]
	if w == nil {
		w = &worker{tasks: r.record.GetContributors()[peer].GetTasks()}
		r.workers[peer] = w
	}
	w.audited = max(w.audited, s.Audited)
	return w
}
