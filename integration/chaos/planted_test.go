//go:build linux

package chaos

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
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
		name: "blobs are not checked", fault: "damage", breaks: fair,
		file: "internal/data/blobstore/store.go",
		old:  "case blob.Sum(data) != h:",
		new:  "case false:",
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
}

// edit returns the absolute path of the file that the bug changes, and that file's text with the bug in it.
func (bug plantedBug) edit(t *testing.T) (path, text string) {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("../..", bug.file))
	jobtest.Check(t, err)
	source, err := os.ReadFile(path)
	jobtest.Check(t, err)
	if n := strings.Count(string(source), bug.old); n != 1 {
		t.Fatalf("%s has the text %q %d times, and the planted bug needs it once", bug.file, bug.old, n)
	}
	return path, strings.Replace(string(source), bug.old, bug.new, 1)
}

// The campaigns with planted bugs are long tests, so this short one notices when the source has moved from under a bug.
func TestEveryPlantedBugFitsTheSource(t *testing.T) {
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) { bug.edit(t) })
	}
}

func TestTheChecksFindPlantedBugs(t *testing.T) {
	jobtest.OnlyLong(t)
	oracle := build(t)
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			path, text := bug.edit(t)
			overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{path: jobtest.File(t, text)}})
			jobtest.Check(t, err)
			kinds := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.name != bug.fault })
			broken := campaign(t, build(t, "-overlay", jobtest.File(t, string(overlay))), oracle, 1, 10, kinds)
			if len(broken[bug.breaks]) == 0 {
				t.Fatalf("the campaign missed the bug, and found that %s; broken promises: %v", bug.breaks, broken)
			}
			t.Logf("found: %s", broken[bug.breaks][0])
		})
	}
}
