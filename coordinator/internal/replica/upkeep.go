package replica

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/pause"
)

const (
	upkeepInterval = 30 * time.Second
	// Grace is how long a blob may wait for the record that will name it.
	Grace = time.Hour
	// scrubAge is how long a blob may go without a check against its hash.
	scrubAge = 24 * time.Hour
)

// endGrace notes that the record these blobs waited for has come. They can then go as
// soon as nothing names them, which for checkpoints is soon.
func (b *Blobs) endGrace(hashes ...[]byte) {
	for _, raw := range hashes {
		if hash, err := blob.HashFrom(raw); err == nil {
			b.Local.SetUsed(hash, time.Now().Add(-Grace))
		}
	}
}

// Upkeep keeps the local blobs in step with the state until ctx ends: it gets those
// that are missing or damaged, and deletes those that nothing names.
func (b *Blobs) Upkeep(ctx context.Context) {
	for wait := time.Second; pause.For(ctx, wait) == nil; {
		// A state that lags would not name the newest blobs.
		if wait = time.Second; !b.node.current() {
			continue
		}
		if err := b.tidy(ctx); err != nil && ctx.Err() == nil {
			b.node.log.Warn("blob upkeep is incomplete", "error", err)
		}
		wait = upkeepInterval
	}
}

func (b *Blobs) tidy(ctx context.Context) error {
	// Listing comes first: a blob that is named after this has been used after this.
	stored, err := b.Local.List()
	var records state.Named
	if err = errors.Join(err, b.node.State.View(func(tx *state.Tx) { records = tx.NamedBlobs() })); err != nil {
		return err
	}
	named := records.Others
	for hash := range records.Manifests {
		m, err := dataset.Load(hash, b.Fetch(ctx))
		if err != nil {
			return err // without the list of its shards, nothing is safe to delete
		}
		for _, h := range m.Blobs() {
			named[h] = true
		}
	}
	for _, entry := range stored {
		age := time.Since(entry.Used)
		if !named[entry.Hash] && age >= Grace {
			err = errors.Join(err, b.Local.Evict(entry))
		} else if age > scrubAge {
			_, _ = b.Local.Get(entry.Hash) // this deletes a damaged one; hold gets it again
			continue
		}
		delete(named, entry.Hash)
	}
	return errors.Join(err, b.hold(ctx, slices.Collect(maps.Keys(named))))
}
