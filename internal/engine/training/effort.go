package training

import "github.com/assay/assay/internal/engine/dataset"

// An Effort counts the arithmetic of a job's tasks. The counts follow from how the graph is lowered, which a later
// release may do better. So whoever pays by them stores them.
type Effort struct {
	// TrainingTask is the operations of one training task, and EvaluatedRow those of one row of an evaluation.
	TrainingTask, EvaluatedRow uint64
}

// Effort returns this release's counts for the job.
func (j *Job) Effort() Effort {
	return Effort{
		TrainingTask: j.train.Operations * uint64(j.Local.Batches()),
		EvaluatedRow: j.evaluate.Operations / uint64(j.BatchSize),
	}
}

// Operations returns what one of the job's tasks comes to by these counts.
func (e Effort) Operations(j *Job, t Task) uint64 {
	if t.Split == dataset.Train {
		return e.TrainingTask
	}
	return e.EvaluatedRow * uint64(len(j.rowsOf(t)))
}
