package state

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestCoverageFollowsUpgradesAndRewinds(t *testing.T) {
	m := newMachine(t)
	expect := func(id string, want *assayv1.Coverage) {
		t.Helper()
		if got := m.job(id).GetStatus().GetCoverage(); !proto.Equal(got, want) {
			t.Errorf("job %s has the coverage %v, want %v", id, got, want)
		}
	}
	m.submit("ended", 10, 100)
	m.seal("ended", checked("a", 1), unchecked("b", 1))
	m.submit("running", 100, 100)
	m.seal("running", checked("a", 1), &replicapb.Share{Peer: "b", Tasks: 5, Unaudited: 3})
	m.seal("running", checked("a", 1), unchecked("cheat", 1))
	expect("running", nil) // an older coordinator would not write a count

	raise := &replicapb.RaiseVersion{Version: Version}
	m.do(&replicapb.Command{Kind: &replicapb.Command_RaiseVersion{RaiseVersion: raise}})
	expect("ended", &assayv1.Coverage{Tasks: 2, Recomputed: 1})
	expect("running", &assayv1.Coverage{Tasks: 8, Recomputed: 4})

	m.seal("running", checked("a", 1), &replicapb.Share{Peer: "verifier", Verified: 1})
	expect("running", &assayv1.Coverage{Tasks: 9, Recomputed: 5})
	m.convict("cheat")
	expect("running", &assayv1.Coverage{Tasks: 6, Recomputed: 3})

	m.submit("new", 100, 100)
	expect("new", new(assayv1.Coverage))
}
