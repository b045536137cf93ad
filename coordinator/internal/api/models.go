package api

import (
	"context"
	"errors"
	"fmt"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/onnx"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// modelService serves the RPCs on an account's ONNX models.
type modelService struct {
	assayv1.UnimplementedModelServiceServer
	node *replica.Node
}

// AddModel checks an ONNX file that the caller has uploaded, and keeps it among the caller's models.
func (s modelService) AddModel(ctx context.Context, r *assayv1.AddModelRequest) (*assayv1.AddModelResponse, error) {
	hash, err := blob.ParseHash(r.GetHash())
	if err != nil {
		return nil, invalid("hash", "%v", err)
	}
	file, err := callerBlobs(ctx)(hash)
	if errors.Is(err, blob.ErrMissing) {
		return nil, invalid("hash", "the cluster lacks this file; upload it again")
	} else if err != nil {
		return nil, err
	}
	parsed, err := onnx.Parse(file)
	if err != nil {
		return nil, invalid("hash", "%v", err)
	}
	if err := s.node.Blobs.Replicate(ctx, hash); err != nil {
		return nil, err
	}
	add := &replicapb.AddModel{Model: &assayv1.Model{
		Hash:       hash.String(),
		Name:       fmt.Sprintf("%.100s", r.GetName()),
		Parameters: uint64(parsed.Size()),
		Warnings:   parsed.Warnings,
	}}
	_, err = applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_AddModel{AddModel: add}})
	return &assayv1.AddModelResponse{Model: add.GetModel()}, err
}

// RemoveModel forgets one of the caller's models.
func (modelService) RemoveModel(
	ctx context.Context, r *assayv1.RemoveModelRequest,
) (*assayv1.RemoveModelResponse, error) {
	hash, err := blob.ParseHash(r.GetHash())
	if err != nil {
		return nil, invalid("hash", "%v", err)
	}
	remove := &replicapb.RemoveModel{Hash: hash.String()}
	_, err = applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_RemoveModel{RemoveModel: remove}})
	return &assayv1.RemoveModelResponse{}, err
}

// ListModels returns the caller's models.
func (s modelService) ListModels(
	ctx context.Context, _ *assayv1.ListModelsRequest,
) (*assayv1.ListModelsResponse, error) {
	list := new(assayv1.ListModelsResponse)
	return list, s.node.State.View(func(tx *state.Tx) { list.Models = tx.Models(gate.CallerOf(ctx).Account) })
}
