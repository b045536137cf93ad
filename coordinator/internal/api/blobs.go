package api

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/wire/chunk"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// blobService serves the RPCs that upload and download blobs.
type blobService struct {
	assayv1.UnimplementedBlobServiceServer
	node *replica.Node
}

// FindMissingBlobs returns the hashes of the blobs that the caller has yet to upload. Each of the other blobs counts as
// uploaded again.
func (blobService) FindMissingBlobs(
	ctx context.Context, r *assayv1.FindMissingBlobsRequest,
) (*assayv1.FindMissingBlobsResponse, error) {
	hashes, err := blob.FromBytes(r.GetHashes())
	if err != nil {
		return nil, invalid("hashes", "%v", err)
	}
	missing := new(assayv1.FindMissingBlobsResponse)
	seen := map[blob.Hash]bool{} // checking a hash reads its whole blob, so repeats are skipped
	for _, hash := range hashes {
		if ctx.Err() == nil && !seen[hash] && !leaderOf(ctx).Holdings.Renew(ctx, gate.CallerOf(ctx), hash) {
			missing.Hashes = append(missing.Hashes, hash.Bytes())
		}
		seen[hash] = true
	}
	return missing, ctx.Err()
}

// PutBlob stores one blob for the caller's account, and returns the blob's hash.
func (blobService) PutBlob(stream grpc.ClientStreamingServer[assayv1.PutBlobRequest, assayv1.PutBlobResponse]) error {
	ctx := stream.Context()
	upload := &chunk.Reader{Next: func() ([]byte, error) {
		m, err := stream.Recv()
		return m.GetData(), err
	}}
	hash, err := leaderOf(ctx).Holdings.Put(ctx, gate.CallerOf(ctx), upload)
	if err != nil {
		return err
	}
	return stream.SendAndClose(&assayv1.PutBlobResponse{Hash: hash.Bytes()})
}

// GetBlob sends a blob to an account that holds it, or to a peer that needs it for a task.
func (s blobService) GetBlob(
	r *assayv1.GetBlobRequest, stream grpc.ServerStreamingServer[assayv1.GetBlobResponse],
) error {
	ctx := stream.Context()
	l, caller := leaderOf(ctx), gate.CallerOf(ctx)
	hash, err := blob.HashFrom(r.GetHash())
	switch {
	case err != nil:
		return invalid("hash", "%v", err)
	case caller.Key == nil:
		if err := l.Holdings.Check(ctx, caller, hash); err != nil {
			return err
		}
	case !l.Fleet.Grants(caller.Key.ID(), r.GetJobId(), hash):
		return status.Errorf(codes.NotFound, "%s is no input of a task that this key holds", hash)
	}
	file, err := s.node.Blobs.Open(ctx, hash)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // the file was only read
	return chunk.SendFrom(file, func(piece []byte) error {
		if caller.Key != nil {
			l.CountData(r.GetJobId(), len(piece))
		}
		return stream.Send(&assayv1.GetBlobResponse{Data: piece})
	})
}
