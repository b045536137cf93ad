package training

import (
	"errors"

	"github.com/assay/assay/internal/engine/graph"
)

// Local configures local steps: each task takes Steps steps of its own optimizer, whose moments start at zero. With the
// zero Local, a task computes a single gradient.
type Local struct {
	Steps     int
	Optimizer Optimizer
	// Warmup is the number of steps at the start of each task over which the learning rate rises. Adam's first steps
	// from moments of zero have full size whatever the gradient, and a warm-up softens them.
	Warmup int
}

// Batches returns the number of batches that a slot reads in a round.
func (l Local) Batches() int { return max(l.Steps, 1) }

// localStep adds one optimizer step to the graph and returns the plan's outputs, which are arranged so that they can
// stay on a device between steps. The next contents of the weights port come first. The contents of the carried port
// follow: each trained tensor's moments, and the running sums of the update's tail.
func (j *Job) localStep(p *pass, gradients, tail []graph.Value) []graph.Value {
	var weights, carried []graph.Value
	o := j.Local.Optimizer
	factors := declareFactors(&p.Graph, factorsPort, o)
	for i, w := range p.tensors {
		if gradients[i] != graph.None {
			moments := make([]graph.Value, o.vectors())
			for k := range moments {
				moments[k] = p.Input(carriedPort, p.Shape(w))
			}
			w = o.describe(&p.Graph, factors, w, gradients[i], moments)
			carried = append(carried, moments...)
		}
		weights = append(weights, w)
	}
	for _, v := range tail {
		carried = append(carried, p.Add(p.Input(carriedPort, p.Shape(v)), v))
	}
	return append(weights, carried...)
}

// stepLocally runs a task's local steps, and writes the slot's update to result in float32.
func (x *Executor) stepLocally(weights []float32, t Task, result []float32) error {
	j, e := x.job, x.machine.Engine
	p, err := x.load(j.train)
	if err != nil {
		return err
	}
	x.stepped = resized(x.stepped, j.train.ResultSize)
	x.zeros = resized(x.zeros, j.train.PortSizes[carriedPort])
	if err := errors.Join(p.Set(weightsPort, weights), p.Set(carriedPort, x.zeros)); err != nil {
		return err
	}
	if err := x.advanceToLastStep(p, t); err != nil {
		return err
	}
	err = p.Run(x.stepped)
	for _, run := range j.trained {
		e.Sub(result[:run.to-run.from], run.of(weights), run.of(x.stepped))
		result = result[run.to-run.from:]
	}
	e.DivScalar(result, j.Tail(x.stepped), float32(j.Local.Steps))
	return err
}

// advanceToLastStep runs all of a task's local steps but the last, and sets the ports for the last.
func (x *Executor) advanceToLastStep(p graph.Program, t Task) error {
	local := x.job.Local
	for step := 1; ; step++ {
		if x.Interrupt != nil && x.Interrupt() != nil {
			return x.Interrupt()
		}
		factor := min(float64(step)/float64(local.Warmup+1), 1)
		err := errors.Join(p.Set(factorsPort, local.Optimizer.factors(step, factor)),
			x.feedSlot(p, t.Round*local.Steps+step-1, t.Index))
		if err != nil || step == local.Steps {
			return err
		} else if err := p.Advance(weightsPort, carriedPort); err != nil {
			return err
		}
	}
}
