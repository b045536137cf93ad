package leader

import (
	"context"
	"errors"
	"sync"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A panel recomputes one task for an audit, on peers or on the leader's referee. It implements audit.Panel.
type panel struct {
	leader    *Leader
	task      *fleet.Task
	challenge *codec.Challenge // nil unless the task's receipts have tags
}

// Ask has a random peer of this role recompute the panel's task.
func (p panel) Ask(ctx context.Context, role assayv1.Role, excluded []string) (audit.Receipt, bool) {
	return p.leader.Fleet.Ask(ctx, p.task, p.challenge, role, excluded)
}

// OnDevice reports whether the leader referees on a GPU.
func (p panel) OnDevice() bool { return p.leader.Device != nil }

// Referee recomputes the panel's task on the leader, and falls back on the CPU if the GPU fails. If second is set, it
// uses other kernels than the first computation did.
func (p panel) Referee(ctx context.Context, second bool) (audit.Digest, error) {
	l, job := p.leader, p.task.Job
	l.referee.mu.Lock()
	defer l.referee.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return audit.Digest{}, err
	}
	weights, err := p.task.Weights.Values()
	if err != nil {
		return audit.Digest{}, err
	}
	if l.referee.job != job {
		l.referee.drop()
		l.referee.job, l.referee.executor = job, l.newExecutor(l.Term, job, l.Machine)
	}
	var update training.Update
	run := func(x *leasingExecutor) error {
		x.Interrupt = ctx.Err
		bug := contain(func() { update, err = x.Run(weights, p.task.Task, nil) })
		return errors.Join(bug, err)
	}
	machine := l.Fallback()
	if !second {
		failure := run(l.referee.executor)
		if failure == nil || !p.OnDevice() {
			return p.resultOf(update), failure
		} else if !l.referee.onCPU {
			l.Log.Warn("refereeing on the CPU instead", "job", job.ID, "error", failure)
		}
		l.referee.onCPU = true
	} else if l.referee.onCPU {
		machine = machine.Fallback()
	}
	other := l.newExecutor(ctx, job, machine)
	defer other.Close()
	err = run(other)
	return p.resultOf(update), err
}

// resultOf returns an update's hash, and its tag if the panel has a challenge.
func (p panel) resultOf(update training.Update) audit.Digest {
	r := audit.Digest{Hash: training.Hash(update)}
	if p.challenge != nil {
		r.Tag = p.task.Job.Tag(update, *p.challenge)
	}
	return r
}

// A referee holds the executor on which the leader recomputes tasks. It computes one task at a time, which leaves the
// leader's cores to the rounds and to Raft. It keeps the buffers of the job that it served last.
type referee struct {
	mu       sync.Mutex
	job      *fleet.Job
	executor *leasingExecutor
	onCPU    bool // set once the GPU has failed on a task of this job
}

// forget frees the referee's buffers if they belong to this job.
func (r *referee) forget(job *fleet.Job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.job == job {
		r.drop()
	}
}

// drop frees the referee's buffers. The caller must hold the referee's lock.
func (r *referee) drop() {
	if r.executor != nil {
		r.executor.Close()
	}
	r.job, r.executor, r.onCPU = nil, nil, false
}
