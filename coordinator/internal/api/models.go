package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/job/jobspec"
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

// Safetensors returns the model in one of a job's checkpoints, as a file.
func (l leading) Safetensors(ctx context.Context, job *replicapb.Job, checkpoint []byte) ([]byte, error) {
	fetch := l.Node.Blobs.Fetch(ctx)
	brief, err := jobspec.Open(job.GetStatus().GetId(), job.GetSpec(), fetch)
	if err != nil {
		return nil, err
	}
	data, err := fetch(blob.Hash(checkpoint))
	if err != nil {
		return nil, err
	}
	trained, err := brief.Restore(data)
	if err != nil {
		return nil, err
	}
	return brief.Model.Safetensors(trained.Weights), nil
}

// takeFromJob gives a spec that starts from an earlier job the hash of that job's model.
func (l leading) takeFromJob(ctx context.Context, init *assayv1.ModelSpec_Init) error {
	if init.GetJob() == "" || init.Hash != nil {
		return nil
	}
	var (
		job  *replicapb.Job
		last *replicapb.Segment
	)
	if err := l.Node.State.View(func(tx *state.Tx) { job = tx.Job(init.GetJob()); last = tx.LastSegment(job) }); err != nil {
		return err
	} else if last.GetCheckpoint() == nil || !gate.CallerOf(ctx).Sees(job) {
		return invalid("model.init.job", "there is no job %.64q that has sealed a round; assay job list shows them", init.GetJob())
	}
	file, err := l.Safetensors(ctx, job, last.GetCheckpoint())
	if err != nil {
		return err
	}
	hash, err := l.Holdings.Put(ctx, gate.CallerOf(ctx), bytes.NewReader(file))
	init.Hash = new(hash.String())
	return err
}

// AddModel keeps an uploaded ONNX model.
func (l leading) AddModel(ctx context.Context, r *assayv1.AddModelRequest) (*assayv1.Model, error) {
	hash, err := blob.ParseHash(r.GetHash())
	if err != nil {
		return nil, invalid("hash", "%v", err)
	}
	file, err := l.fetch(ctx)(hash)
	if errors.Is(err, blob.ErrMissing) {
		return nil, invalid("hash", "the cluster lacks this file; upload it again")
	} else if err != nil {
		return nil, err
	}
	m, err := onnx.Parse(file)
	if err != nil {
		return nil, invalid("hash", "%v", err)
	}
	if err := l.Node.Blobs.Replicate(ctx, hash); err != nil {
		return nil, err
	}
	c := &replicapb.AddModel{Model: &assayv1.Model{Hash: hash.String(), Name: fmt.Sprintf("%.100s", r.GetName()), Parameters: uint64(m.Size()), Warnings: m.Warnings}}
	_, err = l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_AddModel{AddModel: c}})
	return c.GetModel(), err
}

// RemoveModel forgets one.
func (l leading) RemoveModel(ctx context.Context, r *assayv1.RemoveModelRequest) error {
	hash, err := blob.ParseHash(r.GetHash())
	if err != nil {
		return invalid("hash", "%v", err)
	}
	_, err = l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_RemoveModel{RemoveModel: &replicapb.RemoveModel{Hash: hash.String()}}})
	return err
}
