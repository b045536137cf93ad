package training

import (
	"errors"
	"slices"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
)

// A Probe holds what a job's first round would compute from one batch, for a comparison with another program.
type Probe struct {
	// Loss is the batch's loss in training, and EvaluationLoss is its loss in an evaluation.
	Loss, EvaluationLoss float32
	// Gradients and Statistics are indexed by tensor. Statistics holds each running mean or variance after it has seen
	// the batch. An entry is nil for a tensor that has no gradient, or is no running statistic.
	Gradients, Statistics [][]float32
}

// Probe computes a Probe for each full batch of the test rows, in their order. It starts from the initial weights each
// time, and every random number is replaced by a fixed one.
func (j *Job) Probe(m Machine, fetch dataset.Fetch) (probes []Probe, err error) {
	if j.tunes() {
		return nil, errors.New("only an ONNX model or a built-in one can be probed")
	}
	c := j.Config
	c.steady, c.Local, c.Encoding, c.BucketSize, c.Slots = true, Local{}, nil, 1, 1
	j, err = NewJob(c)
	if err != nil {
		return nil, err
	}
	x, weights := j.NewExecutor(m, fetch), j.Model.Initial(j.Seed)
	defer x.Close()
	for first := 0; first+j.BatchSize <= j.Data.Test.Rows; first += j.BatchSize {
		rows := graph.Axes(first, first+j.BatchSize)
		feed := func(p graph.Program) error { return x.feed(p, dataset.Test, rows, 0, 0) }
		update, evaluated := make(Update, j.train.ResultSize), make([]float32, j.evaluate.ResultSize)
		err := errors.Join(x.run(j.train, weights, update, feed), x.run(j.evaluate, weights, evaluated, feed))
		if err != nil {
			return nil, err
		}
		p := j.readProbe(m, weights, update)
		p.EvaluationLoss = evaluated[0]
		if j.Loss.Kind != InGraph {
			p.EvaluationLoss = m.Engine.Sum(evaluated[:len(rows)]) / m.Engine.Sum(evaluated[len(rows):2*len(rows)])
		}
		probes = append(probes, p)
	}
	return probes, nil
}

// readProbe cuts a slot's update into the parts that belong to each tensor.
func (j *Job) readProbe(m Machine, weights []float32, update Update) Probe {
	p, moved, start := Probe{Loss: update[len(update)-1]}, slices.Clone(weights), 0
	j.NewStepper(m.Engine).track([]Update{update}, moved)
	for _, tensor := range j.Model.Split(moved) {
		holdsTensor := func(s span) bool { return s.from <= start && start < s.to }
		var gradient, tracked []float32
		if slices.ContainsFunc(j.trained, holdsTensor) {
			gradient, update = update[:len(tensor)], update[len(tensor):]
		}
		if slices.ContainsFunc(j.statistics, func(s statistic) bool { return holdsTensor(s.span) }) {
			tracked = tensor
		}
		p.Gradients, p.Statistics = append(p.Gradients, gradient), append(p.Statistics, tracked)
		start += len(tensor)
	}
	return p
}
