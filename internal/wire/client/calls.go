package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/grpc"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Status returns the state of the cluster's coordinators and peers. The client also learns the addresses of any new
// coordinators from it.
func (c *Cluster) Status(ctx context.Context) (*assayv1.GetClusterResponse, error) {
	s, err := Call(ctx, c, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.GetCluster,
		&assayv1.GetClusterRequest{})
	for _, coordinator := range s.GetCoordinators() {
		_, _ = c.endpoint(coordinator.GetAddr()) // An address that cannot be dialled is left out.
	}
	return s, err
}

// Watch calls seen with a job's state whenever the job changes, and returns the job once it has ended. It carries on
// through a failover.
func (c *Cluster) Watch(ctx context.Context, id string, seen func(*assayv1.Job)) (job *assayv1.Job, err error) {
	err = c.Do(ctx, func(conn grpc.ClientConnInterface) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := assayv1.NewJobServiceClient(conn).WatchJob(ctx, &assayv1.WatchJobRequest{Id: id})
		for err == nil && !jobinfo.Ended(job) {
			var m *assayv1.WatchJobResponse
			m, err = stream.Recv()
			if err == nil {
				job = m.GetJob()
				seen(job)
			}
		}
		return err
	})
	return job, err
}

// GetBlob downloads a blob, and checks it against its hash. A peer gives the id of the job for which it needs the blob,
// and other callers give "".
func GetBlob(ctx context.Context, conn grpc.ClientConnInterface, hash blob.Hash, jobID string) ([]byte, error) {
	var arrived pieces
	if err := CopyBlob(ctx, conn, hash, jobID, &arrived); err != nil {
		return nil, err
	}
	data := slices.Concat(arrived...)
	if blob.Sum(data) != hash {
		return nil, fmt.Errorf("blob %s arrived damaged", hash)
	}
	return data, nil
}

// A pieces is a writer that keeps what it is given. Joining the pieces in the end takes less memory than a buffer that
// grows again and again.
type pieces [][]byte

func (p *pieces) Write(piece []byte) (int, error) {
	*p = append(*p, bytes.Clone(piece))
	return len(piece), nil
}

// CopyBlob is like GetBlob, but writes the blob to w as it arrives. The caller must check the bytes against the hash.
func CopyBlob(ctx context.Context, conn grpc.ClientConnInterface, hash blob.Hash, jobID string, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request := &assayv1.GetBlobRequest{Hash: hash.Bytes(), JobId: jobID}
	stream, err := assayv1.NewBlobServiceClient(conn).GetBlob(ctx, request)
	for err == nil {
		var m *assayv1.GetBlobResponse
		m, err = stream.Recv()
		if err == nil {
			_, err = w.Write(m.GetData())
		} else if errors.Is(err, io.EOF) {
			return nil
		}
	}
	return err
}

// Fetch returns a function that downloads blobs from the cluster, and retries through a failover.
func (c *Cluster) Fetch(ctx context.Context) dataset.Fetch {
	return func(hash blob.Hash) (data []byte, err error) {
		err = c.Do(ctx, func(conn grpc.ClientConnInterface) (err error) {
			data, err = GetBlob(ctx, conn, hash, "")
			return err
		})
		return data, err
	}
}

// DownloadModel downloads a job's last sealed model, and returns the messages of the stream merged into one.
func DownloadModel(
	ctx context.Context, conn grpc.ClientConnInterface, id string,
) (all *assayv1.DownloadModelResponse, err error) {
	stream, err := assayv1.NewJobServiceClient(conn).DownloadModel(ctx, &assayv1.DownloadModelRequest{Id: id})
	if err == nil {
		all, err = stream.Recv()
	}
	var file pieces
	for err == nil {
		var m *assayv1.DownloadModelResponse
		m, err = stream.Recv()
		file = append(file, m.GetData())
		all.Transcript = append(all.Transcript, m.GetTranscript()...)
		all.Checkpoints = append(all.Checkpoints, m.GetCheckpoints()...)
	}
	if errors.Is(err, io.EOF) {
		all.Data = slices.Concat(file...)
		return all, nil
	}
	return nil, err
}
