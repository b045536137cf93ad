//go:build unix

package integration

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// digits writes the demo's job file with the given number of rounds, and returns its path.
func digits(t testing.TB, rounds int) string {
	text, err := os.ReadFile(digitsFile)
	jobtest.Check(t, err)
	return jobtest.File(t, strings.Replace(string(text), "rounds: 300", fmt.Sprint("rounds: ", rounds), 1))
}

func TestClustersOfAnySizeGiveTheHashOfTrain(t *testing.T) {
	if got := train(t, digitsFile).ModelHash; got != digitsHash {
		t.Errorf("assay train gives %s", got)
	}
	for _, workers := range []string{"1", "3", "7"} {
		t.Run(workers, func(t *testing.T) {
			d := startDev(t, t.TempDir(), "--workers", workers)
			d.finish(d.job("submit", digitsFile).ID, digitsHash)
			jobtest.Check(t, d.stop())
			for _, m := range d.all() {
				if !m.gone() {
					t.Errorf("%+v outlived assay dev", m)
				}
			}
		})
	}
}

func TestEveryKernelGivesOneHash(t *testing.T) {
	file := digits(t, jobtest.Size(6, 300)) // the portable kernels are slow
	want := train(t, file).ModelHash
	for _, path := range kernel.Paths() {
		t.Run(path, func(t *testing.T) {
			t.Setenv("ASSAY_KERNELS", path)
			for _, threads := range []string{"1", "2"} {
				if got := train(t, file, "--threads", threads).ModelHash; got != want {
					t.Errorf("%s on %s threads, want %s", got, threads, want)
				}
			}
			d := startDev(t, t.TempDir(), "--coordinators", "1", "--workers", "3")
			d.finish(d.job("submit", file).ID, want)
		})
	}
}

// Both of these targets let the compiler fuse a product into a sum, and arm64 has kernels of its own.
func TestOtherTargetsGiveTheGoldenHashes(t *testing.T) {
	if runtime.GOARCH != "amd64" || runtime.GOOS != "linux" {
		t.Skip("it emulates arm64 on Linux on amd64")
	}
	runners := map[string]string{"GOARCH=arm64": need(t, "qemu-aarch64")}
	args := []string{"-v", "-run", "GoldenHashes/./neon/1|(Functions|EveryPath|Product|Distances|Copy|Finite)/neon/1",
		"../internal/engine/kernel", "../internal/engine/training"}
	if jobtest.Long() {
		runners["GOAMD64=v3"] = "env"
		args = []string{"-v", "-timeout", "1h", "../internal/engine/kernel",
			"../internal/engine/graph/conformance", "../internal/engine/training", "../internal/engine/aggregate",
			"../internal/data/ingest", "../internal/engine/onnx"}
	}
	for target, runner := range runners {
		flags := []string{"test", "-vet=off", "-exec", runner}
		if runner != "env" {
			// The test of a cap on memory starts its own program again, which cannot be done under the emulator.
			flags = append(flags, "-skip", "UnderACapOnMemory")
		}
		cmd := exec.Command("go", append(flags, args...)...)
		cmd.Env = append(os.Environ(), target, "ASSAY_TEST_LONG=")
		out := output(t, cmd)
		for _, test := range []string{"TestGoldenHashes/resnet", "TestGoldenHashesOfPretrainedModels/llama"} {
			if runner != "env" && !bytes.Contains(out, []byte("--- PASS: "+test+"/neon/1")) {
				t.Errorf("%s did not run on the NEON kernels:\n%s", test, out)
			}
		}
	}
}

func TestOneHashThroughKills(t *testing.T) {
	file, dir := digits(t, 1000), t.TempDir()
	d := startDev(t, dir, "--workers", "4")
	id := d.job("submit", file).ID

	d.reach(id, 50)
	d.Workers[0].signal(t, syscall.SIGKILL)
	d.reach(id, 120)
	d.Workers[1].signal(t, syscall.SIGSTOP)
	d.reach(id, 220)
	d.Workers[1].signal(t, syscall.SIGCONT)
	d.reach(id, 320)
	dead := d.leader()
	dead.signal(t, syscall.SIGKILL)
	before := d.reach(id, 520)
	for _, m := range d.all() {
		if m != dead && m != d.Workers[0] {
			m.signal(t, syscall.SIGKILL)
		}
	}
	jobtest.Check(t, d.stop())

	d = startDev(t, dir, "--workers", "4")
	if after := d.job("status", id); before.SealedRound == 0 || after.SealedRound < before.SealedRound {
		t.Errorf("round %d was sealed, and after the restart %d", before.SealedRound, after.SealedRound)
	}
	// A frozen leader closes no connection, so everyone must notice its silence.
	d.reach(id, 650)
	frozen := d.leader()
	frozen.signal(t, syscall.SIGSTOP)
	d.reach(id, 800)
	frozen.signal(t, syscall.SIGCONT)
	d.finish(id, train(t, file).ModelHash)
}

func TestTrainResumes(t *testing.T) {
	whole, parts := t.TempDir(), t.TempDir()
	file := digits(t, 2000)
	want := assay[job](t, "train", file, "--out", whole)
	assay[job](t, "train", digits(t, 10), "--out", parts)

	// The run is killed once its transcript has gone past its last checkpoint.
	cmd, stop := start(t, "train", file, "--out", parts, "--resume")
	jobtest.Eventually(t, "more metrics", func() bool {
		info, err := os.Stat(filepath.Join(parts, "metrics.csv"))
		return err == nil && info.Size() > 1000
	})
	jobtest.Check(t, cmd.Process.Kill())
	if stop() == nil {
		t.Fatal("it ended before it was killed")
	}

	if got := assay[job](t, "train", file, "--out", parts, "--resume"); got.ModelHash != want.ModelHash {
		t.Errorf("%s, want %s", got.ModelHash, want.ModelHash)
	}
	sameFiles(t, whole, parts, "model.safetensors", "metrics.csv")
}

func sameFiles(t *testing.T, dirA, dirB string, names ...string) {
	t.Helper()
	for _, name := range names {
		a, errA := os.ReadFile(filepath.Join(dirA, name))
		b, errB := os.ReadFile(filepath.Join(dirB, name))
		if errA != nil || errB != nil || !bytes.Equal(a, b) {
			t.Errorf("%s differs (%v, %v)", name, errA, errB)
		}
	}
}
