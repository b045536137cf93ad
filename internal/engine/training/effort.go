package training

import "github.com/assay/assay/internal/engine/dataset"

// An Effort counts the arithmetic operations in a job's tasks. The counts depend on how the graph is lowered, which a
// later release may improve, so a caller that pays by them must store them.
type Effort struct {
	// TrainingTask counts the operations of one training task, and EvaluatedRow those of one row of an evaluation.
	TrainingTask, EvaluatedRow uint64
}

// Effort returns the job's operation counts under this release's lowering.
func (j *Job) Effort() Effort {
	return Effort{
		TrainingTask: j.train.Operations * uint64(j.Local.Batches()),
		EvaluatedRow: j.evaluate.Operations / uint64(j.BatchSize),
	}
}

// Operations returns the number of operations in one task of the job, according to these counts.
func (e Effort) Operations(j *Job, t Task) uint64 {
	if t.Split == dataset.Train {
		return e.TrainingTask
	}
	return e.EvaluatedRow * uint64(len(j.rowsOf(t)))
}
