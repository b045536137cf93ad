//go:build unix

// Package integration tests the assay program as its users run it: real processes on
// loopback, real signals, and only the names that scripts can rely on.
package integration

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/testkit/monerotest"

	_ "github.com/assay/assay/internal/cli" // so that a change to the program voids cached results
	"github.com/assay/assay/internal/testkit/jobtest"
)

const (
	digitsFile = "../examples/digits.yaml"
	// digitsHash is the hash of the model that the demo's job gives under arithmetic version 1.
	digitsHash = "8c35357b8105730eb8085ad546443c379f8ea2686209bf7f43b5847f534c550b"
)

var program string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "assay-integration-*")
	if err != nil {
		log.Fatal(err)
	}
	program = filepath.Join(dir, "assay")
	code := 1
	if out, err := exec.Command("go", "build", "-o", program, "../cmd/assay").CombinedOutput(); err != nil {
		log.Printf("%v: %s", err, out)
	} else {
		code = m.Run()
	}
	stopShared()
	monerotest.Stop()
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func need(t testing.TB, tool string) string {
	t.Helper()
	path, err := exec.LookPath(tool)
	if err != nil {
		jobtest.Lacking(t, tool)
	}
	return path
}

func freeAddrs(t testing.TB, n int) []string {
	ports, err := loopback.Reserve(n, 0)
	jobtest.Check(t, err)
	t.Cleanup(ports.Release)
	return ports.Addrs()
}

// pytorch returns a Python interpreter that has PyTorch: $PYTHON, or else python3.
func pytorch(t testing.TB) string {
	t.Helper()
	python := cmp.Or(os.Getenv("PYTHON"), "python3")
	if exec.Command(python, "-c", "import onnx, onnxscript, safetensors, torch, torchvision").Run() != nil {
		jobtest.Lacking(t, "PyTorch, with torchvision, onnx, onnxscript and safetensors, in "+python)
	}
	return python
}

// fashion returns the folder of Fashion-MNIST: $FASHION_MNIST, or Debian's.
func fashion(t testing.TB) string {
	t.Helper()
	dir := cmp.Or(os.Getenv("FASHION_MNIST"), "/usr/share/datasets/fashion-mnist")
	if _, err := os.Stat(dir); err != nil {
		jobtest.Lacking(t, "Fashion-MNIST")
	}
	return dir
}

// output runs a command that must succeed, and returns its standard output.
func output(t testing.TB, cmd *exec.Cmd) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd.Args, err, out, &stderr)
	}
	return out
}

func decode[T any](t testing.TB, text []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// assay runs an assay command with --json, and decodes its result as a T.
func assay[T any](t testing.TB, args ...string) T {
	t.Helper()
	return decode[T](t, output(t, exec.CommandContext(t.Context(), program, append(args, "--json")...)))
}

type job struct {
	ID, State, Reason      string
	Round, Rewinds, Audits int
	TranscriptHash         string   `json:"transcript_hash"`
	TrainLoss              float64  `json:"train_loss"`
	TestLoss               float64  `json:"test_loss"`
	SealedRound            int      `json:"sealed_round"`
	ModelHash              string   `json:"model_hash"`
	TestAccuracy           float64  `json:"test_accuracy"`
	SamplesPerSecond       float64  `json:"samples_per_second"`
	Convicted              []string `json:"convicted"`
	BytesUp                int64    `json:"bytes_up"`
	BytesDown              int64    `json:"bytes_down"`
	BytesData              int64    `json:"bytes_data"`
	Tokens                 int64
	TokensPerSecond        float64 `json:"tokens_per_second"`
}

func train(t testing.TB, file string, flags ...string) job {
	t.Helper()
	return assay[job](t, append([]string{"train", file, "--out", t.TempDir()}, flags...)...)
}

// start runs the program in the background, until stop or the end of the test.
func start(t testing.TB, args ...string) (cmd *exec.Cmd, stop func() error) {
	t.Helper()
	cmd = exec.Command(program, args...)
	cmd.Stderr = t.Output()
	jobtest.Check(t, cmd.Start())
	stop = func() error {
		if cmd.ProcessState != nil {
			return nil
		}
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have been killed
		return cmd.Wait()
	}
	t.Cleanup(func() { _ = stop() })
	return cmd, stop
}

type member struct {
	Addr, ID, Attack, Page string
	PID                    int
}

func (m member) signal(t testing.TB, s syscall.Signal) {
	t.Helper()
	jobtest.Check(t, syscall.Kill(m.PID, s))
}

func (m member) gone() bool { return errors.Is(syscall.Kill(m.PID, 0), syscall.ESRCH) }

// A dev is a local cluster that a test has started with assay dev.
type dev struct {
	Coordinators, Workers, Verifiers, Relays []member
	Dashboard                                string

	t    testing.TB
	stop func() error
}

func startDev(t testing.TB, dir string, flags ...string) *dev {
	t.Helper()
	_, stop := start(t, append([]string{"dev", "--dir", dir}, flags...)...)
	t.Cleanup(func() {
		logs, _ := filepath.Glob(filepath.Join(dir, "coordinator-*.log"))
		for i := 0; t.Failed() && i < len(logs); i++ {
			text, _ := os.ReadFile(logs[i])
			t.Logf("%s:\n%s", logs[i], text)
		}
	})
	var text []byte
	jobtest.Eventually(t, "cluster.json", func() bool {
		text, _ = os.ReadFile(filepath.Join(dir, "cluster.json"))
		return text != nil
	})
	d := decode[*dev](t, text)
	d.t, d.stop = t, stop
	return d
}

func (d *dev) all() []member { return slices.Concat(d.Coordinators, d.Workers, d.Verifiers, d.Relays) }

// on returns a command's arguments with the flags that point it at this cluster. A dev that lists no coordinators
// stands for the cluster of the user's login.
func (d *dev) on(args ...string) []string {
	if len(d.Coordinators) == 0 {
		return args
	}
	return append(args, "--coordinator", strings.Join(d.addrs(), ","))
}

func (d *dev) addrs() (addrs []string) {
	for _, c := range d.Coordinators {
		addrs = append(addrs, c.Addr)
	}
	return addrs
}

func (d *dev) job(args ...string) job {
	d.t.Helper()
	return assay[job](d.t, d.on(append([]string{"job"}, args...)...)...)
}

func (d *dev) leader() member {
	d.t.Helper()
	addr := assay[struct{ Leader string }](d.t, d.on("cluster", "status")...).Leader
	return d.Coordinators[slices.IndexFunc(d.Coordinators, func(c member) bool { return c.Addr == addr })]
}

// reach waits until a job has finished the given round. The job must still be running then.
func (d *dev) reach(id string, round int) (j job) {
	d.t.Helper()
	jobtest.Eventually(d.t, fmt.Sprint("round ", round), func() bool {
		j = d.job("status", id)
		return j.Round >= round
	})
	if j.State == "succeeded" {
		d.t.Fatalf("the job ended before round %d was seen", round)
	}
	return j
}

// finish waits for a job to end. The job must give the model with this hash, and every attacking worker must have been
// convicted.
func (d *dev) finish(id, hash string, waitFlags ...string) job {
	d.t.Helper()
	var cheats []string
	for _, m := range d.all() {
		if m.Attack != "" && m.Attack != "slow" && m.Attack != "silent" {
			cheats = append(cheats, m.ID)
		}
	}
	j := d.job(append([]string{"wait", id}, waitFlags...)...)
	slices.Sort(cheats)
	if j.ModelHash != hash || !slices.Equal(slices.Sorted(slices.Values(j.Convicted)), cheats) {
		d.t.Errorf("hash %s and convicted %v, want %s and %v", j.ModelHash, j.Convicted, hash, cheats)
	}
	if !assay[struct{ Balanced bool }](d.t, d.on("ledger", "check")...).Balanced {
		d.t.Error("the books do not balance")
	}
	return j
}
