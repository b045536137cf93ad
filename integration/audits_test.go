//go:build unix

package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A cheat that keeps on is caught at its last task, if not before, so no draw decides these.
func TestTheDemosJobUnderEveryAttack(t *testing.T) {
	const lateVerifier = "guess:1@100"
	attacks := []string{"alie:5@100,strength=1.5", "bit_flip:1@100,collude:1"}
	if jobtest.Long() {
		attacks = append(attacks, "slow:2", "slow:5@100", "lie:1", lateVerifier, "silent:1")
		for _, kind := range strings.Fields("sign_flip:%s noise:%s zero:%s stale:%s copy:%s label_flip:%s alie:%s " +
			"ipm:%s nan:%s bit_flip:%s ipm:%s,strength=1e60") {
			for _, who := range []string{"2", "2@100", "5", "5@100"} {
				attacks = append(attacks, fmt.Sprintf(kind, who))
			}
		}
	}
	for _, attack := range attacks {
		t.Run(attack, func(t *testing.T) {
			d, out := startDev(t, t.TempDir(), "--attack", attack), t.TempDir()
			// The sealed tasks that a verifier confirmed before it turned bad are suspect, and the replay clears them.
			var accept []string
			if attack == lateVerifier {
				accept = []string{"--accept-suspect-tasks"}
			}
			j := d.finish(d.job("submit", digitsFile).ID, digitsHash, accept...)
			d.job(append([]string{"download", j.ID, "--out", out}, accept...)...)
			if got := assay[job](t, "replay", out); got.ModelHash != digitsHash ||
				got.TranscriptHash != j.TranscriptHash {
				t.Errorf("the replay gave %+v", got)
			}
		})
	}
}

func TestNoHonestPeerIsConvictedThroughKillsOnMixedKernels(t *testing.T) {
	audits := jobtest.Size(2_000, 12_000)
	file := jobtest.File(t,
		fmt.Sprintf("dataset: {source: %q}\nmodel: {mlp: {hidden: [33]}}\nbatch_size: 17\naudit_rate: 1\nrounds: %d",
			idxtest.Noise(t, 700, 20, 300), audits/7+1))
	addrs, commands := handMade(t, 6, 3)
	running := make([]*exec.Cmd, len(commands))
	restart := func(i int) {
		if running[i] != nil {
			jobtest.Check(t, running[i].Process.Kill())
			_ = running[i].Wait() // it says that it was killed
		}
		t.Setenv("ASSAY_KERNELS", kernel.Paths()[i%len(kernel.Paths())])
		running[i], _ = start(t, commands[i]...)
	}
	for i := range commands {
		restart(i)
	}
	d := &dev{t: t}
	for _, addr := range addrs {
		d.Coordinators = append(d.Coordinators, member{Addr: addr})
	}

	const stretch = 40 // rounds between kills
	id, rng, kills := d.job("submit", file).ID, rand.New(rand.NewPCG(1, 1)), 0
	for round := stretch; round < audits/7-2*stretch; round += stretch {
		d.reach(id, round)
		kills++
		if kills%4 == 0 {
			restart(slices.Index(addrs, d.leader().Addr))
		} else {
			restart(len(addrs) + rng.IntN(len(commands)-len(addrs)))
		}
	}
	j := d.finish(id, train(t, file).ModelHash)
	t.Logf("%d audits on %v, through %d kills of which %d hit the leader", j.Audits, kernel.Paths(), kills, kills/4)
	if j.Audits < audits || j.Rewinds != 0 {
		t.Errorf("%d audits, and %d rewinds", j.Audits, j.Rewinds)
	}
}

// refused runs a command that must fail, and say so.
func refused(t *testing.T, status int, says string, args ...string) {
	t.Helper()
	cmd := exec.Command(program, args...)
	if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != status || !strings.Contains(string(out), says) {
		t.Errorf("%v: status %d and %q, want %d and %q", args, cmd.ProcessState.ExitCode(), out, status, says)
	}
}

// withAByteChanged flips a bit in the middle of a file while check runs.
func withAByteChanged(t *testing.T, path string, check func()) {
	data, err := os.ReadFile(path)
	jobtest.Check(t, err)
	for range 2 {
		data[len(data)/2] ^= 1
		jobtest.Check(t, os.WriteFile(path, data, 0o644))
		check()
		check = func() {}
	}
}

func TestAnyoneCanCheckAJobAndAConviction(t *testing.T) {
	source, bare, full, exported := idxtest.Noise(t, 100, 10, 12), t.TempDir(), t.TempDir(), t.TempDir()
	file := jobtest.File(t, fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}\nrounds: 250", source))
	d := startDev(t, t.TempDir(), "--coordinators", "1", "--workers", "3", "--attack", "noise:1@120")
	id, cheat := d.finish(d.job("submit", file).ID, train(t, file).ModelHash).ID, d.Workers[0].ID
	d.job("download", id, "--out", bare)
	d.job("download", id, "--out", full, "--with-data", "--with-checkpoints")

	type record struct {
		ID         string
		Banned     bool
		Tasks      int
		Reputation float64
		Evidence   struct{ Job, Peer string }
	}
	for _, w := range assay[struct{ Workers []record }](t, d.on("worker", "list")...).Workers {
		if w.Banned != (w.ID == cheat) || w.Banned != (w.Reputation == 0) || !w.Banned && w.Tasks == 0 {
			t.Errorf("listed %+v", w)
		}
	}
	assay[any](t, d.on("evidence", "export", cheat, "--out", exported)...)
	refused(t, 2, "never been convicted", d.on("evidence", "export", d.Workers[1].ID, "--out", t.TempDir())...)
	assay[any](t, d.on("worker", "pardon", cheat[:12])...)
	if w := assay[record](t, d.on("worker", "show", cheat)...); w.Banned || w.Evidence.Job != id ||
		w.Evidence.Peer != cheat {
		t.Errorf("after the pardon: %+v", w)
	}
	jobtest.Check(t, d.stop())

	assay[any](t, "evidence", "check", exported)
	assay[any](t, "replay", full)
	assay[any](t, "replay", bare, "--dataset", source)
	refused(t, 2, "lacks the job's data", "replay", bare)
	part := assay[struct {
		First int `json:"first_recomputed"`
		Last  int `json:"last_recomputed"`
	}](t, "replay", full, "--from", "210", "--to", "220")
	if part.First < 110 || part.First > 210 || part.Last != 220 {
		t.Errorf("recomputed %+v", part)
	}

	shards, _ := filepath.Glob(filepath.Join(full, "data", "*"))
	for _, path := range append(shards, filepath.Join(full, "model.safetensors"),
		filepath.Join(full, "transcript.bin")) {
		withAByteChanged(t, path, func() { refused(t, 1, path, "replay", full) })
	}
	withAByteChanged(t, filepath.Join(source, "train-images"), func() {
		refused(t, 1, source+" is not the job's data", "replay", bare, "--dataset", source)
	})
}
