package api

import (
	"context"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobproto"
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
	return &assayv1.RemoveDatasetResponse{}, leaderOf(ctx).RemoveDataset(ctx, r)
}

func (s datasetService) ListDatasets(ctx context.Context, _ *assayv1.ListDatasetsRequest) (*assayv1.ListDatasetsResponse, error) {
	builtIn, err := ingest.BuiltIn(ctx, ingest.Discard)
	if err != nil {
		return nil, err
	}
	list := &assayv1.ListDatasetsResponse{Datasets: []*assayv1.Dataset{jobproto.DatasetMessage(dataset.MNISTSmall, builtIn)}}
	return list, s.node.State.View(func(tx *state.Tx) { list.Datasets = append(list.Datasets, tx.Datasets(gate.CallerOf(ctx).Account)...) })
}
