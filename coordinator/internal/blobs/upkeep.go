package blobs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/sys/wait"
)

const (
	// upkeepInterval is the default time between two passes of Upkeep.
	upkeepInterval = 30 * time.Second
	// Grace is how long a new blob is kept while no record refers to it yet. Outages do not count toward this time.
	Grace = time.Hour
	// scrubAge is how long a blob may go without a check against its hash.
	scrubAge = 24 * time.Hour
)

// EndGrace ends the grace period of blobs whose record has been committed. Unless they are used again, they can then be
// deleted as soon as no record refers to them, which for checkpoints is soon.
func (s *Store) EndGrace(hashes ...[]byte) {
	for _, raw := range hashes {
		hash, err := blob.HashFrom(raw)
		if used, found := s.Local.Used(hash); err == nil && found {
			s.recorded.Store(hash, used)
		}
	}
}

// endedGraces maps blobs for which EndGrace was called to the times of their last use before that call.
type endedGraces map[blob.Hash]time.Time

// endedGraces returns the notes that EndGrace has made so far. A pass of Upkeep takes them before it reads the state.
// A note that is made later is of a record which that pass has not seen, so the pass would delete the record's blob.
func (s *Store) endedGraces() endedGraces {
	ended := endedGraces{}
	for hash, used := range s.recorded.Range {
		ended[hash.(blob.Hash)] = used.(time.Time)
	}
	return ended
}

// pastGrace reports whether the grace period is over for a blob that was last used at this time. Only the time during
// which the cluster served counts, since no record could be committed during an outage.
func (s *Store) pastGrace(ended endedGraces, hash blob.Hash, used time.Time) bool {
	if recorded, found := ended[hash]; found && used.Equal(recorded) {
		return true
	}
	var served time.Duration
	err := s.state.View(func(tx *state.Tx) { served = tx.Served(used, time.Now()) })
	return err == nil && served >= s.grace
}

// lastUse returns the time from which a blob's grace period runs. That is the last use of the local copy or, without a
// local copy, the blob's upload to the S3 bucket. uploaded has the times of those uploads.
func (s *Store) lastUse(hash blob.Hash, uploaded map[blob.Hash]time.Time) time.Time {
	if used, local := s.Local.Used(hash); local {
		return used
	}
	return uploaded[hash]
}

// forgetRecorded drops the notes that EndGrace made of blobs which are gone, or have been used since.
func (s *Store) forgetRecorded(uploaded map[blob.Hash]time.Time) {
	for hash, recorded := range s.recorded.Range {
		if !s.lastUse(hash.(blob.Hash), uploaded).Equal(recorded.(time.Time)) {
			s.recorded.CompareAndDelete(hash, recorded)
		}
	}
}

// Upkeep keeps the local blobs in step with the state until ctx ends. It fetches the blobs that are missing or damaged,
// and deletes the blobs that no record refers to.
func (s *Store) Upkeep(ctx context.Context) {
	soon := min(time.Second, s.upkeepInterval)
	for delay := soon; wait.For(ctx, delay) == nil; {
		// A state that lags behind would not refer to the newest blobs.
		delay = soon
		if !s.group.UpToDate() {
			continue
		}
		if err := s.tidy(ctx, s.state.View); err != nil && ctx.Err() == nil {
			s.log.Warn("blob upkeep is incomplete", "error", err)
		}
		delay = s.upkeepInterval
	}
}

// Referenced returns every blob that a view of the state refers to, including the shards of its datasets and the
// chunks of its pretrained models.
func (s *Store) Referenced(ctx context.Context, view func(func(*state.Tx)) error) (map[blob.Hash]bool, error) {
	var records state.Named
	if err := view(func(tx *state.Tx) { records = tx.NamedBlobs() }); err != nil {
		return nil, err
	}
	for hash := range records.Manifests {
		m, err := dataset.Load(hash, s.Fetch(ctx))
		if err != nil {
			return nil, err
		}
		for _, h := range m.Blobs() {
			records.Others[h] = true
		}
	}
	for hash := range records.Pretrained {
		model, err := LoadPretrained(hash, s.Fetch(ctx))
		if err != nil {
			return nil, err
		}
		for _, h := range model.Blobs() {
			records.Others[h] = true
		}
	}
	return records.Others, nil
}

// tidy is one pass of Upkeep, which reads the state through view.
func (s *Store) tidy(ctx context.Context, view func(func(*state.Tx)) error) error {
	// The state is read last. A blob that gains a record after that is spared, because either its grace period has not
	// ended, or it has been used since the listing.
	ended := s.endedGraces()
	stored, err := s.Local.List()
	if err != nil {
		return err
	}
	if s.remote != nil {
		if err := s.remote.tidy(ctx, stored, ended); !errors.Is(err, errNotOwner) {
			return err
		}
	}
	referenced, err := s.Referenced(ctx, view)
	if err != nil {
		return err // without the list of a dataset's shards, nothing is safe to delete
	}
	for _, entry := range stored {
		if !referenced[entry.Hash] && s.pastGrace(ended, entry.Hash, entry.Used) {
			err = errors.Join(err, s.Local.Evict(entry))
		} else if time.Since(entry.Used) > scrubAge {
			_ = s.Local.Check(entry.Hash) // this deletes a damaged copy, and hold fetches it again
			continue
		}
		delete(referenced, entry.Hash)
	}
	s.forgetRecorded(nil)
	return errors.Join(err, s.hold(ctx, slices.Collect(maps.Keys(referenced))))
}
