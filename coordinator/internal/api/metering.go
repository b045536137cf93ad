package api

import (
	"context"
	"slices"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
)

// withMemory runs the part of a call that reads blobs into memory, under a lease for the caller's account. As
// memory.Budget.Run explains, work may be called several times.
func withMemory(ctx context.Context, work func(*memory.Meter) error) error {
	return leaderOf(ctx).Memory.Run(ctx, gate.CallerOf(ctx).Account, work)
}

// meteredBlobs returns a function that reads any blob, after it has reported the blob's size to the meter. modelFiles
// are the blobs that the call keeps in memory as part of a model.
func meteredBlobs(ctx context.Context, meter *memory.Meter, modelFiles ...blob.Hash) dataset.Fetch {
	store := leaderOf(ctx).Node.Blobs
	return func(hash blob.Hash) ([]byte, error) {
		admit := func(size int64) error { return meter.Blob(size, slices.Contains(modelFiles, hash)) }
		return store.GetIf(ctx, hash, admit)
	}
}

// callerBlobs is like meteredBlobs, but reports any blob that the caller does not hold as missing.
func callerBlobs(ctx context.Context, meter *memory.Meter, modelFiles ...blob.Hash) dataset.Fetch {
	fetch := meteredBlobs(ctx, meter, modelFiles...)
	return func(hash blob.Hash) ([]byte, error) {
		if err := leaderOf(ctx).Holdings.Check(ctx, gate.CallerOf(ctx), hash); err != nil {
			return nil, err
		}
		return fetch(hash)
	}
}
