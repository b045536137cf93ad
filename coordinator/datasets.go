package coordinator

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/chunk"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/ingest"
	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/onnx"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type datasetService struct {
	assayv1.UnimplementedDatasetServiceServer
	node *replica.Node
}

func (datasetService) AddDataset(ctx context.Context, r *assayv1.AddDatasetRequest) (*assayv1.AddDatasetResponse, error) {
	d, err := leaderOf(ctx).AddDataset(ctx, r)
	return &assayv1.AddDatasetResponse{Dataset: d}, err
}

func (datasetService) RemoveDataset(ctx context.Context, r *assayv1.RemoveDatasetRequest) (*assayv1.RemoveDatasetResponse, error) {
	return &assayv1.RemoveDatasetResponse{}, leaderOf(ctx).RemoveDataset(r)
}

func (s datasetService) ListDatasets(ctx context.Context, _ *assayv1.ListDatasetsRequest) (*assayv1.ListDatasetsResponse, error) {
	builtIn, err := ingest.BuiltIn(ctx, ingest.Discard)
	if err != nil {
		return nil, err
	}
	list := &assayv1.ListDatasetsResponse{Datasets: []*assayv1.Dataset{jobspec.Describe(dataset.MNISTSmall, builtIn)}}
	return list, s.node.State.View(func(tx *state.Tx) { list.Datasets = append(list.Datasets, tx.Datasets()...) })
}

type blobService struct {
	assayv1.UnimplementedBlobServiceServer
	blobs *replica.Blobs
}

func (s blobService) FindMissingBlobs(_ context.Context, r *assayv1.FindMissingBlobsRequest) (*assayv1.FindMissingBlobsResponse, error) {
	hashes, err := blob.FromBytes(r.GetHashes())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "hashes: %v", err)
	}
	var missing assayv1.FindMissingBlobsResponse
	for _, hash := range hashes {
		// Reading it finds a damaged copy, which the caller can then replace.
		if _, err := s.blobs.Local.Get(hash); err != nil || !s.blobs.Local.Touch(hash) {
			missing.Hashes = append(missing.Hashes, hash.Bytes())
		}
	}
	return &missing, nil
}

func (s blobService) PutBlob(stream grpc.ClientStreamingServer[assayv1.PutBlobRequest, assayv1.PutBlobResponse]) error {
	data, err := chunk.Collect(stream.Recv, onnx.MaxBytes)
	if err != nil {
		return err
	}
	hash, err := s.blobs.Local.Put(data)
	if err != nil {
		return err
	}
	return stream.SendAndClose(&assayv1.PutBlobResponse{Hash: hash.Bytes()})
}

func (s blobService) GetBlob(r *assayv1.GetBlobRequest, stream grpc.ServerStreamingServer[assayv1.GetBlobResponse]) error {
	hash, err := blob.HashFrom(r.GetHash())
	if err != nil {
		return status.Errorf(codes.InvalidArgument, "hash: %v", err)
	}
	data, err := s.blobs.Get(stream.Context(), hash)
	if err != nil {
		return err
	}
	leaderOf(stream.Context()).CountData(r.GetJobId(), len(data))
	return chunk.Send(data, func(piece []byte) error { return stream.Send(&assayv1.GetBlobResponse{Data: piece}) })
}
