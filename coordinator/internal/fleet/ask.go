package fleet

import (
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/engine/codec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A question is one call of Ask.
type question struct {
	task      *Task
	challenge *codec.Challenge // nil unless the audit wants the update's tag
	answer    func(*audit.Receipt)
}

// Ask has a peer recompute a task for an audit. The peer sends only the update's hash, and its tag if there is a
// challenge. It learns nothing of who else computed the task, or of their results.
//
// answer is called on another goroutine, with the peer's receipt, or with nil if no peer was to be had. The caller must
// hold the task's weights until then, or until it has called withdraw.
func (f *Fleet) Ask(
	task *Task, challenge *codec.Challenge, r schedule.Request, answer func(*audit.Receipt),
) (withdraw func()) {
	q := &question{task: task, challenge: challenge, answer: answer}
	f.change(func() { f.docket.Ask(r, q) })
	return func() { f.change(func() { f.docket.Withdraw(q) }) }
}

// assignAudits sends out every audit that can go out now. The caller holds the fleet's lock.
func (f *Fleet) assignAudits(now time.Time) {
	assignments, unserved := f.docket.Assign(now, f.dice, f.board.Patience)
	for _, next := range assignments {
		f.sessions[next.Worker].assign(&assignment{task: next.Task.task, question: next.Task})
	}
	if len(unserved) > 0 && f.term.Err() == nil {
		f.streams.Go(func() {
			for _, q := range unserved {
				q.answer(nil)
			}
		})
	}
}

// examinerKind returns the kind of examiner that a peer is, or 0 for a relay. The caller holds the fleet's lock.
func (s *session) examinerKind() schedule.Kind {
	switch {
	case s.role == assayv1.Role_ROLE_WORKER:
		return schedule.Workers
	case s.role != assayv1.Role_ROLE_VERIFIER:
		return 0
	case !s.referee:
		return schedule.Verifiers
	case s.onCPU:
		return schedule.CPUReferees
	}
	return schedule.GPUReferees
}

// HasReferee reports whether a connected referee takes a job.
func (f *Fleet) HasReferee(j *Job) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.sessions {
		if s.referee && s.takes(j.ID) {
			return true
		}
	}
	return false
}

// RefereeQueue returns how many of a job's tasks wait for a referee to be free.
func (f *Fleet) RefereeQueue(jobID string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.docket.Waiting(jobID)
}
