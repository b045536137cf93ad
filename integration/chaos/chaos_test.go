//go:build linux

// Package chaos runs real processes on loopback, with paid jobs and cheating workers, under faults that a seed chooses.
// The variables SEED, FAULTS and CLUSTERS set up a campaign, and CHAOS_LOGS names a directory for the processes' logs.
package chaos

import (
	"context"
	"fmt"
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
	args := slices.Concat([]string{"build", "-o", program}, flags, []string{"../../cmd/assay"})
	if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return program
}

// campaign runs a cluster of program under count faults, and returns the promises that the cluster broke, each with its
// cases. The oracle is a build of assay with no planted bug, which gives the right model hashes.
func campaign(t *testing.T, program, oracle string, seed uint64, count int, kinds []fault) map[promise][]string {
	c := startCluster(t, program)
	o := c.newOwner(oracle)
	neverStarts := jobtest.Load(t, strings.Replace(common, "slots: 5", "slots: 64\nmin_workers: 64", 1))
	h := &history{cluster: c, conns: c.account("clerk"), spec: neverStarts.Spec, began: time.Now()}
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
	succeeded, stopped := o.checkJobs(peers)
	reported := c.reportedPay(peers)
	convicted := c.checkConvictions(peers)
	c.checkReplicas()
	// A job that pays too much may run out of money before its end, so the stopped jobs' postings are checked too.
	atRest := slices.Concat(succeeded, stopped)
	posted := c.postedPay(c.coordinators[0], atRest)
	c.checkReportedPay(atRest, peers, reported, posted)
	o.checkPay(succeeded, peers, posted)
	c.checkLogs()
	h.check()
	// A cluster that the faults keep from working at all would break no promise.
	const faultsPerJob, faultsPerConviction = 50, 250
	if o.paidExactly <= count/faultsPerJob || o.withConvictions < count/faultsPerConviction {
		c.violated(exercised, "%d jobs were checked, %d of them with convictions", o.paidExactly, o.withConvictions)
	}
	t.Logf("seed %d: %d faults %v; %d of %d jobs were paid exactly, %d of them with convictions; "+
		"%d of %d cheats convicted; %d rewinds; %d elections; %d calls checked",
		seed, count, dealt, o.paidExactly, len(o.submitted), o.withConvictions, convicted, len(c.cheats), o.rewinds,
		c.elections(), len(h.events))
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

// A fault mostly takes time and not CPU, so a long campaign is shared among clusters that run side by side.
func TestNoFaultBreaksAPromise(t *testing.T) {
	const faultsPerCluster = 500
	program := build(t)
	first, count := setting(t, "SEED", 1), setting(t, "FAULTS", jobtest.Size(len(faults), 200))
	clusters := max(setting(t, "CLUSTERS", (count+faultsPerCluster-1)/faultsPerCluster), 1)
	var running sync.WaitGroup
	for i := range clusters {
		running.Go(func() {
			t.Run(fmt.Sprint("seed-", first+i), func(t *testing.T) {
				for p, cases := range campaign(t, program, program, uint64(first+i), (count+i)/clusters, faults) {
					t.Errorf("broken: %s\n%s", p, strings.Join(cases[:min(len(cases), 10)], "\n"))
				}
			})
		})
	}
	running.Wait()
}
