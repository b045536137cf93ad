package quality

import (
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Succeeded returns the outcome of a job that trained to its end, with the final metrics and the confusion matrix.
func Succeeded(job *training.Job, m training.Metrics) *assayv1.Outcome {
	o := &assayv1.Outcome{
		State:              assayv1.JobState_JOB_STATE_SUCCEEDED,
		ValidationLoss:     m.Validation.Loss,
		ValidationAccuracy: m.Validation.Accuracy,
		TestLoss:           m.Test.Loss,
		TestAccuracy:       m.Test.Accuracy,
	}
	if len(m.Confusion) == 0 {
		return o
	}
	confusion := new(assayv1.ConfusionMatrix)
	for class, row := range m.Confusion {
		confusion.Classes = append(confusion.Classes, className(job.Data, class))
		for _, count := range row {
			confusion.Counts = append(confusion.Counts, uint32(count))
		}
	}
	o.Confusion = confusion
	return o
}
