//go:build unix

package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/build"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// firstRelease is the commit that wrote version 1 of every stored format.
const firstRelease = "33c67a9"

// buildFirstRelease builds assay at the commit firstRelease, from the repository's history, and returns its path.
func buildFirstRelease(t *testing.T) string {
	dir := t.TempDir()
	archive := filepath.Join(dir, "source.tar")
	if exec.Command(need(t, "git"), "-C", "..", "archive", "--output", archive, firstRelease).Run() != nil {
		t.Skipf("this copy of the repository lacks commit %s", firstRelease)
	}
	output(t, exec.Command("tar", "-xf", archive, "-C", dir))
	output(t, exec.Command("go", "build", "-C", dir, "-o", "released", "./cmd/assay"))
	return filepath.Join(dir, "released")
}

// launch runs the given build of assay in the background until the returned function is called.
func launch(t *testing.T, build string, args ...string) (stop func()) {
	cmd := exec.Command(build, args...)
	cmd.Stderr = t.Output()
	jobtest.Check(t, cmd.Start())
	stop = func() {
		if cmd.ProcessState == nil {
			_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended by itself
			_ = cmd.Wait()
		}
	}
	t.Cleanup(stop)
	return stop
}

func TestATrioUpgradesOneAtATimeUnderARunningJob(t *testing.T) {
	jobtest.OnlyLong(t)
	released, dir, d := buildFirstRelease(t), t.TempDir(), &dev{t: t}
	var peers []string
	for i, addr := range freeAddrs(t, 3) {
		d.Coordinators = append(d.Coordinators, member{ID: fmt.Sprint("c", i), Addr: addr})
		peers = append(peers, fmt.Sprintf("c%d=%s", i, addr))
	}
	coordinator := func(build string, c member) (stop func()) {
		return launch(t, build, "coordinator", "--id", c.ID, "--peers", strings.Join(peers, ","), "--price", "0.5",
			"--data-dir", filepath.Join(dir, c.ID), "--dashboard-listen", "off")
	}
	worker := func(build string) (stop func()) {
		return launch(t, build,
			d.on("worker", "--data-dir", filepath.Join(dir, "worker"), "--dashboard-listen", "off")...)
	}
	succeeds := func(args ...string) func() bool {
		return func() bool { return exec.Command(program, d.on(args...)...).Run() == nil }
	}
	var stops []func()
	for _, c := range d.Coordinators {
		stops = append(stops, coordinator(released, c))
	}
	jobtest.Eventually(t, "a leader", succeeds("cluster", "status"))

	// The job takes the released defaults, which have changed since.
	file := jobtest.File(t, "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [32]}}\nrounds: 6000")
	want := decode[job](t, output(t, exec.Command(released, "train", file, "--out", t.TempDir(), "--json")))
	id := decode[job](t, output(t, exec.Command(released, d.on("job", "submit", file, "--json")...))).ID
	sealMore := func() {
		before := d.job("status", id).SealedRound
		jobtest.Eventually(t, "a seal", func() bool { return d.job("status", id).SealedRound > before })
	}
	stopWorker := worker(released)
	sealMore()

	for i, c := range d.Coordinators {
		stops[i]()
		coordinator(program, c)
		// The first coordinator to be upgraded must lead the two old ones, which shows that they can apply all that it
		// writes.
		jobtest.Eventually(t, "an upgraded leader", func() bool {
			return d.leader() == d.Coordinators[0] || succeeds("cluster", "handover", "--to", "c0")()
		})
		if i == 0 {
			stopWorker()
			worker(program)
			refusal, _ := exec.Command(program, d.on("job", "submit", file)...).CombinedOutput()
			if !bytes.Contains(refusal, []byte("coordinator c1 runs an older release")) {
				t.Errorf("a submission during the upgrade gives: %s", refusal)
			}
			// The older coordinators would stop at the command that records a backup.
			assay[struct{}](t, d.on("cluster", "backup", t.TempDir())...)
		}
		sealMore()
	}
	d.finish(id, want.ModelHash)
	out := t.TempDir()
	assay[struct{}](t, d.on("job", "download", id, "--out", out, "--with-data")...)
	if got := assay[job](t, "replay", out); got.ModelHash != want.ModelHash {
		t.Errorf("the replay gives %s, want %s", got.ModelHash, want.ModelHash)
	}
	jobtest.Eventually(t, "the upgrade's end", succeeds("job", "submit", file))
}

// buildTenYearsAhead builds the program with a standard library whose clock is ten years fast.
func buildTenYearsAhead(t *testing.T) string {
	const reading = "sec, nsec, mono := runtimeNow()\n"
	dir, original := t.TempDir(), filepath.Join(build.Default.GOROOT, "src", "time", "time.go")
	source, err := os.ReadFile(original)
	jobtest.Check(t, err)
	if !bytes.Contains(source, []byte(reading)) {
		t.Fatalf("%s no longer reads the clock by %q", original, reading)
	}
	shifted := filepath.Join(dir, "time.go")
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{original: shifted}})
	jobtest.Check(t, err)
	source = bytes.Replace(source, []byte(reading), []byte(reading+"sec += 3653 * secondsPerDay\n"), 1)
	jobtest.Check(t, os.WriteFile(shifted, source, 0o600))
	jobtest.Check(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	ahead := filepath.Join(dir, "assay")
	output(t, exec.Command("go", "build", "-overlay", filepath.Join(dir, "overlay.json"), "-o", ahead, "../cmd/assay"))
	return ahead
}

func TestWhatEarlierVersionsStoredOpensInTenYears(t *testing.T) {
	jobtest.OnlyLong(t)
	present := program
	defer func() { program = present }()
	program = buildTenYearsAhead(t)

	// A new certificate shows that the clock is fast.
	expiry := func(build string) string {
		out := output(t, exec.Command(build, "init", "--hosts", "127.0.0.1", "--dir", t.TempDir(), "--json"))
		return decode[map[string]any](t, out)["expire_time"].(string)
	}
	now, later := expiry(present), expiry(program)
	if later[:3] <= now[:3] {
		t.Fatalf("a new certificate lasts until %s, and ten years from now until %s", now, later)
	}
	TestWhatEarlierVersionsStoredOpens(t)
}
