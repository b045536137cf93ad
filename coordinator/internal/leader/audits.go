package leader

import (
	"context"
	"errors"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/referee"
)

// ask has a peer recompute a task.
func (j *job) ask(e *jobrun.Ask) {
	j.examinings[e] = j.leader.Fleet.Ask(j.fleetTask(e.Task), e.Challenge, e.Request, func(r *audit.Receipt) {
		j.examined(e, jobrun.Answered{Ask: e, Receipt: r})
	})
}

// recompute has the leader's child process recompute a task.
func (j *job) recompute(e *jobrun.Recompute) {
	weights, queue := e.Task.Weights.Tensor.(*fleet.Weights), j.opened.referee
	ctx, cancel := context.WithCancel(j.ctx)
	j.examinings[e] = cancel
	weights.Retain()
	j.leader.effects.Go(func() {
		defer cancel()
		result, err := queue.Recompute(ctx, referee.Order{
			Task: e.Task.Task, Weights: weights.Values.Reader(), WeightsHash: weights.Hash,
			Challenge: e.Challenge, Examiner: e.Examiner,
		})
		weights.Release()
		if result.GPUFailure != "" {
			j.log.Warn("refereeing on the CPU instead", "error", result.GPUFailure)
		}
		if p, isPanic := errors.AsType[*referee.Panic](err); isPanic {
			err = &jobrun.BugError{Panic: p.Text}
		}
		j.examined(e, jobrun.Recomputed{Recompute: e, Digest: result.Digest, OnCPU: result.OnCPU, Err: err})
	})
}

// examined gives the machine the answer to an Ask or a Recompute.
func (j *job) examined(of jobrun.Effect, answer jobrun.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.examinings, of)
	j.stepLocked(answer)
}

// recuse withdraws an Ask or a Recompute.
func (j *job) recuse(of jobrun.Effect) {
	j.examinings[of]()
	delete(j.examinings, of)
}
