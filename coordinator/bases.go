package coordinator

import (
	"context"
	"log/slog"
	"time"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/sys/wait"
)

// pruneBases deletes the referee's copy of a base soon after the base's manifest has left the coordinator's blobs, so
// that a model which its owner has removed does not stay on the disk. It returns when ctx ends.
func pruneBases(ctx context.Context, bases *basecache.Cache, store *blobs.Store, log *slog.Logger) {
	for wait.For(ctx, time.Minute) == nil {
		if err := bases.Prune(func(manifest blob.Hash) bool { return store.Local.Size(manifest) == 0 }); err != nil {
			log.Warn("cannot delete the bases that are no longer needed", "error", err)
		}
	}
}
