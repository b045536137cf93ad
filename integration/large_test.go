//go:build linux

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/assay/assay/internal/sys/wait"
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
		jobtest.Check(t, wait.For(t.Context(), time.Second)) // each look starts a process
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

	survivors := slices.Delete(slices.Clone(c.Coordinators), first, first+1)
	var before []int
	for _, m := range survivors {
		t.Logf("%s has peaked at %d MiB", m.ID, m.peakMiB(t))
		if m.peakMiB(t) > memoryMiB {
			t.Errorf("want it within its --memory of %d MiB", memoryMiB)
		}
		// Writing 5 sets the peak back to the present size.
		jobtest.Check(t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", m.PID), []byte("5"), 0))
		before = append(before, m.peakMiB(t))
	}

	// The download checks the model against the job's hash, and the restore checks every blob of the backup.
	saved := t.TempDir()
	for _, args := range [][]string{
		c.on("job", "download", id, "--out", t.TempDir()), c.on("cluster", "backup", saved),
		{"restore", saved, "--data-dir", t.TempDir()},
	} {
		cmd := exec.Command(program, args...)
		output(t, cmd)
		t.Logf("assay %s has peaked at %.0f MB", args[:2], finishedPeakMB(cmd))
	}
	c.wantElections(2)
	for i, m := range survivors {
		grown := m.peakMiB(t) - before[i]
		t.Logf("the download and the backup have added %d MiB to %s", grown, m.ID)
		if grown > 200 {
			t.Error("want far less than the model's 382 MiB")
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
			const width = 1875 // for 5 million parameters
			c.job("submit", largeJob(t, width, fmt.Sprint("rounds: 4\nslots: ", slots)), "--wait")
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
	c, jobs := startTrio(t, trioSetting{workers: jobtest.Size(0, 2)}), jobtest.Size(50, 200)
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
			request := &assayv1.SubmitJobRequest{Spec: spec}
			reply, err := assayv1.NewJobServiceClient(conn).SubmitJob(t.Context(), request)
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

func TestALargeONNXFilePassesThroughS3WithinMemory(t *testing.T) {
	jobtest.OnlyLong(t)
	const memoryMiB = 400 // the file has 96 MiB, and counts three times
	trained, store := t.TempDir(), startSeaweed(t)
	assay[job](t, "train", largeJob(t, 4620, "slots: 1\nrounds: 1"), "--out", trained)
	c := startTrio(t, trioSetting{flags: []string{"--memory", fmt.Sprint(memoryMiB),
		"--s3", store.EndpointURL().String() + "/assay", "--s3-login", jobtest.File(t, "access:secret")}})
	var adding sync.WaitGroup
	for range 3 { // at once, so that they must take turns
		adding.Go(func() {
			args := c.on("model", "add", filepath.Join(trained, "model.onnx"))
			if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
	adding.Wait()

	// With the leader's copies gone, the backup has to come from the bucket.
	copies, err := filepath.Glob(filepath.Join(filepath.Dir(c.logs[c.firstLeader()]), "data", "blobs", "*"))
	jobtest.Check(t, err)
	for _, path := range copies {
		jobtest.Check(t, os.Remove(path))
	}
	if saved := assay[struct{ Bytes int }](t, c.on("cluster", "backup", t.TempDir())...); saved.Bytes < 100e6 {
		t.Errorf("the backup has only %d bytes", saved.Bytes)
	}
	c.wantElections(1)
	c.wantPeaks(memoryMiB, 100)
}
