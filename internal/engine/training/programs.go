package training

import "github.com/assay/assay/internal/engine/graph"

// A Recompute says whether a training task keeps its layers' activations for the backward pass, or computes them again.
// The choice changes no bit and no pay, so each Executor makes its own.
type Recompute int

// These are the choices of Recompute. Only a pretrained model has layers that can be computed again.
const (
	// ByMemory computes the activations again on a CPU if they would take over maxKeptBytes and the Machine has no
	// memory to spare for them, and on a device if it has no room for them.
	ByMemory Recompute = iota
	Always
	Never
)

const maxKeptBytes = 1 << 30

// hostPlan returns the training plan that a CPU runs by default, given its Machine's SpareBytes.
func (j *Job) hostPlan(spareBytes int64) *graph.Plan {
	kept := 4 * int64(j.train.ArenaSize)
	if kept <= maxKeptBytes || kept+j.BaseBytes()+j.StepBytes() <= spareBytes {
		return j.train
	}
	return j.lean
}

// load returns the program of the job's training or evaluation plan, and loads it if that has not happened yet.
func (x *Executor) load(plan *graph.Plan) (p graph.Program, err error) {
	if p := x.programs[plan]; p != nil {
		return p, nil
	}
	if plan == x.job.train {
		p, err = x.loadTraining()
	} else {
		p, err = x.loadWithBase(plan)
	}
	if err == nil {
		x.programs[plan] = p
	}
	return p, err
}

// loadTraining chooses between the job's two training plans.
func (x *Executor) loadTraining() (graph.Program, error) {
	j := x.job
	switch {
	case x.Recompute == Never || j.lean == j.train:
		return x.loadWithBase(j.train)
	case x.Recompute == Always:
		return x.loadWithBase(j.lean)
	case x.machine.Device == nil:
		return x.loadWithBase(j.hostPlan(x.machine.SpareBytes))
	}
	if err := x.openBase(j.train); err != nil {
		return nil, err
	}
	// The evaluation goes first, so that kept activations cannot take the room that it will need.
	if j.Data.Validation.Rows+j.Data.Test.Rows > 0 {
		if _, err := x.load(j.evaluate); err != nil {
			return nil, err
		}
	}
	if p, err := x.loadWithBase(j.train); err == nil {
		return p, nil
	}
	return x.loadWithBase(j.lean)
}

func (x *Executor) loadWithBase(plan *graph.Plan) (graph.Program, error) {
	if err := x.openBase(plan); err != nil {
		return nil, err
	}
	if x.base != nil {
		plan = plan.WithBase(x.base)
	}
	return x.machine.Load(plan)
}

// openBase gets the base, if the plan reads it and the executor does not have it yet.
func (x *Executor) openBase(plan *graph.Plan) (err error) {
	if len(plan.Frozen) == 0 || x.base != nil {
		return nil
	}
	var base *graph.Base
	if x.Base != nil {
		base, err = x.Base()
	} else {
		base, err = x.job.Model.BaseManifest().Load(x.fetch)
	}
	if err == nil {
		x.base = base
	}
	return err
}
