package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A download saves a job into a directory.
type download struct {
	out                       string
	withData, withCheckpoints bool
}

func (a *app) downloadCommand() *cobra.Command {
	var d download
	run := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		job, kept, err := d.save(ctx, cluster, args[0])
		a.noteKept(kept)
		if err != nil {
			return err
		}
		err = a.report(newJobJSON(job), func(t *table) {
			t.row("saved\t%s, %s, %s, %s and TensorBoard's events in %s",
				replay.ModelFile, replay.ONNXFile, replay.SpecFile, replay.TranscriptFile, d.out)
			t.row("state\t%s", stateText(job))
			t.row("round\t%d of %d", job.GetRound(), job.GetRounds())
			t.row("model hash\t%s", job.GetModelHash())
			warnOfSuspects(t, job)
			t.row("to check it\tassay replay %s", d.out)
		})
		return cmp.Or(err, suspicion(job))
	}
	cmd := a.clientCommand("download ID", "Save a job's model, resolved job file and transcript", run)
	flags := cmd.Flags()
	flags.StringVar(&d.out, "out", "", "the `directory` to save into")
	flags.BoolVar(&d.withData, "with-data", false, "save the shards too, so that a replay needs nothing else")
	flags.BoolVar(&d.withCheckpoints, "with-checkpoints", false,
		"save the kept checkpoints too, so that a replay can start midway, and assay train --resume can go on")
	return withSuspectsFlag(required(cmd, "out"))
}

// save returns the job as of its model, and where an earlier run in the directory has been put. The download is
// gathered in a folder of its own, so that one which fails changes nothing, and goes on where it stopped.
func (d download) save(ctx context.Context, cluster *client.Cluster, id string) (*assayv1.Job, outDir, error) {
	dir := outDir(d.out)
	if err := dir.checkRoom(nil); err != nil {
		return nil, "", err
	}
	var reply *assayv1.DownloadModelResponse
	err := cluster.Do(ctx, func(conn grpc.ClientConnInterface) (err error) {
		reply, err = client.DownloadModel(ctx, conn, id)
		return err
	})
	if err != nil {
		return nil, "", err
	}
	lock, err := dir.lock()
	if err != nil {
		return nil, "", err
	}
	defer func() { _ = lock.Close() }() // the lock ends with the process at the latest
	partial := outDir(dir.path(".download-" + url.PathEscape(id)))
	if err := d.gather(ctx, cluster, reply, partial); err != nil {
		return nil, "", err
	}
	kept, err := dir.setAside()
	if err != nil {
		return nil, "", err
	}
	// The resolved job comes first, since it marks the other files as a run's.
	names := partial.contents()
	slices.Reverse(names)
	if err := partial.moveTo(dir, names, nil); err != nil {
		return nil, kept, err
	}
	return reply.GetJob(), kept, os.RemoveAll(string(partial))
}

func (d download) gather(ctx context.Context, cluster *client.Cluster, reply *assayv1.DownloadModelResponse,
	dir outDir,
) error {
	if err := os.MkdirAll(string(dir), 0o755); err != nil {
		return err
	}
	status, fetch := reply.GetJob(), outDir(d.out).reusing(cluster.Fetch(ctx))
	job, err := dir.saveInputs(status.GetSpec(), fetch, d.withData)
	if err != nil {
		return err
	}
	weights, ok := job.Model.FromSafetensors(reply.GetData())
	if !ok || training.Hash(weights).String() != status.GetModelHash() {
		return errors.New("the model arrived damaged, or is from another version of Assay")
	}
	if d.withCheckpoints {
		if err := eachBlob(reply.GetCheckpoints(), dir.keeping(replay.CheckpointDir, fetch), io.Discard); err != nil {
			return err
		}
	}
	transcript := func(w io.Writer) error { return eachBlob(reply.GetTranscript(), fetch, w) }
	if err := disk.WriteStream(dir.path(replay.TranscriptFile), 0o644, transcript); err != nil {
		return err
	}
	return errors.Join(
		dir.writeModel(job.Model, weights),
		dir.writeMessage(replay.SpecFile, status.GetSpec()),
		dir.writeEvents(ctx, cluster, status),
	)
}

// reusing returns a fetch that first looks among the blobs of the download in this directory.
func (d outDir) reusing(fetch dataset.Fetch) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		for _, folder := range blobFolders {
			if data, err := replay.Blobs(d.path(folder))(hash); err == nil {
				return data, nil
			}
		}
		return fetch(hash)
	}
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
	return jobspec.Reopen(spec, m, sources)
}
