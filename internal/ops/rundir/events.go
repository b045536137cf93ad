package rundir

import (
	"time"

	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/ops/tensorboard"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// An event's step is the rounds that have been completed.
const LossTag = "train/loss"

// ScoreEvents returns an event for each part of a score that has been measured.
func ScoreEvents(at time.Time, split string, step int, s quality.Score) (events []byte) {
	if s.Loss != nil {
		events = tensorboard.Scalar(at, split+"/loss", step, *s.Loss)
	}
	if s.Accuracy != nil {
		events = append(events, tensorboard.Scalar(at, split+"/accuracy", step, *s.Accuracy)...)
	}
	return events
}

// FinalEvents returns those of a job's evaluation, if it has had one.
func FinalEvents(at time.Time, job *assayv1.Job) []byte {
	if job.GetState() != assayv1.JobState_JOB_STATE_SUCCEEDED {
		return nil
	}
	scores, step := quality.ScoresOf(job), int(job.GetRounds())
	return append(ScoreEvents(at, "validation", step, scores.Validation), ScoreEvents(at, "test", step, scores.Test)...)
}
