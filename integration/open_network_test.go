//go:build linux

package integration

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// An openNetwork is a cluster of one coordinator on the defaults of assay init, which anyone may join. Only its proof
// of work is easier, which helps a cheat. The test's commands go to it as its admin.
type openNetwork struct {
	t             *testing.T
	join, metrics string
}

func startOpenNetwork(t *testing.T, flags ...string) openNetwork {
	addrs, dir := freeAddrs(t, 2), t.TempDir()
	t.Setenv("HOME", t.TempDir())
	founded := output(t, exec.Command(program, "init", "--hosts", addrs[0], "--dir", dir))
	token, err := os.ReadFile(filepath.Join(dir, "admin.token"))
	jobtest.Check(t, err)
	n := openNetwork{t: t, join: string(joinString.Find(founded)), metrics: addrs[1]}
	start(t, append(flags, "coordinator", "--config", filepath.Join(dir, "coordinator-1", "coordinator.yaml"),
		"--difficulty", "1000", "--metrics-listen", n.metrics)...)
	t.Setenv("ASSAY_JOIN", n.join)
	t.Setenv("ASSAY_TOKEN", strings.TrimSpace(string(token)))
	jobtest.Eventually(t, "a leader", func() bool { return exec.Command(program, "cluster", "status").Run() == nil })
	return n
}

// peer returns the arguments of a peer with a new key. invitee is the kind of its invitation, or empty for none.
func (n openNetwork) peer(role, invitee string, flags ...string) []string {
	join := n.join
	if invitee != "" {
		join = string(joinString.Find(output(n.t, exec.Command(program, "invite", invitee))))
	}
	return append([]string{role, "--join", join, "--data-dir", n.t.TempDir(), "--threads", "1"}, flags...)
}

func (n openNetwork) metricsPage() string {
	response, err := http.Get("http://" + n.metrics + "/metrics")
	jobtest.Check(n.t, err)
	page, err := io.ReadAll(response.Body)
	jobtest.Check(n.t, errors.Join(err, response.Body.Close()))
	return string(page)
}

// A countedJob is a job's JSON with its counts of results, and of the tasks in its model.
type countedJob struct {
	job
	Tasks    int
	Coverage struct{ Tasks int }
}

func TestACheatUnderNewKeysLeavesMostWorkInTheModel(t *testing.T) {
	jobtest.OnlyLong(t)
	// A cheat has three or four of the seven slots, so its probation is over within this many rounds. With so many
	// slots, a wrong update goes unnoticed for a whole heal window in under one run in a hundred.
	for name, patience := range map[string]int{"at once": 0, "after its probation": 200} {
		t.Run(name, func(t *testing.T) {
			n := startOpenNetwork(t)
			file := jobtest.File(t, "dataset: {name: mnist-small}\nmodel: {linear: {}}\nrounds: 5000")
			start(t, n.peer("worker", "")...)
			start(t, n.peer("verifier", "verifier")...)
			j := assay[countedJob](t, "job", "submit", file)
			for keys := 0; j.State == "waiting" || j.State == "running"; {
				if keys == len(j.Convicted) {
					attack := fmt.Sprintf("bit_flip@%d,probability=0.03", j.Round+patience)
					start(t, n.peer("worker", "", "--attack", attack)...)
					keys++
				}
				jobtest.Check(t, wait.For(t.Context(), 200*time.Millisecond)) // each look starts a process
				j = assay[countedJob](t, "job", "status", j.ID)
			}
			kept := float64(j.Coverage.Tasks) / float64(j.Tasks)
			t.Logf("%d convictions and %d rewinds leave %.1f%% of %d results in the model",
				len(j.Convicted), j.Rewinds, 100*kept, j.Tasks)
			if want := train(t, file).ModelHash; j.ModelHash != want || kept < 0.8 || len(j.Convicted) < 2 {
				t.Errorf("want at least 80%% and two convictions, and the hash %s: %+v", want, j)
			}
		})
	}
}

func TestAFineTuneOnGPUsIsRefereedOnAGPU(t *testing.T) {
	m := newGPUMachine(t)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	// To this leader, the job's tasks are as far out of reach as a real fine-tune's are to any CPU.
	n := startOpenNetwork(t, "--referee-time=1ns")
	m.start(n.peer("verifier", "referee", "--cuda", "--cuda.dev-id", "1")...).await("connected to")
	m.start(n.peer("worker", "worker", "--attack", "sign_flip@1")...).await("connected to")
	m.start(n.peer("worker", "worker", "--cuda", "--cuda.dev-id", "0")...).await("connected to")
	file := tuningFile(t, source(modeltest.Folder(t, "llama")), "lora: {rank: 2}", modeltest.Chats(t, 20),
		"slots: 2\nrounds: 3\nbatch_size: 1")
	got, want := assay[job](t, "job", "submit", file, "--wait"), train(t, file)
	if got.ModelHash != want.ModelHash || len(got.Convicted) != 1 || !m.Ran("0", "fused") || !m.Ran("1", "fused") {
		t.Errorf("%+v, want %s and one conviction, with both GPUs at work", got, want.ModelHash)
	}
	if !strings.Contains(n.metricsPage(), "\nassay_leader_recomputed_total 0\n") {
		t.Error("the coordinator has recomputed a task")
	}
}
