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

// writeEvents writes the TensorBoard file of a downloaded job, with the training losses from the transcript in d and
// the validation scores from the cluster. A transcript records no times, so every event has the time at which the job
// was submitted.
func writeEvents(ctx context.Context, d rundir.Dir, cluster *client.Cluster, job *assayv1.Job) error {
	history, err := client.Call(ctx, cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.GetJobHistory,
		&assayv1.GetJobHistoryRequest{Id: job.GetId()})
	if err != nil {
		return err
	}
	file, err := os.Open(d.Path(replay.TranscriptFile))
	if err != nil {
		return err
	}
	return errors.Join(disk.WriteStream(d.Path(tensorboard.FileName), 0o644, func(w io.Writer) error {
		at, out := job.GetSubmitTime().AsTime(), bufio.NewWriter(w) // its Flush reports any failure
		_, _ = out.Write(tensorboard.Start(at))
		err := transcript.NewReader(file).Rounds(func(r *assayv1.RoundRecord) {
			if r.GetRound() < job.GetRounds() {
				_, _ = out.Write(tensorboard.Scalar(at, rundir.LossTag, int(r.GetRound())+1, float64(r.GetLoss())))
			}
		})
		for _, v := range history.GetValidations() {
			if v.GetRound() < job.GetSealedRound() {
				score := quality.Score{Loss: &v.Loss}
				if quality.HasAccuracy(job.GetSpec()) {
					score.Accuracy = &v.Accuracy
				}
				_, _ = out.Write(rundir.ScoreEvents(at, "validation", int(v.GetRound()), score))
			}
		}
		_, _ = out.Write(rundir.FinalEvents(at, job))
		return errors.Join(err, out.Flush())
	}), file.Close())
}
