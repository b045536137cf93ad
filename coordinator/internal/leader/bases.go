package leader

import (
	"context"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/training"
)

// offerPretrained lets the peers of a job fetch what they need of its pretrained model: the index, config.json, the
// manifest, and the chunks if any tensor is frozen. No task reads the tokenizer, so no peer gets it.
func offerPretrained(work *fleet.Job, indexHash blob.Hash, fetch dataset.Fetch) error {
	index, err := modelindex.Load(indexHash, fetch)
	if err != nil {
		return err
	}
	work.Files = append(work.Files, indexHash, index.Base)
	if config, listed := index.Files[modelindex.ConfigFile]; listed { // The base of an ONNX model has none.
		work.Files = append(work.Files, config)
	}
	if work.BaseBytes() > 0 {
		manifest := work.Model.BaseManifest()
		work.Base = &fleet.Base{Hash: index.Base, Chunks: manifest.Sizes(), Bytes: uint64(manifest.Bytes())}
	}
	return nil
}

// A leasingExecutor is an executor that loads its job's base at its first task, and holds the base until it is closed.
type leasingExecutor struct {
	*training.Executor
	lease *basecache.Lease
}

// newExecutor returns an executor for the referee. Loading a base checks its chunks, so the second computation of a
// disputed task does not rest on a copy that has decayed since the first.
func (l *Leader) newExecutor(ctx context.Context, job *fleet.Job, m training.Machine) *leasingExecutor {
	fetch := l.Node.Blobs.Fetch(ctx)
	x := &leasingExecutor{Executor: job.NewExecutor(m, fetch)}
	x.Base = func() (_ *graph.Base, err error) {
		if x.lease == nil {
			x.lease, err = l.Bases.Load(ctx, job.Model.BaseManifest(), fetch)
		}
		if err != nil {
			return nil, err
		}
		return x.lease.Base, nil
	}
	return x
}

// Close frees the executor's buffers, and then releases the base.
func (x *leasingExecutor) Close() {
	x.Executor.Close()
	if x.lease != nil {
		_ = x.lease.Close() // a base that cannot be unmapped takes only address space
	}
}
