package sim

import (
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // a run's heap is small, and nearly all of it is soon garbage
	os.Exit(m.Run())
}

// scratch returns a directory for the state file, in memory where the system has such a place.
func scratch(t *testing.T) string {
	if _, err := os.Stat("/dev/shm"); err == nil {
		t.Setenv("GOTMPDIR", "/dev/shm")
	}
	return t.TempDir()
}

func total(counts map[string]int) (n int) {
	for _, count := range counts {
		n += count
	}
	return n
}

// TestOneSeed prints the history of the run that SEED names. make sim runs it.
func TestOneSeed(t *testing.T) {
	seed, err := strconv.ParseUint(os.Getenv("SEED"), 10, 64)
	if err != nil {
		t.Skip("SEED names no run")
	}
	report, err := Campaign(seed, scratch(t), os.Stdout)
	jobtest.Check(t, err)
	t.Logf("seed %d: %d faults, and the digest %016x", seed, total(report.Faults), report.Digest)
	if report.Broken != nil {
		t.Fatal(report.Broken)
	}
}

func TestNoFaultBreaksAPromise(t *testing.T) {
	dir, faults, outcomes := scratch(t), map[string]int{}, map[string]int{}
	seed := uint64(0)
	for total(faults) < jobtest.Size(100_000, 1_000_000) {
		seed++
		report, err := Campaign(seed, dir, nil)
		jobtest.Check(t, err)
		if report.Broken != nil {
			t.Fatalf("make sim SEED=%d replays this run, with the digest %016x: %v", seed, report.Digest, report.Broken)
		}
		for kind, n := range report.Faults {
			faults[kind] += n
		}
		for kind, n := range report.Outcomes {
			outcomes[kind] += n
		}
	}
	t.Logf("%d runs had %d faults", seed, total(faults))
	for _, counts := range []map[string]int{faults, outcomes} {
		for _, kind := range slices.Sorted(maps.Keys(counts)) {
			t.Logf("%9d  %s", counts[kind], kind)
		}
	}
	for _, kind := range []string{
		"a job has the honest hash", "a job ends as FAILED", "a job ends as CANCELLED", "a rewind", "a stale command",
		"a convict is committed", "a dismiss is committed", "a pause is committed", "a rerun is committed",
		"a relay's sum is used", "the leader recomputes a task",
	} {
		if outcomes[kind] == 0 {
			t.Errorf("no run reached the point at which %s", kind)
		}
	}
}

func TestASeedReplaysItsRunExactly(t *testing.T) {
	dir, digests := scratch(t), map[uint64]bool{}
	for seed := range uint64(20) {
		var first, second strings.Builder
		report, err := Campaign(seed, dir, &first)
		jobtest.Check(t, err)
		_, err = Campaign(seed, dir, &second)
		jobtest.Check(t, err)
		if first.String() != second.String() || digests[report.Digest] {
			t.Errorf("seed %d gives two histories, or that of another seed", seed)
		}
		digests[report.Digest] = true
	}
}
