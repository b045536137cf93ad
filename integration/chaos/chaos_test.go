//go:build linux

// Package chaos runs real processes on loopback, with paid jobs and cheats, under faults that a seed deals out.
// SEED and FAULTS set a campaign, and CHAOS_LOGS names a directory for the processes' logs.
package chaos

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/assay/assay/internal/cli" // so that a change to the program voids cached results
	"github.com/assay/assay/internal/testkit/jobtest"
)

func build(t *testing.T, flags ...string) string {
	program := filepath.Join(t.TempDir(), "assay")
	if out, err := exec.Command("go", slices.Concat([]string{"build", "-o", program}, flags, []string{"../../cmd/assay"})...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return program
}

// campaign returns the promises that a program has broken. The oracle is one without any planted bug.
func campaign(t *testing.T, program, oracle string, seed uint64, count int, kinds []fault) map[promise][]string {
	c := startCluster(t, program)
	o := c.newOwner(oracle)
	h := &history{cluster: c, conns: c.account("clerk"), spec: jobtest.Load(t, strings.Replace(common, "slots: 5", "slots: 64\nmin_workers: 64", 1)).Spec, began: time.Now()}
	busy, rest := context.WithCancel(t.Context())
	patience, giveUp := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for i := range 2 {
		callers.Go(func() { o.work(busy, patience, i) })
		callers.Go(func() { h.write(busy) })
	}
	for _, conn := range h.conns {
		callers.Go(func() { h.read(busy, conn) })
	}
	jobtest.Eventually(t, "the first job", func() bool { return h.someJob() != "" || c.broken() })
	if c.broken() {
		giveUp()
		rest()
		callers.Wait()
		return c.violations
	}

	dealt := c.torment(seed, count, kinds)
	rest()
	defer time.AfterFunc(3*time.Minute, giveUp).Stop()
	done := make(chan struct{})
	go func() { callers.Wait(); close(done) }()
	for waiting := true; waiting; {
		for _, p := range slices.Concat(c.coordinators, c.peers) {
			c.revive(p)
		}
		if c.broken() {
			giveUp()
		}
		select {
		case <-done:
			waiting = false
		case <-time.After(time.Second):
		}
	}

	h.look(t.Context(), h.conns[0])
	peers := c.leader().GetPeers()
	o.checkJobs(peers)
	convicted := c.checkConvictions(peers)
	c.checkReplicas()
	c.checkLogs()
	h.check()
	t.Logf("seed %d: %d faults %v; %d jobs, of which %d had no cheat and were paid exactly; %d of %d cheats convicted; %d rewinds; %d calls checked",
		seed, count, dealt, len(o.submitted), o.paidExactly, convicted, len(c.cheats), o.rewinds, len(h.events))
	return c.violations
}

func setting(t *testing.T, name string, usual int) int {
	if os.Getenv(name) == "" {
		return usual
	}
	n, err := strconv.Atoi(os.Getenv(name))
	jobtest.Check(t, err)
	return n
}

func TestNoFaultBreaksAPromise(t *testing.T) {
	program := build(t)
	for p, cases := range campaign(t, program, program, uint64(setting(t, "SEED", 1)), setting(t, "FAULTS", jobtest.Size(len(faults), 200)), faults) {
		t.Errorf("broken: %s\n%s", p, strings.Join(cases[:min(len(cases), 10)], "\n"))
	}
}

// Each bug is an edit of the source, which go build takes as an overlay.
func TestTheChecksFindPlantedBugs(t *testing.T) {
	jobtest.OnlyLong(t)
	oracle := build(t)
	for _, bug := range []struct {
		name, file, old, new string
		fault                string
		breaks               promise
	}{
		{"a retry is a new request", "coordinator/internal/state/apply.go", `id != "" {`, `id == "never" {`, "kill", kept},
		{"followers read their own books", "coordinator/router.go", "method != assayv1.ClusterService_FindLeader_FullMethodName &&",
			"method != assayv1.ClusterService_FindLeader_FullMethodName && method != assayv1.LedgerService_ListBalances_FullMethodName &&", "partition", linearizable},
		{"the state machine reads the clock", "coordinator/internal/state/apply.go", "c.GetTime().AsTime(),", "time.Now(),", "slow", agreed},
		{"blobs are not checked", "internal/data/blobstore/store.go", "case blob.Sum(data) != h:", "case false:", "damage", fair},
		{"a checkpoint loses the optimizer's state", "internal/engine/training/checkpoint.go", "if s.buckets {\n\t\ts.Exponent", "if clear(s.moments); s.buckets {\n\t\ts.Exponent", "kill", exact},
		{"the first segment is paid twice", "coordinator/internal/state/money.go", "tx.notePay(job, segment, s)",
			`if tx.notePay(job, segment, s); position == 0 { tx.post(job, shareReason("again", 0, segment, s.GetPeer()), escrow(job), Earned(s.GetPeer()), s.GetPay()) }`, "freeze", paid},
	} {
		t.Run(bug.name, func(t *testing.T) {
			path, err := filepath.Abs(filepath.Join("../..", bug.file))
			jobtest.Check(t, err)
			source, err := os.ReadFile(path)
			if jobtest.Check(t, err); strings.Count(string(source), bug.old) != 1 {
				t.Fatalf("%s no longer has %q once", bug.file, bug.old)
			}
			overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{path: jobtest.File(t, strings.Replace(string(source), bug.old, bug.new, 1))}})
			jobtest.Check(t, err)
			kinds := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.name != bug.fault })
			broken := campaign(t, build(t, "-overlay", jobtest.File(t, string(overlay))), oracle, 1, 10, kinds)
			if len(broken[bug.breaks]) == 0 {
				t.Fatalf("it seemed that %s; broken: %v", bug.breaks, broken)
			}
			t.Logf("found: %s", broken[bug.breaks][0])
		})
	}
}
