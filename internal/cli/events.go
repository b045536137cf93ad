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

	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/disk"
	"github.com/assay/assay/internal/replay"
	"github.com/assay/assay/internal/tensorboard"
	"github.com/assay/assay/internal/transcript"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// An event's step is the rounds that have been completed.
const lossTag = "train/loss"

func scoreEvents(at time.Time, split string, step int, loss, accuracy float64) []byte {
	return append(tensorboard.Scalar(at, split+"/loss", step, loss), tensorboard.Scalar(at, split+"/accuracy", step, accuracy)...)
}

// finalEvents returns those of a job's evaluation, if it has had one.
func finalEvents(at time.Time, job *assayv1.Job) (events []byte) {
	if job.GetState() != assayv1.JobState_JOB_STATE_SUCCEEDED {
		return nil
	} else if job.GetValidationLoss() != 0 {
		events = scoreEvents(at, "validation", int(job.GetRounds()), job.GetValidationLoss(), job.GetValidationAccuracy())
	}
	return append(events, scoreEvents(at, "test", int(job.GetRounds()), job.GetTestLoss(), job.GetTestAccuracy())...)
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
		if len(values) == 4 {
			events = append(events, scoreEvents(at, "validation", int(values[0])-1, values[2], values[3])...)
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
				_, _ = out.Write(scoreEvents(at, "validation", int(v.GetRound()), v.GetLoss(), v.GetAccuracy()))
			}
		}
		_, _ = out.Write(finalEvents(at, job))
		return errors.Join(err, out.Flush())
	}), file.Close())
}
