//go:build linux

package chaos

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// A plantedBug is an edit of the product's source that the campaign must notice, which shows that its checks can fail.
type plantedBug struct {
	name string
	// The edit replaces the text old, which file must hold exactly once, with the text new.
	file, old, new string
	// fault names the kind of fault that brings the bug out.
	fault  string
	breaks promise
}

var plantedBugs = []plantedBug{
	{
		name: "a retry is a new request", fault: "kill", breaks: kept,
		file: "coordinator/internal/state/apply.go",
		old:  `id != "" {`,
		new:  `id == "never" {`,
	},
	{
		name: "followers read their own books", fault: "partition", breaks: linearizable,
		file: "coordinator/internal/api/router.go",
		old:  "method != assayv1.ClusterService_FindLeader_FullMethodName &&",
		new: "method != assayv1.ClusterService_FindLeader_FullMethodName && " +
			"method != assayv1.LedgerService_ListBalances_FullMethodName &&",
	},
	{
		name: "the state machine reads the clock", fault: "slow", breaks: agreed,
		file: "coordinator/internal/state/apply.go",
		old:  "c.GetTime().AsTime(),",
		new:  "time.Now(),",
	},
	{
		// Manifests are still checked, since a damaged one would stall the job before any peer reads a shard.
		name: "shards are not checked", fault: "damage", breaks: fair,
		file: "internal/data/blobstore/store.go",
		old:  "case blob.Sum(data) != h:",
		new:  "case blob.Sum(data) != h && len(data) > 0 && data[0] == '{':",
	},
	{
		name: "a checkpoint loses the optimizer's state", fault: "kill", breaks: exact,
		file: "internal/engine/training/checkpoint.go",
		old:  "s.Exponent = int(int32(",
		new:  "clear(s.moments); s.Exponent = int(int32(",
	},
	{
		name: "the first segment is paid twice", fault: "freeze", breaks: paid,
		file: "coordinator/internal/state/money.go",
		old:  "tx.notePay(job, segment, s)",
		new: `if tx.notePay(job, segment, s); position == 0 {
			tx.post(job, shareReason("again", 0, segment, s.GetPeer()), escrow(job), Earned(s.GetPeer()), s.GetPay())
		}`,
	},
	{
		// This bug empties each job's escrow, so that no job succeeds.
		name: "a peer is paid all that a job has left", fault: "freeze", breaks: paid,
		file: "coordinator/internal/state/money.go",
		old:  "tx.notePay(job, segment, s)",
		new: `if tx.notePay(job, segment, s); position == 0 && s == segment.GetShares()[len(segment.GetShares())-1] {
			tx.postAll(job, shareReason("again", 0, segment, s.GetPeer()), escrow(job), Earned(s.GetPeer()))
		}`,
	},
}

// overlay returns the file with which go build plants the bug.
func (bug plantedBug) overlay(t *testing.T) string {
	return jobtest.Edit{File: filepath.Join("../..", bug.file), Old: bug.old, New: bug.new}.Overlay(t)
}

// The campaigns with planted bugs are long tests, so this short one notices when the source has moved from under a bug.
func TestEveryPlantedBugFitsTheSource(t *testing.T) {
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) { bug.overlay(t) })
	}
}

func TestTheChecksFindPlantedBugs(t *testing.T) {
	jobtest.OnlyLong(t)
	oracle := build(t)
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			kinds := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.name != bug.fault })
			broken := campaign(t, build(t, "-overlay", bug.overlay(t)), oracle, 1, 10, kinds)
			if len(broken[bug.breaks]) == 0 {
				t.Fatalf("the campaign missed the bug, and found that %s; broken promises: %v", bug.breaks, broken)
			}
			t.Logf("found: %s", broken[bug.breaks][0])
		})
	}
}
