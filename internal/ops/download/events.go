package download

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"

	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/job/transcript"
	"github.com/assay/assay/internal/ops/rundir"
	"github.com/assay/assay/internal/ops/tensorboard"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// writeCurves writes the metrics.csv and the TensorBoard file of a downloaded job, with the training losses from the
// transcript in d and the validation scores from the cluster. A transcript records no times, so every event has the
// time at which the job was submitted.
func writeCurves(ctx context.Context, d rundir.Dir, cluster *client.Cluster, job *assayv1.Job) error {
	history, err := client.Call(ctx, cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.GetJobHistory,
		&assayv1.GetJobHistoryRequest{Id: job.GetId()})
	if err != nil {
		return err
	}
	validations := map[uint32]quality.Score{} // by the number of rounds that the validated model had been trained for
	for _, v := range history.GetValidations() {
		score := quality.Score{Loss: &v.Loss}
		if quality.HasAccuracy(job.GetSpec()) {
			score.Accuracy = &v.Accuracy
		}
		validations[v.GetRound()] = score
	}
	eventFile, err := d.NextEventFile()
	if err != nil {
		return err
	}
	metricsLine := func(r *assayv1.RoundRecord) []byte {
		return rundir.MetricsLine(int(r.GetRound())+1, r.GetLoss(), validations[r.GetRound()])
	}
	at := job.GetSubmitTime().AsTime()
	events := func(r *assayv1.RoundRecord) []byte {
		return append(tensorboard.Scalar(at, rundir.LossTag, int(r.GetRound())+1, float64(r.GetLoss())),
			rundir.ScoreEvents(at, "validation", int(r.GetRound()), validations[r.GetRound()])...)
	}
	return errors.Join(
		writeByRound(d, rundir.MetricsFile, job, []byte(rundir.MetricsHeader), metricsLine, nil),
		writeByRound(d, eventFile, job, rundir.FirstEvents(at), events, rundir.FinalEvents(at, job)),
	)
}

// writeByRound writes a file in d that holds first, then what encode returns for each round of training in the
// transcript in d, and then last.
func writeByRound(d rundir.Dir, name string, job *assayv1.Job, first []byte, encode func(*assayv1.RoundRecord) []byte,
	last []byte,
) error {
	file, err := os.Open(d.Path(replay.TranscriptFile))
	if err != nil {
		return err
	}
	return errors.Join(disk.WriteStream(d.Path(name), 0o644, func(w io.Writer) error {
		out := bufio.NewWriter(w) // its Flush reports any failure
		_, _ = out.Write(first)
		err := transcript.NewReader(file).Rounds(func(r *assayv1.RoundRecord) {
			if r.GetRound() < job.GetRounds() {
				_, _ = out.Write(encode(r))
			}
		})
		_, _ = out.Write(last)
		return errors.Join(err, out.Flush())
	}), file.Close())
}
