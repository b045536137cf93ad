// Package scoring measures a trained model on labelled rows, for assay eval and the HTTP API.
package scoring

import (
	"cmp"
	"context"
	"math"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Config says which model is scored, and on which rows.
type Config struct {
	Model   *model.Model
	Weights []float32
	// Base holds the frozen tensors of a pretrained model, and is nil for any other.
	Base *graph.Base
	// Job is the resolved job that trained the model, which gives the settings of the loss. It may be nil.
	Job *assayv1.JobSpec
	// Data holds the rows as its test split, in the model's layout, and Fetch supplies their shards.
	Data    *dataset.Manifest
	Fetch   dataset.Fetch
	Machine training.Machine
	// Progress, unless nil, is called with the number of stored rows that have been scored.
	Progress func(what string, done, total int64)
}

// A Result holds a model's scores, as their JSON has them. A figure that does not apply to the model is nil or empty.
type Result struct {
	// Rows is the number of rows, or for a pretrained model of examples, that were scored.
	Rows int64   `json:"rows"`
	Loss float64 `json:"loss"`
	// Accuracy is the share of the labels, or of the scored tokens, that were predicted.
	Accuracy *float64 `json:"accuracy"`
	// Perplexity is for a model that generates text.
	Perplexity *float64 `json:"perplexity"`
	// ConfusionMatrix counts the labels by their true class, and then by the predicted class, in the order of Classes.
	// Precision, Recall, F1 and Support are by class name.
	Classes         []string           `json:"classes"`
	ConfusionMatrix [][]int            `json:"confusion_matrix"`
	Precision       map[string]float64 `json:"precision"`
	Recall          map[string]float64 `json:"recall"`
	F1              map[string]float64 `json:"f1"`
	Support         map[string]int     `json:"support"`
	// These figures are for real labels. R2 is the mean over a row's labels.
	MeanAbsoluteError    *float64 `json:"mean_absolute_error"`
	RootMeanSquaredError *float64 `json:"root_mean_squared_error"`
	R2                   *float64 `json:"r2"`
}

// A tally counts a model's predictions, and then writes the figures that follow from them into a result.
type tally interface {
	add(label, predicted float32)
	fill(*Result)
}

// Score runs a model on all the rows, and returns its scores.
func Score(ctx context.Context, c Config) (*Result, error) {
	loss, err := c.loss()
	if err != nil {
		return nil, err
	}
	var counts tally
	if training.IsRegression(loss.Kind) {
		counts = &errorTally{labels: make([]labelErrors, c.Data.Targets)}
	} else if len(c.Data.Classes) > 0 && loss.Kind != training.InGraph {
		counts = &classTally{classes: c.Data.Classes, pairs: map[[2]int]int{}}
	}
	s := training.Scoring{
		Config: training.Config{
			Data: c.Data, Model: c.Model, Loss: loss, BatchSize: c.batchSize(), Seed: c.Job.GetSeed(),
		},
		Machine: c.Machine, Fetch: c.Fetch, Base: c.Base,
		Progress: func(rows int) error {
			if c.Progress != nil {
				c.Progress("rows scored", int64(rows), int64(c.Data.Test.Rows))
			}
			return ctx.Err()
		},
	}
	if counts != nil {
		s.Observe = counts.add
	}
	score, err := s.Run(c.Weights)
	if err != nil {
		return nil, err
	}
	r := &Result{
		Rows: cmp.Or(c.Data.Test.Examples, int64(c.Data.Test.Rows)), Loss: score.Loss,
		Classes: []string{}, ConfusionMatrix: [][]int{}, Support: map[string]int{},
		Precision: map[string]float64{}, Recall: map[string]float64{}, F1: map[string]float64{},
	}
	if !training.IsRegression(loss.Kind) && loss.Kind != training.InGraph {
		r.Accuracy = &score.Accuracy
	}
	if counts != nil {
		counts.fill(r)
	} else if c.Data.Storage == dataset.Text || c.Data.Storage == dataset.Tokens {
		//nolint:forbidigo // This figure is only shown, so its last bit may differ between machines.
		r.Perplexity = new(min(math.Exp(score.Loss), math.MaxFloat64))
	}
	return r, nil
}

// loss returns the loss that the model was trained with. Without the job, it has no class weights and no smoothing.
func (c Config) loss() (training.Loss, error) {
	plain := training.Loss{Kind: cmp.Or(c.Model.Loss, training.CrossEntropy)}
	if c.Job == nil {
		return plain, nil
	}
	return jobspec.LossOf(c.Job, &c.Data.Layout)
}

// batchSize returns the number of rows that the model runs on at once. That is the job's own, since rows may interact.
func (c Config) batchSize() int {
	switch {
	case c.Job.GetBatchSize() > 0:
		return int(c.Job.GetBatchSize())
	case c.Model.Pretrained != nil:
		return 1
	}
	return c.Model.SmallBatch()
}
