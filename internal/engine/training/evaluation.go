package training

import (
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
)

const (
	// usualPieceRows is the number of rows in a full piece. A piece is the part of an evaluation that one task
	// computes.
	usualPieceRows = 256
	// maxTokenPieces is the most pieces that one split of tokens is cut into.
	maxTokenPieces = 4096
	// pieceSums is the number of sums that start a piece's update: the rows' losses, the rows' weights, and the count
	// of correct labels. If the job has a confusion matrix, a piece of the test split continues with the true and the
	// predicted class of each row, or for a pretrained model with the piece's own matrix.
	pieceSums = 3
	// maxConfusion is the largest number of classes for which a confusion matrix is made and stored with the job.
	maxConfusion = 128
)

// pieceRows returns the number of rows in a full piece of a split. A piece of tokens has twice the batches of a
// training task, and so about the same work, unless that would make too many pieces.
func (j *Job) pieceRows(split dataset.Split) int {
	if j.Loss.Kind == InGraph { // whole batches, so that only a split's last batch is short
		return (usualPieceRows + j.BatchSize - 1) / j.BatchSize * j.BatchSize
	} else if !j.tunes() {
		return usualPieceRows
	}
	batches := (j.Data.Part(split).Rows + j.BatchSize - 1) / j.BatchSize
	return j.BatchSize * max(2*j.Local.Batches(), (batches+maxTokenPieces-1)/maxTokenPieces)
}

func (j *Job) pieceCount(split dataset.Split) int {
	return (j.Data.Part(split).Rows + j.pieceRows(split) - 1) / j.pieceRows(split)
}

// pieces returns the tasks that evaluate a round's model on a split.
func (j *Job) pieces(split dataset.Split, round int) (tasks []Task) {
	for piece := range j.pieceCount(split) {
		tasks = append(tasks, Task{Split: split, Round: round, Index: piece})
	}
	return tasks
}

// Validates reports whether the given round also evaluates the model on the validation split.
func (j *Job) Validates(round int) bool {
	return j.ValidateEvery > 0 && round > 0 && round < j.Rounds &&
		round%j.ValidateEvery == 0 && j.Data.Validation.Rows > 0
}

// Evaluation returns the tasks that evaluate the finished model on the validation and test splits.
func (j *Job) Evaluation() []Task {
	return slices.Concat(j.pieces(dataset.Validation, j.Rounds), j.pieces(dataset.Test, j.Rounds))
}

// rowsOf returns the rows that an evaluation task reads.
func (j *Job) rowsOf(t Task) (rows []int) {
	pieceRows := j.pieceRows(t.Split)
	for row := t.Index * pieceRows; row < min((t.Index+1)*pieceRows, j.Data.Part(t.Split).Rows); row++ {
		rows = append(rows, row)
	}
	return rows
}

// confusionClasses returns the number of classes in the job's confusion matrix, or 0 if the job has no such matrix.
func (j *Job) confusionClasses() int {
	classes := max(j.outputs, j.Data.ClassCount())
	predicts := j.Loss.Kind != InGraph && (j.Data.Targets == 1 || j.tunes())
	if j.Data.Classes != nil && predicts && classes <= maxConfusion {
		return classes
	}
	return 0
}

func (x *Executor) evaluate(weights []float32, t Task, update Update) error {
	j, batch := x.job, x.job.BatchSize
	var (
		losses, shares []float32
		right          int
		result, pairs  = make([]float32, j.evaluate.ResultSize), update[pieceSums:]
	)
	for rows := range slices.Chunk(j.rowsOf(t), batch) {
		feed := func(p graph.Program) error { return x.feed(p, t.Split, rows, t.Round, t.Index) }
		if err := x.run(j.evaluate, weights, result, feed); err != nil {
			return err
		}
		losses, shares = append(losses, result[:len(rows)]...), append(shares, result[batch:][:len(rows)]...)
		for i, label := range x.targets[:len(rows)*j.Data.Targets] {
			outputs := result[2*batch+i*j.outputs:][:j.outputs]
			if x.observe != nil {
				x.observe(label, j.prediction(outputs, i%j.Data.Targets))
			}
			predicted := float32(j.Loss.predict(outputs))
			if predicted >= 0 && label-predicted >= -0.5 && label-predicted < 0.5 {
				right++
			}
			pairs = pairs[copy(pairs, []float32{label, predicted}):]
		}
	}
	update[0], update[1], update[2] = x.machine.Engine.Sum(losses), x.machine.Engine.Sum(shares), float32(right)
	return nil
}

// A Score is the mean loss over a split, and the fraction of the split's labels that were predicted correctly.
type Score struct{ Loss, Accuracy float64 }

// score computes a split's loss and accuracy from the updates of its evaluation tasks. A split without rows scores
// zero.
func (j *Job) score(split dataset.Split, updates []Update) Score {
	var loss, weight, right float64
	for _, u := range updates {
		loss, weight, right = loss+float64(u[0]), weight+float64(u[1]), right+float64(u[2])
	}
	labels := float64(j.Data.Part(split).Rows * j.Data.Targets)
	if j.tunes() { // The counts of tokens come from the dataset, and never from a worker.
		labels = float64(j.Data.Part(split).Trained)
		weight = labels
	}
	if weight <= 0 {
		return Score{}
	} else if j.Loss.Kind == InGraph {
		return Score{Loss: loss / weight}
	}
	return Score{loss / weight, right / labels}
}

// Metrics holds a finished model's scores on the validation and test splits.
type Metrics struct {
	Validation, Test Score
	// Confusion counts the test rows, indexed by true class and then by predicted class. It may be nil.
	Confusion [][]int
}

// Metrics computes the final metrics from the updates of the tasks that Evaluation returns, given in the same order.
func (j *Job) Metrics(updates []Update) (Metrics, error) {
	pieces := j.pieceCount(dataset.Validation)
	if slices.ContainsFunc(updates[:pieces], Update.diverged) {
		return Metrics{}, j.notFinite(dataset.Validation)
	}
	return j.withTest(j.score(dataset.Validation, updates[:pieces]), updates[pieces:])
}

func (j *Job) notFinite(split dataset.Split) error {
	return &DivergedError{Round: j.Rounds - 1, Cause: fmt.Sprintf("the loss on the %s rows is not finite", split)}
}

// withTest returns the metrics that consist of a validation's score and of what the updates of the test's tasks give.
func (j *Job) withTest(validation Score, test []Update) (Metrics, error) {
	if slices.ContainsFunc(test, Update.diverged) {
		return Metrics{}, j.notFinite(dataset.Test)
	}
	m := Metrics{Validation: validation, Test: j.score(dataset.Test, test)}
	if classes := j.confusionClasses(); classes > 0 && len(test) > 0 {
		m.Confusion = slices.Collect(slices.Chunk(make([]int, classes*classes), classes))
		for _, u := range test {
			j.addConfusion(m.Confusion, u[pieceSums:])
		}
	}
	return m, nil
}

// addConfusion adds what one piece reports to a confusion matrix. Without audits a worker may report anything, so
// values out of range are left out.
func (j *Job) addConfusion(confusion [][]int, reported []float32) {
	classes := len(confusion)
	if j.tunes() {
		for cell, count := range reported {
			if count >= 0 && count <= float32(j.Data.Test.Trained) {
				confusion[cell/classes][cell%classes] += int(count)
			}
		}
		return
	}
	for pair := range slices.Chunk(reported, 2) {
		if min(pair[0], pair[1]) >= 0 && max(pair[0], pair[1]) < float32(classes) {
			confusion[int(pair[0])][int(pair[1])]++
		}
	}
}
