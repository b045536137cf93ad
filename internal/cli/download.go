package cli

import (
	"context"
	"errors"
	"math"
	"os"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/chunk"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/usage"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (a *app) downloadCommand() *cobra.Command {
	var out string
	cmd := a.clientCommand("download ID", "Save a job's model and its resolved job file", func(ctx context.Context, cluster *client.Cluster, args []string) error {
		job, model, err := downloadModel(ctx, cluster, args[0])
		if err != nil {
			return err
		}
		if err := os.MkdirAll(out, 0o755); err != nil {
			return usage.Errorf("--out: %w", err)
		}
		if err := errors.Join(outDir(out).write(modelFile, model), outDir(out).writeSpec(job.GetSpec())); err != nil {
			return err
		}
		return a.report(newJobJSON(job), func(t *table) {
			t.row("saved\t%s and %s in %s", modelFile, specFile, out)
			t.row("round\t%d of %d", job.GetRound(), job.GetRounds())
			t.row("model hash\t%s", job.GetModelHash())
		})
	})
	cmd.Flags().StringVar(&out, "out", "", "the `directory` to save into")
	return required(cmd, "out")
}

func downloadModel(ctx context.Context, cluster *client.Cluster, id string) (job *assayv1.Job, model []byte, err error) {
	err = cluster.Do(ctx, func(conn grpc.ClientConnInterface) error {
		stream, err := assayv1.NewJobServiceClient(conn).DownloadModel(ctx, &assayv1.DownloadModelRequest{Id: id})
		if err != nil {
			return err
		}
		first, err := stream.Recv()
		if job = first.GetJob(); err == nil {
			model, err = chunk.Collect(stream.Recv, math.MaxInt)
		}
		return err
	})
	return job, model, err
}
