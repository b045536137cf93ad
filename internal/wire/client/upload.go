package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/chunk"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	hashesPerCall, parallelUploads = 1024, 4
	// renewalInterval is how often a long upload tells the leader that its first blobs are still wanted. The leader
	// deletes a blob that nothing has referred to for an hour.
	renewalInterval = 15 * time.Minute
)

// PutBlobs uploads the blobs in all that the leader lacks, so an interrupted upload resumes where it stopped. Only the
// leader has the blobs until a job, a model or a dataset's name refers to them. So upload them and make that reference
// within one call of Cluster.Do.
func PutBlobs(ctx context.Context, conn grpc.ClientConnInterface, all []blob.Hash, fetch dataset.Fetch) error {
	return PutBlobsShowing(ctx, conn, all, fetch, func(string, int64, int64) {})
}

// PutBlobsShowing is like PutBlobs, and also calls progress, from several goroutines, with the number of blobs that the
// leader has so far.
func PutBlobsShowing(ctx context.Context, conn grpc.ClientConnInterface, all []blob.Hash, fetch dataset.Fetch,
	progress func(what string, done, total int64),
) error {
	service := assayv1.NewBlobServiceClient(conn)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	renewing.Go(func() {
		for wait.For(ctx, renewalInterval) == nil {
			for batch := range slices.Chunk(all, hashesPerCall) {
				_, _ = findMissing(ctx, service, batch) // the next renewal may succeed, and is still in time
			}
		}
	})

	var done atomic.Int64
	for batch := range slices.Chunk(all, hashesPerCall) {
		missing, err := findMissing(ctx, service, batch)
		if err != nil {
			return err
		}
		done.Add(int64(len(batch) - len(missing)))
		uploads, ctx := errgroup.WithContext(ctx)
		uploads.SetLimit(parallelUploads)
		for _, hash := range missing {
			uploads.Go(func() error {
				if err := Patiently(ctx, func() error { return putBlob(ctx, conn, hash, fetch) }); err != nil {
					return err
				}
				progress("pieces uploaded", done.Add(1), int64(len(all)))
				return nil
			})
		}
		if err := uploads.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// findMissing returns those of the blobs that the caller has yet to upload. The others count as uploaded again.
func findMissing(ctx context.Context, service assayv1.BlobServiceClient, hashes []blob.Hash) ([]blob.Hash, error) {
	var reply *assayv1.FindMissingBlobsResponse
	err := Patiently(ctx, func() (err error) {
		reply, err = service.FindMissingBlobs(ctx, &assayv1.FindMissingBlobsRequest{Hashes: blob.ToBytes(hashes)})
		return err
	})
	if err != nil {
		return nil, err
	}
	return blob.FromBytes(reply.GetHashes())
}

// putBlob reads one blob with fetch, and uploads it.
func putBlob(ctx context.Context, conn grpc.ClientConnInterface, hash blob.Hash, fetch dataset.Fetch) error {
	data, err := fetch(hash)
	if err == nil {
		_, err = PutBlobFrom(ctx, conn, bytes.NewReader(data))
	}
	return err
}

// PutBlobFrom uploads all that r yields as one blob, and returns the blob's hash.
func PutBlobFrom(ctx context.Context, conn grpc.ClientConnInterface, r io.Reader) (blob.Hash, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := assayv1.NewBlobServiceClient(conn).PutBlob(ctx)
	if err != nil {
		return blob.Hash{}, err
	}
	err = chunk.SendFrom(r, func(piece []byte) error { return stream.Send(&assayv1.PutBlobRequest{Data: piece}) })
	if err != nil && !errors.Is(err, io.EOF) { // After io.EOF, CloseAndRecv returns the real error.
		return blob.Hash{}, err
	}
	reply, err := stream.CloseAndRecv()
	if err != nil {
		return blob.Hash{}, err
	}
	return blob.HashFrom(reply.GetHash())
}

// HasModel reports whether the model with this hash is among the caller's models or the public ones. The caller then
// need not upload any of its blobs.
func HasModel(ctx context.Context, conn grpc.ClientConnInterface, hash blob.Hash) (bool, error) {
	list, err := assayv1.NewModelServiceClient(conn).ListModels(ctx, new(assayv1.ListModelsRequest))
	isIt := func(m *assayv1.Model) bool { return m.GetPretrained() && m.GetHash() == hash.String() }
	return slices.ContainsFunc(list.GetModels(), isIt), err
}
