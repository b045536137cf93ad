package api

import (
	"context"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type modelService struct {
	assayv1.UnimplementedModelServiceServer
	state *state.Store
}

func (modelService) AddModel(ctx context.Context, r *assayv1.AddModelRequest) (*assayv1.AddModelResponse, error) {
	m, err := leaderOf(ctx).AddModel(ctx, r)
	return &assayv1.AddModelResponse{Model: m}, err
}

func (modelService) RemoveModel(ctx context.Context, r *assayv1.RemoveModelRequest) (*assayv1.RemoveModelResponse, error) {
	return &assayv1.RemoveModelResponse{}, leaderOf(ctx).RemoveModel(ctx, r)
}

func (s modelService) ListModels(ctx context.Context, _ *assayv1.ListModelsRequest) (*assayv1.ListModelsResponse, error) {
	list := new(assayv1.ListModelsResponse)
	return list, s.state.View(func(tx *state.Tx) { list.Models = tx.Models(gate.CallerOf(ctx).Account) })
}
