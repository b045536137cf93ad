package leader

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestACheckpointIsStoredAsItWasTakenOrNotAtAll(t *testing.T) {
	store, err := blobstore.Open(t.TempDir())
	jobtest.Check(t, err)
	spillDir, state := t.TempDir(), new(training.State)
	for _, values := range []int{1, fleet.SpillBytes / 4} {
		state.Weights = make([]float32, values)
		want, pending := blob.Sum(state.Checkpoint()), newPendingCheckpoint(state, spillDir)
		state.Weights[0] = 1
		if got, err := pending.putIn(store); err != nil || got != want || (pending.data == nil) != (values > 1) {
			t.Errorf("%d values, of which %d bytes are in memory: got %s and %v", values, len(pending.data), got, err)
		}
		pending.discard()
	}
	if left, err := os.ReadDir(spillDir); len(left) > 0 || err != nil {
		t.Errorf("the folder still holds %v, %v", left, err)
	}

	damaged := newPendingCheckpoint(state, spillDir)
	jobtest.Check(t, os.Truncate(damaged.path, 100))
	unwritten := newPendingCheckpoint(state, filepath.Join(spillDir, "absent"))
	for _, pending := range []*pendingCheckpoint{damaged, unwritten} {
		if hash, err := pending.putIn(store); err == nil {
			t.Errorf("a bad checkpoint is stored as %s", hash)
		}
	}
}
