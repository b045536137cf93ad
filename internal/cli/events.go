package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/job/transcript"
	"github.com/assay/assay/internal/ops/tensorboard"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// An event's step is the rounds that have been completed.
const lossTag = "train/loss"

// scoreEvents returns an event for each part of a score that has been measured.
func scoreEvents(at time.Time, split string, step int, s jobspec.Score) (events []byte) {
	if s.Loss != nil {
		events = tensorboard.Scalar(at, split+"/loss", step, *s.Loss)
	}
	if s.Accuracy != nil {
		events = append(events, tensorboard.Scalar(at, split+"/accuracy", step, *s.Accuracy)...)
	}
	return events
}

// finalEvents returns those of a job's evaluation, if it has had one.
func finalEvents(at time.Time, job *assayv1.Job) []byte {
	if job.GetState() != assayv1.JobState_JOB_STATE_SUCCEEDED {
		return nil
	}
	scores, step := jobspec.ScoresOf(job), int(job.GetRounds())
	return append(scoreEvents(at, "validation", step, scores.Validation), scoreEvents(at, "test", step, scores.Test)...)
}

// eventsOf returns those for lines of metrics.csv. A round's validation is of the model that it started from.
func eventsOf(at time.Time, metrics []byte) (events []byte) {
	for line := range bytes.Lines(metrics) {
		var values []float64
		for cell := range strings.SplitSeq(strings.TrimSpace(string(line)), ",") {
			if value, err := strconv.ParseFloat(cell, 64); err == nil {
				values = append(values, value)
			}
		}
		if len(values) >= 2 {
			events = append(events, tensorboard.Scalar(at, lossTag, int(values[0]), values[1])...)
		}
		if len(values) >= 3 {
			score := jobspec.Score{Loss: &values[2]}
			if len(values) == 4 { // real labels leave the accuracy empty
				score.Accuracy = &values[3]
			}
			events = append(events, scoreEvents(at, "validation", int(values[0])-1, score)...)
		}
	}
	return events
}

// writeEvents takes a downloaded job's losses from its transcript. That has no times, so all are the job's start.
func (d outDir) writeEvents(ctx context.Context, cluster *client.Cluster, job *assayv1.Job) error {
	history, err := client.Call(ctx, cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.GetJobHistory, &assayv1.GetJobHistoryRequest{Id: job.GetId()})
	if err != nil {
		return err
	}
	file, err := os.Open(d.path(replay.TranscriptFile))
	if err != nil {
		return err
	}
	return errors.Join(disk.WriteStream(d.path(tensorboard.FileName), 0o644, func(w io.Writer) error {
		at, out := job.GetSubmitTime().AsTime(), bufio.NewWriter(w) // its Flush reports any failure
		_, _ = out.Write(tensorboard.Start(at))
		err := transcript.NewReader(file).Rounds(func(r *assayv1.RoundRecord) {
			if r.GetRound() < job.GetRounds() {
				_, _ = out.Write(tensorboard.Scalar(at, lossTag, int(r.GetRound())+1, float64(r.GetLoss())))
			}
		})
		for _, v := range history.GetValidations() {
			if v.GetRound() < job.GetSealedRound() {
				score := jobspec.Score{Loss: &v.Loss}
				if jobspec.HasAccuracy(job.GetSpec()) {
					score.Accuracy = &v.Accuracy
				}
				_, _ = out.Write(scoreEvents(at, "validation", int(v.GetRound()), score))
			}
		}
		_, _ = out.Write(finalEvents(at, job))
		return errors.Join(err, out.Flush())
	}), file.Close())
}
