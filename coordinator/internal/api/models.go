package api

import (
	"context"
	"errors"
	"fmt"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/onnx"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// modelService serves the RPCs on an account's models, and on the public ones.
type modelService struct {
	assayv1.UnimplementedModelServiceServer
	node *replica.Node
}

// AddModel checks a model that the caller has uploaded, and keeps it among the caller's models or the public ones.
func (s modelService) AddModel(ctx context.Context, r *assayv1.AddModelRequest) (*assayv1.AddModelResponse, error) {
	admit := s.admitONNX
	if r.GetPretrained() {
		admit = admitPretrained
	}
	model, err := admit(ctx, r)
	if err != nil {
		return nil, err
	}
	model.Name = fmt.Sprintf("%.100s", r.GetName())
	add := &replicapb.AddModel{Model: model}
	_, err = applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_AddModel{AddModel: add}})
	return &assayv1.AddModelResponse{Model: model}, err
}

// admitONNX checks the ONNX file that a request adds, makes it durable, and returns its description.
func (s modelService) admitONNX(ctx context.Context, r *assayv1.AddModelRequest) (*assayv1.Model, error) {
	if r.GetPublic() {
		return nil, invalid("public", "only a pretrained model can be public")
	}
	hash, err := blob.ParseHash(r.GetHash())
	if err != nil {
		return nil, invalid("hash", "%v", err)
	}
	model := &assayv1.Model{Hash: hash.String()}
	err = withMemory(ctx, func(meter *memory.Meter) error {
		file, err := callerBlobs(ctx, meter, hash)(hash)
		if errors.Is(err, blob.ErrMissing) {
			return invalid("hash", "the cluster lacks this file; upload it again")
		} else if err != nil {
			return err
		}
		parsed, err := onnx.Parse(file)
		if err != nil {
			return invalid("hash", "%v", err)
		}
		model.Parameters, model.Warnings = uint64(parsed.Size()), parsed.Warnings
		return nil
	})
	if err != nil {
		return nil, err
	}
	return model, s.node.Blobs.Replicate(ctx, hash)
}

// RemoveModel forgets one of the caller's models, or for an admin a public model.
func (s modelService) RemoveModel(
	ctx context.Context, r *assayv1.RemoveModelRequest,
) (*assayv1.RemoveModelResponse, error) {
	hash, err := blob.ParseHash(r.GetHash())
	if err != nil {
		return nil, invalid("hash", "%v", err)
	}
	remove := &replicapb.RemoveModel{Hash: hash.String()}
	if gate.CallerOf(ctx).Admin {
		if err := s.node.State.View(func(tx *state.Tx) { remove.Public = tx.IsPublic(remove.GetHash()) }); err != nil {
			return nil, err
		}
	}
	_, err = applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_RemoveModel{RemoveModel: remove}})
	return &assayv1.RemoveModelResponse{}, err
}

// ListModels returns the caller's models, followed by the public models.
func (s modelService) ListModels(
	ctx context.Context, _ *assayv1.ListModelsRequest,
) (*assayv1.ListModelsResponse, error) {
	list := new(assayv1.ListModelsResponse)
	return list, s.node.State.View(func(tx *state.Tx) {
		list.Models = append(tx.Models(gate.CallerOf(ctx).Account), tx.Models(state.Public)...)
	})
}
