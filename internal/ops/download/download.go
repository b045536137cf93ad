// Package download saves a cluster's job into a directory, with all that a replay of the job needs. It also saves a
// cluster's pretrained models.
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

	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/ops/rundir"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Options says where a job is saved, and which of its optional parts are saved too.
type Options struct {
	// Out is the directory to save into.
	Out string
	// WithData also saves the dataset's shards, so that a replay needs nothing else but a pretrained model's base.
	WithData bool
	// WithCheckpoints also saves the checkpoints that the cluster has kept, so that a replay can start midway and a
	// local run can resume the job.
	WithCheckpoints bool
}

// Save downloads the job with this id. It returns the job's status at the time of the saved model, and the folder to
// which an earlier run in the directory was moved, or "". The files are gathered in a hidden folder first, so a
// download that fails leaves the earlier results in place, and the next attempt goes on where it stopped.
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
	if err := dir.CheckRoomFor(reply.GetJob().GetSpec(), nil); err != nil {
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
	// The resolved job file is moved first, since its presence shows that a run wrote the other files.
	names := partial.Contents()
	slices.Reverse(names)
	if err := partial.MoveTo(dir, names, nil); err != nil {
		return nil, kept, err
	}
	return reply.GetJob(), kept, os.RemoveAll(string(partial))
}

// gather fetches and writes all files of a download into dir. It checks the model against the job's model hash.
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
	if !ok || job.ModelHash(training.Hash(weights)).String() != status.GetModelHash() {
		return errors.New("the model arrived damaged, or is from another version of Assay")
	}
	reply.Data = nil // so that the file's memory is free for the ONNX export
	if d.WithCheckpoints {
		if err := d.saveCheckpoints(ctx, cluster, reply.GetCheckpoints(), dir); err != nil {
			return err
		}
	}
	if job.First > 0 {
		if err := d.saveBlob(ctx, cluster, job.Parent, dir, replay.SourceDir); err != nil {
			return err
		}
	}
	transcript := func(w io.Writer) error { return copyBlobs(reply.GetTranscript(), fetch, w) }
	if err := disk.WriteStream(dir.Path(replay.TranscriptFile), 0o644, transcript); err != nil {
		return err
	}
	fetch, release := withLocalBase(ctx, job.Model, rundir.Dir(d.Out), fetch)
	defer release()
	return errors.Join(
		dir.WriteResult(job, status.GetSpec(), weights, dir.Reusing(fetch)),
		dir.WriteMessage(replay.SpecFile, status.GetSpec()),
		writeCurves(ctx, dir, cluster, status),
	)
}

// saveCheckpoints streams checkpoints into their folder in dir. It fetches none that an earlier download has left.
func (d Options) saveCheckpoints(ctx context.Context, cluster *client.Cluster, raw [][]byte, dir rundir.Dir) error {
	hashes, err := blob.FromBytes(raw)
	if err != nil {
		return err
	}
	for _, hash := range hashes {
		if err := d.saveBlob(ctx, cluster, hash, dir, replay.CheckpointDir); err != nil {
			return mayBeDropped(err)
		}
	}
	return nil
}

// saveBlob streams a blob into a folder of dir, unless an earlier download has left it.
func (d Options) saveBlob(ctx context.Context, cluster *client.Cluster, hash blob.Hash, dir rundir.Dir, folder string,
) error {
	return cluster.Do(ctx, func(conn grpc.ClientConnInterface) error {
		return dir.KeepStream(folder, hash, rundir.Dir(d.Out), func(w io.Writer) error {
			return client.CopyBlob(ctx, conn, hash, "", w)
		})
	})
}

// mayBeDropped adds advice to the failure to fetch one of a job's blobs.
func mayBeDropped(err error) error {
	return fmt.Errorf("%w; a job that is still running may have dropped this blob since, so try again", err)
}

// copyBlobs fetches the blobs with the given hashes in order, and writes their contents to w.
func copyBlobs(raw [][]byte, fetch dataset.Fetch, w io.Writer) error {
	hashes, err := blob.FromBytes(raw)
	for i := 0; i < len(hashes) && err == nil; i++ {
		var data []byte
		data, err = fetch(hashes[i])
		if err != nil {
			return mayBeDropped(err)
		}
		_, err = w.Write(data)
	}
	return err
}

// saveInputs saves the files that a job's model started from into d, and also the dataset if withData is set. It
// leaves out the chunks of a pretrained model's base, and returns the job, opened for computing.
func saveInputs(d rundir.Dir, spec *assayv1.JobSpec, fetch dataset.Fetch, withData bool) (*training.Job, error) {
	sources := d.Keeping(replay.SourceDir, fetch)
	if hash, tuned := jobinfo.PretrainedIndex(spec); tuned {
		index, err := modelindex.Load(hash, sources)
		if err == nil {
			_, err = index.ReadFiles(sources)
		}
		if err != nil {
			return nil, err
		}
	}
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
