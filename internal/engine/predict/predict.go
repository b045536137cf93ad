// Package predict runs a trained model on new inputs, with the arithmetic that trained it.
package predict

import (
	"cmp"
	"errors"
	"slices"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/random"
	"github.com/assay/assay/internal/engine/training"
)

const (
	weightsPort graph.Port = iota
	inputsPort
)

// A Predictor runs a model on one row at a time. It is not safe for concurrent use, and must be closed after use.
type Predictor struct {
	*model.Model
	graph.Program
	machine         training.Machine
	mayMix          bool // whether other rows of a batch may affect the first row's outputs
	engine          *kernel.Engine
	inputs, outputs []float32 // a whole batch, of which only the first row is used
	perLabel        int       // the number of outputs for each label
}

// New returns a Predictor for a model.onnx that Assay wrote.
func New(file []byte, machine training.Machine) (*Predictor, error) {
	m, err := model.FromONNX(file)
	if err != nil {
		return nil, err
	}
	return Of(m, machine)
}

// Of returns a Predictor for an imported model, using the model's initial weights.
func Of(m *model.Model, machine training.Machine) (*Predictor, error) {
	if len(m.Data.Fields) > 1 || m.LossOutput != "" {
		return nil, errors.New("the model has several inputs or a loss of its own, so Assay cannot read rows for it, " +
			"or tell what its outputs mean; run it in PyTorch, or run its model.onnx in any ONNX runtime")
	}
	p := &Predictor{Model: m, machine: machine, engine: machine.Engine}
	plan, err := p.plan(max(m.FixedBatch(), 1))
	if err != nil { // a graph may squeeze away the axis of a batch of one
		plan, err = p.plan(m.SmallBatch())
	}
	if err != nil {
		return nil, err
	}
	if p.perLabel == 0 {
		return nil, errors.New("the model has fewer outputs than its data has labels")
	}
	p.inputs, p.outputs = make([]float32, plan.PortSizes[inputsPort]), make([]float32, plan.ResultSize)
	p.Program, err = machine.Load(plan.WithBase(m.Base))
	if err != nil {
		return nil, err
	}
	return p, p.Set(weightsPort, m.Initial(0))
}

func (p *Predictor) plan(batch int) (*graph.Plan, error) {
	var g graph.Graph
	tensors, rows := p.Declare(&g, weightsPort), g.Input(inputsPort, append(graph.Shape{batch}, p.Data.Shape...))
	result, err := p.Apply(&g, onnx.Call{X: rows, Tensors: tensors})
	if err != nil {
		return nil, err
	}
	scores := training.Scores(p.Loss, result)
	p.perLabel, p.mayMix = g.Shape(scores).Size()/(batch*p.Data.Targets), !g.RowsApart(rows, scores)
	return g.Plan(scores)
}

// run returns the model's outputs for a row, which it places first in a batch. The rest of the batch is copies of the
// row if copies is set, and zeros otherwise.
func (p *Predictor) run(row []float32, copies bool) ([]float32, error) {
	clear(p.inputs)
	for i := 0; i == 0 || copies && i < len(p.inputs); i += p.Data.Inputs() {
		copy(p.inputs[i:], row)
	}
	err := errors.Join(p.Set(inputsPort, p.inputs), p.Run(p.outputs))
	return slices.Clone(p.outputs[:p.Data.Targets*p.perLabel]), err
}

// whyNotFinite explains an output that is not finite. If the row holds an id that the model's embedding table lacks,
// the error names that id.
func (p *Predictor) whyNotFinite(row []float32) error {
	check, err := p.NewLookupCheck(p.machine)
	if check != nil {
		defer check.Close()
		err = errors.Join(err, check.Check(slices.Concat(row, make([]float32, p.Data.Inputs()-len(row)))))
	}
	return cmp.Or(err, errors.New("the model's output is not finite"))
}

// scores runs the model on a row, and returns the model's outputs for each of the row's labels.
func (p *Predictor) scores(row []float32) ([][]float32, error) {
	scores, err := p.run(row, true)
	if err == nil && !p.engine.Finite(scores) {
		err = p.whyNotFinite(row)
	}
	if err == nil && p.mayMix {
		var alone []float32
		alone, err = p.run(row, false)
		if err == nil && !slices.Equal(alone, scores) {
			err = errors.New("the rows of a batch interact in this model, so it has no answer for one row alone")
		}
	}
	return slices.Collect(slices.Chunk(scores, p.perLabel)), err
}

// A Label is the prediction for one label of a row: a class and its probability, or a real value.
type Label struct {
	Class string
	Value float32
	// Index is the number of the predicted class, and Probabilities holds the probability of every class.
	Index         int
	Probabilities []float32
}

// StoredRow is like Row, for a row read from a dataset's shards. The dataset's offsets were subtracted from such a row,
// and they may differ from the model's offsets, so StoredRow corrects for the difference.
func (p *Predictor) StoredRow(data *dataset.Layout, row []float32) ([]Label, error) {
	row = slices.Clone(row)
	for i, stored := range row {
		row[i] = float32(float64(stored) + (data.Offset(i) - p.Data.Offset(i)))
	}
	return p.Row(row)
}

// Row predicts the labels of a row that was read with the model's own layout.
func (p *Predictor) Row(row []float32) (labels []Label, err error) {
	all, err := p.scores(row)
	for i, scores := range all {
		if p.LabelScale != nil {
			scores[0] = float32(scores[0]*p.LabelScale[i]) + p.LabelShift[i]
		}
		switch p.Loss {
		case training.CrossEntropy:
			scores = softmax(p.engine, scores)
		case training.BinaryCrossEntropy:
			p.engine.Sigmoid(scores, scores)
			if p.Data.Classes != nil {
				scores = []float32{1 - scores[0], scores[0]}
			}
		}
		best := kernel.ArgMax(scores)
		label := Label{Value: scores[best], Index: best, Probabilities: scores}
		if best < len(p.Data.Classes) || len(scores) > 1 {
			label.Class = ClassName(p.Data.Classes, best)
		}
		labels = append(labels, label)
	}
	return labels, err
}

// Continue samples the byte that follows a text, which must not be empty. At a temperature of 0 it returns the
// likeliest byte. The model must be causal: no position may look at a later one.
func (p *Predictor) Continue(text []byte, temperature float64, seed uint64) (byte, error) {
	var row []float32
	for _, b := range text[max(len(text)-p.Data.Targets, 0):] {
		row = append(row, float32(b))
	}
	all, err := p.scores(row)
	scores := all[len(row)-1][:min(p.perLabel, p.Data.ClassCount())]
	if temperature == 0 || err != nil {
		return byte(kernel.ArgMax(scores)), err
	}
	p.engine.DivScalar(scores, scores, float32(temperature))
	left := float64(random.Stream{Seed: seed}.Block(uint32(len(text)))[0]) / (1 << 32)
	for b, probability := range softmax(p.engine, scores) {
		left -= float64(probability)
		if left < 0 {
			return byte(b), nil
		}
	}
	return byte(kernel.ArgMax(scores)), nil // after rounding, the probabilities summed to less than 1
}
