package training

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
)

// A model that computes its own loss gives one number for a whole batch, in which rows may interact. A short batch
// therefore cannot be padded, and gets a plan of its own. A split's loss is the mean of its batches' losses, each
// weighted by its rows.

// takeLoss sets the pass's objective to the loss that the model has computed. output names that loss, for an error.
func (p *pass) takeLoss(output string) error {
	if shape := p.Shape(p.Y); shape.Size() != 1 {
		return fmt.Errorf("the model's output %.100q has the shape %v, and a loss must be one number; "+
			"export its mean", output, shape)
	}
	p.objective = p.Reshape(p.Y, graph.Shape{1})
	p.losses = p.objective
	return p.Err()
}

// planOwnLoss plans the evaluation of a full batch, and of the last batch of each split.
func (j *Job) planOwnLoss() (err error) {
	plan := func(rows int) (*graph.Plan, error) {
		p, err := j.newPass(false, rows)
		if err != nil {
			return nil, err
		}
		return p.Plan(p.losses)
	}
	j.evaluate, err = plan(j.BatchSize)
	j.lastBatches = map[int]*graph.Plan{}
	for split := dataset.Validation; split <= dataset.Test && err == nil; split++ {
		if rows := j.Data.Part(split).Rows % j.BatchSize; rows > 0 {
			j.lastBatches[rows], err = plan(rows)
		}
		if err != nil {
			return fmt.Errorf("the last batch of the %s rows: %w", split, err)
		}
	}
	return err
}

// evaluateOwnLoss computes one piece of an evaluation of a model that computes its own loss.
func (x *Executor) evaluateOwnLoss(weights []float32, t Task, update Update) error {
	j, loss, sum := x.job, make([]float32, 1), 0.0
	for rows := range slices.Chunk(j.rowsOf(t), j.BatchSize) {
		feed := func(p graph.Program) error { return x.feed(p, t.Split, rows, t.Round, t.Index) }
		if err := x.run(cmp.Or(j.lastBatches[len(rows)], j.evaluate), weights, loss, feed); err != nil {
			return err
		}
		sum += float64(float64(loss[0]) * float64(len(rows))) // the conversion keeps the product from being fused
	}
	update[0], update[1], update[2] = float32(sum), float32(len(j.rowsOf(t))), 0
	return nil
}
