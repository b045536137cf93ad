package training

import (
	"errors"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
)

// A Scoring measures a trained model on the test split of any data, with the arithmetic of a job's own evaluation.
type Scoring struct {
	// Config needs only its Data, Model, Loss, BatchSize and Seed.
	Config
	Machine Machine
	Fetch   dataset.Fetch
	// Base holds the frozen tensors of a pretrained model.
	Base *graph.Base
	// Observe is called with each label and the model's prediction of it, which is a class or a real value. It is not
	// called for a model that generates tokens or computes its own loss.
	Observe func(label, predicted float32)
	// Progress is called with the number of rows that have been scored. An error from it ends the scoring.
	Progress func(rows int) error
}

// Run returns the score of the model with these weights.
func (s Scoring) Run(weights []float32) (Score, error) {
	j := &Job{Config: s.Config}
	if err := j.checkTokens(); err != nil {
		return Score{}, err
	} else if err := j.planEvaluation(); err != nil {
		return Score{}, err
	}
	j.train, j.lean = j.evaluate, j.evaluate // An Executor sizes its buffers by the ports, which all plans share.
	x := j.NewExecutor(s.Machine, s.Fetch)
	defer x.Close()
	x.observe = s.Observe
	if s.Base != nil {
		x.base = s.Base
	}
	var (
		sums []Update
		rows int
	)
	for _, task := range j.pieces(dataset.Test, j.Rounds) {
		update, err := x.Run(weights, task, nil)
		if err != nil {
			return Score{}, err
		} else if update.diverged() {
			return Score{}, errors.New("the model's loss on these rows is not finite")
		}
		sums, rows = append(sums, Update{update[0], update[1], update[2]}), rows+len(j.rowsOf(task))
		if err := s.Progress(rows); err != nil {
			return Score{}, err
		}
	}
	return j.score(dataset.Test, sums), nil
}

// prediction returns the class that a model's outputs for one label select, or else the real value that they stand for,
// in the label's own units. position is the label's place in its row.
func (j *Job) prediction(outputs []float32, position int) float32 {
	if class := j.Loss.predict(outputs); class >= 0 {
		return float32(class)
	} else if m := j.Model; len(m.LabelScale) > 0 {
		return float32(outputs[0]*m.LabelScale[position]) + m.LabelShift[position]
	}
	return outputs[0]
}
