package api

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/wire/chunk"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type blobService struct {
	assayv1.UnimplementedBlobServiceServer
	blobs *blobs.Store
}

func (blobService) FindMissingBlobs(ctx context.Context, r *assayv1.FindMissingBlobsRequest) (*assayv1.FindMissingBlobsResponse, error) {
	hashes, err := blob.FromBytes(r.GetHashes())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "hashes: %v", err)
	}
	var missing assayv1.FindMissingBlobsResponse
	seen := map[blob.Hash]bool{} // each costs a reading of its blob
	for _, hash := range hashes {
		if ctx.Err() == nil && !seen[hash] && !leaderOf(ctx).Holdings.Keep(ctx, gate.CallerOf(ctx), hash) {
			missing.Hashes = append(missing.Hashes, hash.Bytes())
		}
		seen[hash] = true
	}
	return &missing, ctx.Err()
}

func (blobService) PutBlob(stream grpc.ClientStreamingServer[assayv1.PutBlobRequest, assayv1.PutBlobResponse]) error {
	ctx := stream.Context()
	hash, err := leaderOf(ctx).Holdings.Put(ctx, gate.CallerOf(ctx), &chunk.Reader{Next: func() ([]byte, error) {
		m, err := stream.Recv()
		return m.GetData(), err
	}})
	if err != nil {
		return err
	}
	return stream.SendAndClose(&assayv1.PutBlobResponse{Hash: hash.Bytes()})
}

func (s blobService) GetBlob(r *assayv1.GetBlobRequest, stream grpc.ServerStreamingServer[assayv1.GetBlobResponse]) (err error) {
	ctx := stream.Context()
	l, caller := leaderOf(ctx), gate.CallerOf(ctx)
	hash, err := blob.HashFrom(r.GetHash())
	switch {
	case err != nil:
		return status.Errorf(codes.InvalidArgument, "hash: %v", err)
	case caller.Key == nil:
		if err := l.Holdings.Check(ctx, caller, hash); err != nil {
			return err
		}
	case !l.Fleet.Grants(caller.Key.ID(), r.GetJobId(), hash):
		return status.Errorf(codes.NotFound, "%s is no input of a task that this key holds", hash)
	}
	file, err := s.blobs.Open(ctx, hash)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read
	return chunk.SendFrom(file, func(piece []byte) error {
		if caller.Key != nil {
			l.CountData(r.GetJobId(), len(piece))
		}
		return stream.Send(&assayv1.GetBlobResponse{Data: piece})
	})
}
