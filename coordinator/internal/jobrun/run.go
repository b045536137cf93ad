package jobrun

import (
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/pricing"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/guard"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A run is one attempt to train a job from a checkpoint. It lasts until the job ends, is rewound or paused, gives its
// memory back, or meets an error.
type run struct {
	record            *replicapb.Job // the job's record when the run began
	rewinds, restarts uint32

	progress Progress
	model    *model  // the weights of progress, or nil until they are loaded
	round    *round  // the round that is being computed or stepped, or nil
	last     *round  // the last finished round, whose weights are kept for audits
	choice   *choice // nil unless the kept model is being tested
	// readySince is when the last round was stepped, and pace is how long that round took. postedAt is when a round was
	// last begun.
	readySince, postedAt time.Time
	pace                 time.Duration
	stop                 *stop // nil while the run begins further rounds

	// segments counts the job's sealed segments, and sealedTo is the last of them, or nil.
	segments uint32
	sealedTo *replicapb.Segment
	sealing  *segment // the closed segment that is not sealed yet, or nil
	open     []*round // the finished rounds that are in no segment yet
	openedAt time.Time
	// storeTime is how long the last segment took to store.
	storeTime time.Duration

	// unreserved is the escrow that is sure to be left once every task that has been handed out is paid. spare is what
	// was reserved for audits that were not needed.
	unreserved, spare uint64

	workers map[string]*worker
	watch   audit.Watch
	guard   guard.Guard
	samples []guardSample
}

// A worker is what a run knows of one worker.
type worker struct {
	tasks      uint64 // how many of the worker's tasks the job has accepted
	audited    uint64 // how many of the key's tasks have been audited or confirmed, in all jobs
	unsealed   uint64 // the worker's unsealed pay, which adds to its bond
	suspicions audit.Backoff
}

// A model is weights that the machine holds for as long as a round, an audit or a worker's last task needs them.
type model struct {
	Weights
	holds int
}

// adopt takes over the reference to weights that an event has brought, and holds them once.
func (m *Machine) adopt(w Weights) *model {
	m.models++
	return &model{Weights: w, holds: 1}
}

func (m *Machine) hold(w *model) {
	if w.holds == 0 {
		m.models++
		m.emit(Retain{w.Tensor})
	}
	w.holds++
}

func (m *Machine) letGo(w *model) {
	if w == nil {
		return
	}
	w.holds--
	if w.holds == 0 {
		m.models--
		m.release(w.Tensor)
	}
}

// begin starts a run from the replicated state. A run of a cancelled job loads nothing, so that even a job that cannot
// be loaded can be ended.
func (m *Machine) begin() bool {
	if m.trainee != nil {
		return false
	}
	job := m.record.Job
	r := &run{
		record: job, rewinds: m.status().GetRewinds(), restarts: m.runs,
		segments: job.GetSegments(), sealedTo: m.record.Last, unreserved: m.record.Escrow,
		workers: map[string]*worker{},
	}
	m.run, m.runs = r, m.runs+1
	if m.ending.reason == "" {
		m.trainee = r
		m.emit(Load{From: r.sealedTo})
	}
	return true
}

// trained ends a Load, Step, Choose, Evaluate or Checkpoint. It returns the run that the effect was for, or nil if the
// effect has failed or its run has been dropped meanwhile.
func (m *Machine) trained(err error) *run {
	r := m.trainee
	m.trainee = nil
	if r != m.run {
		return nil
	} else if err != nil {
		m.fail(err)
		return nil
	}
	return r
}

func (e Loaded) apply(m *Machine) {
	r := m.trained(e.Err)
	if r == nil {
		m.release(e.Weights.Tensor)
		return
	}
	r.progress, r.model = e.Progress, m.adopt(e.Weights)
	r.readySince, r.openedAt, m.setback.err = m.now, m.now, nil
	if e.Diverged != nil {
		m.stopForDivergence(r, e.Diverged)
	}
}

// abandon drops the job's run with all of its unsealed work. The run's open audits go on, because a rewind for one
// cheat must not let another cheat off.
func (m *Machine) abandon() {
	r := m.run
	if r == nil {
		return
	}
	m.run = nil
	m.dropRound(r)
	for _, rd := range r.unsealed() {
		m.unpaid.abandon(rd)
	}
	m.dropSegment(r)
	if r.stop != nil && r.stop.commit != nil {
		m.giveUp(r.stop.commit)
	}
	m.letGo(r.model)
	if r.last != nil {
		m.letGo(r.last.model)
	}
}

// unsealed returns the finished rounds that are not sealed yet.
func (r *run) unsealed() []*round {
	if r.sealing == nil {
		return r.open
	}
	return slices.Concat(r.sealing.rounds, r.open)
}

// advanceRun is advance for a job that has a run.
func (m *Machine) advanceRun(r *run) bool {
	if m.stopIfAsked(r) || m.advanceSeal(r) {
		return true
	}
	switch rd := r.round; {
	case rd == nil && r.stop == nil && r.model != nil && !m.mustStop() && m.beginRound(r):
		return true
	case m.trainee != nil:
		return false
	case rd != nil && rd.missing == 0:
		m.step(r, rd)
		return false
	case r.stop != nil:
		return m.advanceStop(r)
	case m.segmentIsDue(r):
		m.closeSegment(r, nil)
		return true
	}
	return false
}

// awaitsAudits reports whether so many rounds' weights are kept for audits that training must wait.
func (m *Machine) awaitsAudits() bool {
	const ownModels = 2 // those of the next round and of the last
	return m.models-ownModels >= m.plan.MostAwaited
}

// beginRound posts the tasks of the next round or of the evaluation, unless training must wait.
func (m *Machine) beginRound(r *run) bool {
	evaluates := !m.trains(r)
	if !m.staffed || m.failing() != nil || len(r.open) >= maxSegmentRounds && !evaluates {
		return false
	} else if m.awaitsAudits() {
		m.refereeLatest(func(latest *Result) bool { return latest.Task.round != r.last })
		return false
	}
	var tasks, paidFor []training.Task
	number := r.progress.Round
	if evaluates {
		number = m.plan.Rounds
		tasks, paidFor = m.evaluationTasks(r)
	} else {
		tasks = m.plan.Round(number, r.progress.Exponent)
		paidFor = tasks
	}
	// Money is reserved as if every task were audited, so no work is ever done that cannot be paid for.
	cost := pricing.TariffOf(r.record).MaxCost(m.plan.Job, paidFor)
	if cost > r.unreserved {
		m.stopRun(r, &stop{needed: cost})
		return true
	}
	r.unreserved -= cost
	m.postRound(r, number, r.model, tasks)
	return true
}

// step has the updates of a complete round aggregated, or those of the evaluation summed up.
func (m *Machine) step(r *run, rd *round) {
	updates := make([]Tensor, len(rd.tasks))
	for i, t := range rd.tasks {
		updates[i], t.accepted.update = t.accepted.update, nil
	}
	m.trainee = r
	switch {
	case rd.number < m.plan.Rounds:
		m.emit(Step{updates})
	case m.plan.KeepBest && r.choice == nil:
		m.emit(Choose{updates})
	default:
		m.emit(Evaluate{updates})
	}
}

func (e Stepped) apply(m *Machine) {
	r := m.trained(e.Err)
	if r == nil {
		m.release(e.Weights.Tensor)
		return
	}
	rd := r.round
	m.letGo(r.model)
	r.progress, r.model = e.Progress, m.adopt(e.Weights)
	for _, slot := range e.Kept {
		rd.kept = append(rd.kept, uint32(slot))
	}
	if v := e.Validation; m.plan.Validates(rd.number) && e.Diverged == nil {
		rd.validation = &assayv1.Validation{Round: uint32(rd.number), Loss: v.Loss, Accuracy: v.Accuracy}
	}
	m.countRound(r)
	m.finishRound(r, rd, r.model)
	m.auditSuspects(r, rd)
	if e.Measures != nil {
		m.guardRound(r, rd, e.Measures)
	}
	if s := r.sealing; s != nil {
		m.coverLastTasks(r, s)
	}
	if e.Diverged != nil {
		m.stopForDivergence(r, e.Diverged)
	}
}

// countRound adds a round's rows and time to the job's totals. The time spent waiting for workers does not count.
func (m *Machine) countRound(r *run) {
	began := r.readySince
	if m.staffed && m.staffedSince.After(began) {
		began = m.staffedSince
	}
	r.pace, r.readySince = m.now.Sub(began), m.now
	rows := m.plan.RowsPerRound()
	m.totals.Samples += uint64(rows)
	m.totals.Tokens = uint64(m.plan.TokensPerRound() * float64(m.totals.GetSamples()) / float64(rows))
	m.totals.TrainingNanos += r.pace.Nanoseconds()
}

// finishRound records the weights that a round has led to, and queues the round for the next segment.
func (m *Machine) finishRound(r *run, rd *round, result *model) {
	rd.loss, rd.modelHash = r.progress.Loss, result.Hash
	if r.last != nil {
		m.letGo(r.last.model)
	}
	r.round, r.last, r.open = nil, rd, append(r.open, rd)
}

// stopForDivergence ends a job that has diverged. If a cheat that no audit caught may be the cause, the heal window is
// first run again with every task audited.
func (m *Machine) stopForDivergence(r *run, d *training.DivergedError) {
	s := &stop{diverged: true}
	if m.auditRate() > 0 && uint32(d.Round) >= r.record.GetScrutinyRounds() {
		m.emit(Warning{"rerunning the heal window with every task audited", d})
		s.rerun = &replicapb.Rerun{JobId: m.status().GetId(), Rewinds: r.rewinds, Round: uint32(d.Round)}
	} else {
		s.outcome = &assayv1.Outcome{State: assayv1.JobState_JOB_STATE_FAILED, Reason: d.Error()}
	}
	m.stopRun(r, s)
}
