package jobrun

import (
	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// This file takes a job through the evaluation that follows its training. The evaluation is one round, or two in a job
// that keeps its best model: the last validation, and then the test of the kept model. Each has the job's full length
// as its number, even if the job has run out of patience earlier.

// A choice is the result of the last validation. It is sealed together with the test that follows it, or not at all, so
// that every checkpoint is one from which the evaluation begins anew.
type choice struct {
	validation *round
	kept       *model
	round      int // how many rounds the kept model had been trained for
}

// trains reports whether the run has more rounds to train.
func (m *Machine) trains(r *run) bool {
	return r.progress.Round < m.plan.Rounds && !r.progress.OutOfPatience
}

// evaluationTasks returns the tasks that begin the evaluation, and all tasks of the evaluation.
func (m *Machine) evaluationTasks(r *run) (first, all []training.Task) {
	if !m.plan.KeepBest {
		all = m.plan.Evaluation()
		return all, all
	}
	first = m.plan.LastValidation(r.progress.Round)
	return first, append(m.plan.Test(), first...)
}

// auditDeciding has a piece of a validation that decides the model recomputed before its update is used. A referee must
// agree before the seal, since no aggregation rule bounds what a wrong score does. That holds without audits too.
func (m *Machine) auditDeciding(res *Result) {
	t := res.Task
	if res.cause == assayv1.AuditCause_AUDIT_CAUSE_UNSPECIFIED {
		res.cause = assayv1.AuditCause_AUDIT_CAUSE_VALIDATION
	}
	res.decides, t.required = true, true
	t.Add(res.Receipt)
	t.Require(audit.Refereed)
	m.examine(t)
}

func (e Chosen) apply(m *Machine) {
	r := m.trained(e.Err)
	if r == nil {
		m.release(e.Weights.Tensor)
		return
	}
	rd := r.round
	rd.loss, rd.modelHash = r.progress.Loss, e.Weights.Hash
	if v := e.Last; v != nil {
		rd.validation = &assayv1.Validation{Round: uint32(rd.number), Loss: v.Loss, Accuracy: v.Accuracy}
	}
	r.choice = &choice{validation: rd, kept: m.adopt(e.Weights), round: e.Round}
	m.letGo(rd.model)
	m.postRound(r, m.plan.Rounds, r.choice.kept, m.plan.Test())
}

// dropChoice abandons the last validation, if its test has not finished.
func (m *Machine) dropChoice(r *run) {
	if c := r.choice; c != nil {
		r.choice = nil
		m.unpaid.abandon(c.validation)
		m.letGo(c.kept)
	}
}

func (e Evaluated) apply(m *Machine) {
	r := m.trained(e.Err)
	if r == nil {
		return
	}
	rd := r.round
	if c := r.choice; c != nil {
		r.choice, r.open, rd.keptRound = nil, append(r.open, c.validation), c.round
		m.letGo(c.kept) // the round still holds it
	}
	m.finishRound(r, rd, rd.model)
	if e.Diverged != nil {
		m.stopForDivergence(r, e.Diverged)
	} else {
		m.stopRun(r, &stop{outcome: e.Outcome})
	}
}
