package blobs

import (
	"path/filepath"
	"testing"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestUpkeepSparesACheckpointThatIsSealedJustAfterItReadsTheState(t *testing.T) {
	records, err := state.OpenScratch(filepath.Join(t.TempDir(), "state.db"))
	jobtest.Check(t, err)
	defer func() { jobtest.Check(t, records.Close()) }()
	s, err := Open(Config{Dir: t.TempDir(), State: records})
	jobtest.Check(t, err)
	defer func() { jobtest.Check(t, s.Close()) }()
	checkpoint, err := s.Local.Put([]byte("a job's last checkpoint"))
	jobtest.Check(t, err)

	jobtest.Check(t, s.tidy(t.Context(), func(read func(*state.Tx)) error {
		defer s.EndGrace(checkpoint.Bytes()) // as applying a seal does
		return records.View(read)
	}))
	if _, found := s.Local.Used(checkpoint); !found {
		t.Fatal("the pass has deleted a blob whose record it could not have seen")
	}

	// This pass would see the record. There is none, as if the checkpoint had been dropped since.
	jobtest.Check(t, s.tidy(t.Context(), records.View))
	if _, found := s.Local.Used(checkpoint); found {
		t.Error("a blob without a record outlasts its grace period")
	}
}
