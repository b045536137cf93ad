package fleet

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/replicapb"
)

// A peer exits on PermissionDenied, and connects again on Unavailable.
func TestAPeerIsToldOfItsBanOnlyOnceThatIsCommitted(t *testing.T) {
	record := new(replicapb.Peer)
	f := New(t.Context(), Config{
		Record:        func(string) *replicapb.Peer { return record },
		SubnetWorkers: func() int { return 1 },
	})
	f.Convict("cheat")
	if err := f.admit(&session{fleet: f, id: "cheat"}); status.Code(err) != codes.Unavailable {
		t.Errorf("before the commit, the peer is told: %v", err)
	}
	record.Banned = true
	if err := f.admit(&session{fleet: f, id: "cheat"}); status.Code(err) != codes.PermissionDenied {
		t.Errorf("after the commit, the peer is told: %v", err)
	}
}
