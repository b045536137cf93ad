package api

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/pretrained"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxModelFileBytes bounds each file of a pretrained model other than its weights, such as its tokenizer.
const maxModelFileBytes = 64 << 20

// blameModel turns a failure to read a pretrained model into an error about the request's field that names the model.
func blameModel(ctx context.Context, field string, err error) error {
	switch {
	case err == nil || ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, blob.ErrMissing) && field == baseField:
		return invalid(field, "the cluster lacks this base, or a part of it; give its path")
	case errors.Is(err, blob.ErrMissing):
		return invalid(field, "the cluster lacks this model, or a part of it; "+
			"assay model list shows the models that you can name, and assay model add uploads one")
	}
	return invalid(field, "%v", err)
}

// findPretrained returns the index and the manifest of a pretrained model that the caller holds. It checks that the
// caller holds the model's small files too, but not its chunks.
func findPretrained(ctx context.Context, meter *memory.Meter, field, hashText string) (*blobs.Pretrained, error) {
	l := leaderOf(ctx)
	checkFile := func(hash blob.Hash) error {
		if err := l.Holdings.Check(ctx, gate.CallerOf(ctx), hash); err != nil {
			return err
		} else if size := l.Node.Blobs.Size(ctx, hash); size > maxModelFileBytes {
			return fmt.Errorf("the model's file %s has %d bytes, and the limit is %d", hash, size, maxModelFileBytes)
		}
		return nil
	}
	hash, err := blob.ParseHash(hashText)
	if err != nil {
		return nil, invalid(field, "%v", err)
	}
	model, err := blobs.LoadPretrained(hash, func(hash blob.Hash) ([]byte, error) {
		if err := checkFile(hash); err != nil {
			return nil, err
		}
		return meteredBlobs(ctx, meter)(hash)
	})
	if err != nil {
		return nil, blameModel(ctx, field, err)
	}
	for _, file := range model.Index.Files {
		if err := checkFile(file); err != nil {
			return nil, blameModel(ctx, field, err)
		}
	}
	return model, checkBaseSize(ctx, model)
}

// checkBaseSize refuses a base that the referee or the caller's account has no room for, before it is uploaded.
func checkBaseSize(ctx context.Context, model *blobs.Pretrained) error {
	l, isPublic := leaderOf(ctx), false
	err := l.Node.State.View(func(tx *state.Tx) { isPublic = tx.IsPublic(model.Index.Hash().String()) })
	if err != nil {
		return err
	}
	sizeMiB, storageMiB := (model.Base.Bytes()+1<<20-1)>>20, int64(l.Terms().GetAccountStorageMib())
	switch {
	case !l.Bases.Fits(model.Base):
		return status.Errorf(codes.FailedPrecondition,
			"the model's base has %d MiB, which is over the coordinators' --base-cache", sizeMiB)
	case sizeMiB > storageMiB && !isPublic && !gate.CallerOf(ctx).Admin:
		advice := "have the operator offer it with assay model add --public, and name it by its hash"
		if len(model.Index.Files) == 0 {
			advice = "ask the operator for more storage"
		}
		return status.Errorf(codes.FailedPrecondition, "the model's base has %d MiB, and an account may store %d; %s",
			sizeMiB, storageMiB, advice)
	}
	return nil
}

// keepPretrained makes a pretrained model durable, so that a record may name it. The caller must hold every chunk.
// Otherwise a manifest that lists another account's chunks would give access to them.
func keepPretrained(ctx context.Context, field string, model *blobs.Pretrained) error {
	l := leaderOf(ctx)
	for hash := range model.Base.Sizes() {
		if err := l.Holdings.Check(ctx, gate.CallerOf(ctx), hash); err != nil {
			return blameModel(ctx, field, err)
		}
	}
	if err := l.Node.Blobs.Replicate(ctx, model.Blobs()...); errors.Is(err, blob.ErrMissing) {
		return blameModel(ctx, field, err)
	} else if err != nil {
		return err
	}
	// A chunk of the wrong size would stall the job, with every worker failing to load the base.
	for _, t := range model.Base.Tensors {
		for i, hash := range t.Chunks {
			if got := l.Node.Blobs.Size(ctx, hash); got != int64(t.ChunkSize(i)) {
				return invalid(field, "the chunk %s has %d bytes, and the manifest needs %d", hash, got, t.ChunkSize(i))
			}
		}
	}
	return nil
}

// admitPretrained checks the pretrained model that a request adds, makes it durable, and returns its description.
func admitPretrained(ctx context.Context, r *assayv1.AddModelRequest) (*assayv1.Model, error) {
	if r.GetPublic() && !gate.CallerOf(ctx).Admin {
		return nil, status.Error(codes.PermissionDenied, "only an admin may offer a model to every account")
	} else if err := leaderOf(ctx).RequireUpgrade("a pretrained model"); err != nil {
		return nil, err
	}
	var model *blobs.Pretrained
	err := withMemory(ctx, func(meter *memory.Meter) (err error) {
		model, err = findPretrained(ctx, meter, "hash", r.GetHash())
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(model.Index.Files) == 0 {
		return nil, invalid("hash", "names the base of an ONNX model, and not a pretrained model")
	} else if _, err := pretrained.ParseConfig([]byte(model.Base.Config)); err != nil {
		return nil, invalid("hash", "%v", err)
	}
	return &assayv1.Model{
		Hash:       model.Index.Hash().String(),
		Parameters: uint64(model.Base.Parameters()),
		Pretrained: true,
		Public:     r.GetPublic(),
		BaseBytes:  uint64(model.Base.Bytes()),
	}, keepPretrained(ctx, "hash", model)
}
