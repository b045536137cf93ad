package state

import (
	"testing"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A leader proposes Restored when the wallet is ahead of the books. That must not cost the cluster its bucket.
func TestOnlyARestoredDirectoryBeginsANewHistory(t *testing.T) {
	m := newMachine(t)
	m.do(&replicapb.Command{Kind: &replicapb.Command_Found{Found: &replicapb.Found{ClusterId: "cluster"}}})
	earlier := view(m, (*Tx).Position)
	restored := func(tx *Tx) bool { return tx.RestoredSince(earlier.GetApplied()) }
	m.do(&replicapb.Command{Kind: &replicapb.Command_Restored{Restored: new(replicapb.Restored)}})
	if view(m, restored) {
		t.Error("a command in the log counts as a restore")
	}
	jobtest.Check(t, m.BeginHistory(1<<40, time.Unix(1e9, 0)))
	if !view(m, restored) || !view(m, func(tx *Tx) bool { return tx.Includes(earlier) }) {
		t.Error("the restore is not recorded as following on from the earlier state")
	}
}
