//go:build linux

package integration

import (
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// peakMiB returns the peak resident memory of a cluster's process, in MiB.
func (m member) peakMiB(t testing.TB) int { return int(m.peakMB(t) * 1e6 / (1 << 20)) }

// wantPeaks checks the peak memory of the first leader and of the other coordinators, in MiB.
func (c trio) wantPeaks(leaderMiB, followerMiB int) {
	c.t.Helper()
	for i, m := range c.Coordinators {
		role, most := "follower", followerMiB
		if i == c.firstLeader() {
			role, most = "leader", leaderMiB
		}
		c.t.Logf("the %s %s has peaked at %d MiB", role, m.ID, m.peakMiB(c.t))
		if m.peakMiB(c.t) >= most {
			c.t.Errorf("want the %s under %d MiB", role, most)
		}
	}
}

// largeJob returns the file of a job whose MLP has two hidden layers of this width.
func largeJob(t *testing.T, width int, settings string) string {
	return jobtest.File(t, fmt.Sprintf("dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [%d, %[1]d]}}\n"+
		"batch_size: 8\nvalidate_every: 0\n%s", width, settings))
}

func TestAModelOf25MillionParametersHasOneElectionAndLittleMemory(t *testing.T) {
	jobtest.OnlyLong(t)
	c := startTrio(t, trioSetting{workers: 2})
	file := largeJob(t, 4620, "slots: 3\nrounds: 12\nencoding: {one_bit: {}}")
	if got, want := c.job("submit", file, "--wait"), train(t, file); got.ModelHash != want.ModelHash {
		t.Errorf("the hash is %s, want %s", got.ModelHash, want.ModelHash)
	}
	c.wantElections(1)
	c.wantPeaks(1300, 250)
}

func TestAModelOf100MillionParametersTrainsFailsOverDownloadsAndIsBackedUp(t *testing.T) {
	jobtest.OnlyLong(t)
	const memoryMiB = 8192 // the default
	c := startTrio(t, trioSetting{workers: 1})
	file := largeJob(t, 9620, "slots: 2\nrounds: 4\noptimizer: {sgd: {lr: 0.01, momentum: 0.9}}")
	id := c.job("submit", file).ID
	var sealed job
	jobtest.Eventually(t, "a seal", func() bool {
		time.Sleep(time.Second) // each look starts a process
		sealed = c.job("status", id)
		return sealed.SealedRound > 0
	})
	if sealed.State == "succeeded" {
		t.Fatal("the job ended before the leader could be killed")
	}
	c.wantElections(1)
	c.wantPeaks(memoryMiB, 250)
	first := c.firstLeader()
	c.replace(syscall.SIGKILL)
	got := c.job("wait", id)

	// The download checks the model against the job's hash, and the restore checks every blob of the backup.
	saved := t.TempDir()
	c.job("download", id, "--out", t.TempDir())
	assay[struct{}](t, c.on("cluster", "backup", saved)...)
	output(t, exec.Command(program, "restore", saved, "--data-dir", t.TempDir()))
	c.wantElections(2)
	for _, m := range slices.Delete(slices.Clone(c.Coordinators), first, first+1) {
		t.Logf("%s has peaked at %d MiB", m.ID, m.peakMiB(t))
		if m.peakMiB(t) > memoryMiB {
			t.Errorf("want it within its --memory of %d MiB", memoryMiB)
		}
	}
	if want := train(t, file); got.ModelHash != want.ModelHash {
		t.Errorf("the hash is %s, want %s", got.ModelHash, want.ModelHash)
	}
}

func TestTenTimesTheSlotsTakeUnderHalfMoreMemory(t *testing.T) {
	jobtest.OnlyLong(t)
	peaks := map[int]int{}
	for _, slots := range []int{7, 70} {
		t.Run(fmt.Sprint(slots, " slots"), func(t *testing.T) {
			c := startTrio(t, trioSetting{workers: 2})
			c.job("submit", largeJob(t, 1875, fmt.Sprint("rounds: 4\nslots: ", slots)), "--wait") // 5 million parameters
			c.wantElections(1)
			peaks[slots] = c.Coordinators[c.firstLeader()].peakMiB(t)
		})
	}
	t.Logf("the leader has peaked at %d MiB with 7 slots, and at %d MiB with 70", peaks[7], peaks[70])
	if 2*peaks[70] >= 3*peaks[7] {
		t.Error("want it to grow by less than a half")
	}
}

func TestManySubmissionsAtOnceCauseNoElection(t *testing.T) {
	c, jobs := startTrio(t, trioSetting{workers: jobtest.Size(0, 2)}), 200
	c.firstLeader()
	spec := &assayv1.JobSpec{
		Dataset: &assayv1.DatasetSpec{Origin: &assayv1.DatasetSpec_Name{Name: "mnist-small"}},
		Model:   &assayv1.ModelSpec{Kind: &assayv1.ModelSpec_Linear_{Linear: new(assayv1.ModelSpec_Linear)}},
		Length:  &assayv1.JobSpec_Rounds{Rounds: 10},
	}
	ids := make([]string, jobs)
	var submissions sync.WaitGroup
	for i := range ids {
		conn, err := client.Dial(c.Coordinators[i%3].Addr, client.Credentials{})
		jobtest.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		submissions.Go(func() {
			reply, err := assayv1.NewJobServiceClient(conn).SubmitJob(t.Context(), &assayv1.SubmitJobRequest{Spec: spec})
			if err != nil {
				t.Error(err)
			}
			ids[i] = reply.GetJob().GetId()
		})
	}
	submissions.Wait()
	for i := 0; jobtest.Long() && i < jobs; i++ {
		c.job("wait", ids[i])
	}
	c.wantElections(1)
	c.wantPeaks(jobtest.Size(250, 600), 150)
}
