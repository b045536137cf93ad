package training

import (
	"errors"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/onnx"
)

const (
	weightsPort graph.Port = iota
	inputsPort
	targetsPort
	counterPort
	carriedPort // the values that one local step passes to the next
	factorsPort // the coefficients of a local step's optimizer
	positionsPort
	rangesPort
	divisorPort // what the sum of a batch's token losses is divided by
)

// A span is a contiguous range of the flat weight vector.
type span struct{ from, to int }

func (s span) of(weights []float32) []float32 { return weights[s.from:s.to] }

// A pass is the graph of the model and its loss on one batch.
type pass struct {
	graph.Graph
	onnx.Result
	tensors []graph.Value
	scores  graph.Value
	// objective, losses and weights have one value for each row. Training minimises objective, and reports losses,
	// which are in the labels' own units. The two differ only where labels are standardised.
	objective, losses, weights graph.Value
}

// newPass builds the graph of the model and its loss on a batch of so many rows.
func (j *Job) newPass(training bool, rows int) (p *pass, err error) {
	p = new(pass)
	g := &p.Graph
	if j.tunes() {
		j.addTokenLoss(p, training)
		return p, g.Err()
	}
	p.tensors = j.Model.Declare(g, weightsPort)
	call, labels := onnx.Call{
		X: g.Input(inputsPort, append(graph.Shape{rows}, j.Data.Shape...)), Tensors: p.tensors, Frozen: j.Frozen,
		Training: training, Seed: j.Seed, Steady: j.steady, Loss: j.Model.LossOutput,
	}, graph.None
	if j.Data.Targets > 0 {
		labels = g.Input(targetsPort, graph.Shape{rows, j.Data.Targets})
		call.Labels = func() graph.Value { return labels }
	}
	call.Counter = g.Input(counterPort, graph.Shape{graph.CounterSize})
	p.Result, err = j.Model.Apply(g, call)
	if err != nil {
		return nil, err
	} else if j.Loss.Kind == InGraph {
		return p, p.takeLoss(call.Loss)
	}
	p.scores, err = j.Loss.fit(g, Scores(j.Loss.Kind, p.Result), j.BatchSize, &j.Data.Layout)
	if err != nil {
		return nil, err
	}
	if len(j.Model.LabelScale) == 0 {
		p.losses, p.weights = j.Loss.byRow(g, p.scores, labels)
		p.objective = p.losses
		return p, g.Err()
	}
	scale := byLabel(g, j.Model.LabelScale)
	centred := g.Sub(labels, byLabel(g, j.Model.LabelShift))
	p.objective, p.weights = j.Loss.byRow(g, p.scores, g.Div(centred, scale))
	p.losses, _ = j.Loss.byRow(g, g.Mul(g.Reshape(p.scores, g.Shape(labels)), scale), centred)
	return p, g.Err()
}

// byLabel returns a constant with one value for each label of a row.
func byLabel(g *graph.Graph, values []float32) graph.Value {
	wide := make([]float64, len(values))
	for i, value := range values {
		wide[i] = float64(value)
	}
	return g.Constants(graph.Shape{len(values)}, wide)
}

// lossUnit returns the loss that is reported for a model that misses every label by one standardised unit.
func (j *Job) lossUnit() float32 {
	if len(j.Model.LabelScale) == 0 {
		return 1
	}
	scale := slices.Max(j.Model.LabelScale)
	if j.Loss.Kind == MSE {
		return scale * scale
	}
	return scale
}

// planTraining plans the graph of a training task. As in PyTorch, a tensor that the loss does not depend on is not
// trained. With recompute, the backward pass computes each layer's activations again.
func (j *Job) planTraining(recompute bool) error {
	p, err := j.newPass(true, j.BatchSize)
	if err != nil {
		return err
	}
	loss := p.Mean(p.objective, []int{0})
	if j.Loss.ClassWeights != nil {
		weight := p.Mean(p.weights, []int{0})
		loss = p.Div(loss, p.Add(weight, p.Map(graph.Equal, weight, p.Constant(0))))
	}
	var (
		outputs, tail []graph.Value
		spans         []span
		end           int
	)
	p.Recompute = recompute
	gradients := p.Gradients(loss, p.tensors)
	for i, gradient := range gradients {
		t := j.Model.Tensors[i]
		s := span{end, end + t.Shape.Size()}
		spans, end = append(spans, s), s.to
		if gradient == graph.None || t.Statistic || j.Frozen[i] {
			gradients[i] = graph.None
			continue
		}
		outputs, j.gradientSize = append(outputs, gradient), j.gradientSize+t.Shape.Size()
		if last := len(j.trained) - 1; last >= 0 && j.trained[last].to == s.from {
			j.trained[last].to = s.to
		} else {
			j.trained = append(j.trained, s)
		}
	}
	if len(outputs) == 0 && p.Err() == nil {
		return errors.New("the model has nothing to train: no tensor that is not frozen reaches the loss")
	}
	for _, s := range p.Statistics {
		if !j.Frozen[s.Tensor] {
			rate := s.Rate
			if j.Local.Steps > 1 { // as if every local step had seen the mean of the steps' statistics
				rate = 1 - kernel.Pow(1-rate, j.Local.Steps)
			}
			tail = append(tail, s.Value)
			j.statistics = append(j.statistics,
				statistic{span: spans[s.Tensor], rate: float32(rate), variance: s.Variance})
		}
	}
	if p.losses != p.objective {
		loss = p.Mean(p.losses, []int{0})
	}
	tail = append(tail, loss)
	for _, v := range tail {
		j.tailSize += p.Shape(v).Size()
	}
	outputs = append(outputs, tail...)
	if j.Local.Steps > 0 {
		outputs = j.localStep(p, gradients, tail)
	}
	j.train, err = p.Plan(outputs...)
	return err
}

func (j *Job) planEvaluation() error {
	if j.tunes() {
		return j.planTokenEvaluation()
	} else if j.Loss.Kind == InGraph {
		return j.planOwnLoss()
	}
	p, err := j.newPass(false, j.BatchSize)
	if err != nil {
		return err
	}
	j.outputs = p.Shape(p.scores)[2]
	j.evaluate, err = p.Plan(p.losses, p.weights, p.scores)
	return err
}
