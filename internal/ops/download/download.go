// Package download saves a cluster's job into a directory, with all that a replay of the job needs.
package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"

	"google.golang.org/grpc"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/ops/rundir"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Options saves a job into a directory.
type Options struct {
	Out                       string
	WithData, WithCheckpoints bool
}

// save returns the job as of its model, and where an earlier run in the directory has been put. The download is
// gathered in a folder of its own, so that one which fails changes nothing, and goes on where it stopped.
func (d Options) Save(ctx context.Context, cluster *client.Cluster, id string) (*assayv1.Job, rundir.Dir, error) {
	dir := rundir.Dir(d.Out)
	if err := dir.CheckRoom(nil); err != nil {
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
	lock, err := dir.Lock()
	if err != nil {
		return nil, "", err
	}
	defer func() { _ = lock.Close() }() // the lock ends with the process at the latest
	partial := rundir.Dir(dir.Path(".download-" + url.PathEscape(id)))
	if err := d.gather(ctx, cluster, reply, partial); err != nil {
		return nil, "", err
	}
	kept, err := dir.SetAside()
	if err != nil {
		return nil, "", err
	}
	// The resolved job comes first, since it marks the other files as a run's.
	names := partial.Contents()
	slices.Reverse(names)
	if err := partial.MoveTo(dir, names, nil); err != nil {
		return nil, kept, err
	}
	return reply.GetJob(), kept, os.RemoveAll(string(partial))
}

func (d Options) gather(ctx context.Context, cluster *client.Cluster, reply *assayv1.DownloadModelResponse,
	dir rundir.Dir,
) error {
	if err := os.MkdirAll(string(dir), 0o755); err != nil {
		return err
	}
	status, fetch := reply.GetJob(), rundir.Dir(d.Out).Reusing(cluster.Fetch(ctx))
	job, err := saveInputs(dir, status.GetSpec(), fetch, d.WithData)
	if err != nil {
		return err
	}
	weights, ok := job.Model.FromSafetensors(reply.GetData())
	if !ok || training.Hash(weights).String() != status.GetModelHash() {
		return errors.New("the model arrived damaged, or is from another version of Assay")
	}
	if d.WithCheckpoints {
		if err := eachBlob(reply.GetCheckpoints(), dir.Keeping(replay.CheckpointDir, fetch), io.Discard); err != nil {
			return err
		}
	}
	transcript := func(w io.Writer) error { return eachBlob(reply.GetTranscript(), fetch, w) }
	if err := disk.WriteStream(dir.Path(replay.TranscriptFile), 0o644, transcript); err != nil {
		return err
	}
	return errors.Join(
		dir.WriteModel(job.Model, weights),
		dir.WriteMessage(replay.SpecFile, status.GetSpec()),
		writeEvents(ctx, dir, cluster, status),
	)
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
func saveInputs(d rundir.Dir, spec *assayv1.JobSpec, fetch dataset.Fetch, withData bool) (*training.Job, error) {
	sources := d.Keeping(replay.SourceDir, fetch)
	if withData {
		fetch = d.Keeping(replay.DataDir, fetch)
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
