package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/disk"
	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/replay"
	"github.com/assay/assay/internal/training"
	"github.com/assay/assay/internal/usage"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (a *app) downloadCommand() *cobra.Command {
	var (
		out                       string
		withData, withCheckpoints bool
	)
	cmd := a.clientCommand("download ID", "Save a job's model, resolved job file and transcript", func(ctx context.Context, cluster *client.Cluster, args []string) error {
		var d *assayv1.DownloadModelResponse
		err := cluster.Do(ctx, func(conn grpc.ClientConnInterface) (err error) {
			d, err = client.DownloadModel(ctx, conn, args[0])
			return err
		})
		if err != nil {
			return err
		}
		if err := os.MkdirAll(out, 0o755); err != nil {
			return usage.Errorf("--out: %w", err)
		}
		dir, fetch := outDir(out), cluster.Fetch(ctx)
		job, err := dir.saveInputs(d.GetJob().GetSpec(), fetch, withData)
		if err != nil {
			return err
		}
		weights, ok := job.Model.FromSafetensors(d.GetData())
		if !ok || training.Hash(weights).String() != d.GetJob().GetModelHash() {
			return errors.New("the model arrived damaged, or is from another version of Assay")
		}
		if withCheckpoints {
			err = eachBlob(d.GetCheckpoints(), dir.keeping(replay.CheckpointDir, fetch), io.Discard)
		}
		if err == nil {
			err = dir.putAside(resultFiles)
		}
		if err == nil {
			err = disk.WriteStream(dir.path(replay.TranscriptFile), 0o644, func(w io.Writer) error { return eachBlob(d.GetTranscript(), fetch, w) })
		}
		if err == nil {
			err = errors.Join(dir.writeModel(job.Model, weights), dir.writeMessage(replay.SpecFile, d.GetJob().GetSpec()), dir.writeEvents(ctx, cluster, d.GetJob()))
		}
		if err != nil {
			return err
		}
		return a.report(newJobJSON(d.GetJob()), func(t *table) {
			t.row("saved\t%s, %s, %s, %s and TensorBoard's events in %s", replay.ModelFile, replay.ONNXFile, replay.SpecFile, replay.TranscriptFile, out)
			t.row("state\t%s", stateText(d.GetJob()))
			t.row("round\t%d of %d", d.GetJob().GetRound(), d.GetJob().GetRounds())
			t.row("model hash\t%s", d.GetJob().GetModelHash())
			warnOfSuspects(t, d.GetJob())
			t.row("to check it\tassay replay %s", out)
		})
	})
	cmd.Flags().StringVar(&out, "out", "", "the `directory` to save into")
	cmd.Flags().BoolVar(&withData, "with-data", false, "save the shards too, so that a replay needs nothing else")
	cmd.Flags().BoolVar(&withCheckpoints, "with-checkpoints", false, "save the kept checkpoints too, so that a replay can start midway")
	return required(cmd, "out")
}

// keeping returns a fetch that keeps its blobs in a folder, and gets only those that the
// folder lacks. So a download that was cut off goes on where it stopped.
func (d outDir) keeping(folder string, fetch dataset.Fetch) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		data, err := replay.Blobs(d.path(folder))(hash)
		if err == nil {
			return data, nil
		}
		if data, err = fetch(hash); err != nil {
			return nil, err
		}
		return data, errors.Join(os.MkdirAll(d.path(folder), 0o755), d.write(filepath.Join(folder, hash.String()), data))
	}
}

func eachBlob(raw [][]byte, fetch dataset.Fetch, w io.Writer) error {
	hashes, err := blob.FromBytes(raw)
	for i := 0; i < len(hashes) && err == nil; i++ {
		var data []byte
		if data, err = fetch(hashes[i]); err != nil {
			return fmt.Errorf("%w; if the job is running, it may have dropped this since, so try again", err)
		}
		_, err = w.Write(data)
	}
	return err
}

// saveInputs plans a job, and keeps the files that its model started from.
func (d outDir) saveInputs(spec *assayv1.JobSpec, fetch dataset.Fetch, withData bool) (*training.Job, error) {
	sources := d.keeping(replay.SourceDir, fetch)
	if withData {
		fetch = d.keeping(replay.DataDir, fetch)
	}
	hash, err := blob.ParseHash(spec.GetDataset().GetHash())
	if err != nil {
		return nil, err
	}
	m, err := dataset.Load(hash, fetch)
	if err == nil && withData {
		err = m.Check(fetch)
	}
	if err != nil {
		return nil, err
	}
	_, job, err := jobspec.Resolve(spec, m, sources)
	return job, err
}
