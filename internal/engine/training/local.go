package training

import (
	"errors"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
)

// Local configures local steps: each task takes Steps steps of its own optimizer, whose moments start at zero. With the
// zero Local, a task computes a single gradient.
type Local struct {
	Steps     int
	Optimizer Optimizer
}

// Batches returns the number of batches that a slot reads in a round.
func (l Local) Batches() int { return max(l.Steps, 1) }

// localStep adds one optimizer step to the graph and returns the plan's outputs, which are arranged so that they can
// stay on a device between steps. The next contents of the weights port come first. The contents of the carried port
// follow: each trained tensor's moments, and the running sums of the update's tail.
func (j *Job) localStep(p *pass, gradients, tail []graph.Value) []graph.Value {
	var (
		weights, carried, factors []graph.Value
		o                         = j.Local.Optimizer
	)
	for range o.factors(1) {
		factors = append(factors, p.Input(factorsPort, graph.Shape{}))
	}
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
	for step := 1; step <= j.Local.Steps && err == nil; step++ {
		if x.Interrupt != nil && x.Interrupt() != nil {
			return x.Interrupt()
		}
		if factors := j.Local.Optimizer.factors(step); len(factors) > 0 {
			err = p.Set(factorsPort, factors)
		}
		err = errors.Join(err, x.feedSlot(p, t.Round*j.Local.Steps+step-1, t.Index))
		if err != nil {
			break
		}
		if step < j.Local.Steps {
			err = p.Advance(weightsPort, carriedPort)
		} else {
			err = p.Run(x.stepped)
		}
	}
	for _, run := range j.trained {
		e.Sub(result[:run.to-run.from], run.of(weights), run.of(x.stepped))
		result = result[run.to-run.from:]
	}
	e.DivScalar(result, j.Tail(x.stepped), float32(j.Local.Steps))
	return err
}

// The methods below express the optimizers' kernels in graph operators, and give the same bits as the kernels.

func (SGD) factors(int) []float32 { return nil }

func (o SGD) describe(g *graph.Graph, _ []graph.Value, w, gradient graph.Value, moments []graph.Value) graph.Value {
	step := decayed(g, gradient, w, o.WeightDecay)
	if o.Momentum != 0 {
		moments[0] = flushed(g, g.Add(g.Scale(moments[0], o.Momentum), step))
		if o.Nesterov {
			step = g.Add(step, g.Scale(moments[0], o.Momentum))
		} else {
			step = moments[0]
		}
	}
	return g.Sub(w, g.Scale(step, o.Rate))
}

func (o Adam) factors(t int) []float32 {
	c := o.coefficients(t, 1)
	return []float32{c.Rate, c.RootCorrection}
}

func (o Adam) describe(
	g *graph.Graph, factors []graph.Value, w, gradient graph.Value, moments []graph.Value,
) graph.Value {
	c, rate, rootCorrection := o.coefficients(1, 1), factors[0], factors[1]
	gradient = decayed(g, gradient, w, float64(c.WeightDecay))
	moments[0] = flushed(g, g.Add(g.Scale(moments[0], float64(c.Beta1)), g.Scale(gradient, float64(c.Rest1))))
	moments[1] = flushed(g, g.Add(
		g.Scale(moments[1], float64(c.Beta2)), g.Scale(g.Mul(gradient, gradient), float64(c.Rest2))))
	root := g.Mul(g.Map(graph.Sqrt, moments[1]), rootCorrection)
	step := g.Div(moments[0], g.Add(root, g.Constant(float64(c.Epsilon))))
	return g.Sub(g.Scale(w, float64(c.Shrink)), g.Mul(step, rate))
}

func decayed(g *graph.Graph, gradient, w graph.Value, decay float64) graph.Value {
	if decay == 0 {
		return gradient
	}
	return g.Add(gradient, g.Scale(w, decay))
}

func flushed(g *graph.Graph, x graph.Value) graph.Value {
	below := g.Map(graph.Less, x, g.Constant(kernel.LeastMoment))
	above := g.Map(graph.Less, g.Constant(-kernel.LeastMoment), x)
	tiny := g.Mul(below, above)
	return g.Map(graph.Where, tiny, g.Constant(0), x)
}
