package rundir

import (
	"cmp"
	"time"

	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/ops/tensorboard"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// LossTag is the name of the training loss in TensorBoard. The step of every event is the number of rounds that had
// been completed.
const LossTag = "train/loss"

// ScoreEvents encodes TensorBoard events for the loss and the accuracy on one split, such as "test". It leaves out a
// value that was not measured.
func ScoreEvents(at time.Time, split string, step int, s quality.Score) (events []byte) {
	if s.Loss != nil {
		events = tensorboard.Scalar(at, split+"/loss", step, *s.Loss)
	}
	if s.Accuracy != nil {
		events = append(events, tensorboard.Scalar(at, split+"/accuracy", step, *s.Accuracy)...)
	}
	return events
}

// FinalEvents encodes TensorBoard events for a job's final validation and test scores. It returns nil unless the job
// has succeeded.
func FinalEvents(at time.Time, job *assayv1.Job) []byte {
	if job.GetState() != assayv1.JobState_JOB_STATE_SUCCEEDED {
		return nil
	}
	scores, step := quality.ScoresOf(job), int(cmp.Or(job.GetKeptRound(), job.GetRound()))
	return append(ScoreEvents(at, "validation", step, scores.Validation), ScoreEvents(at, "test", step, scores.Test)...)
}
