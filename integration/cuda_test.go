//go:build unix

package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/assay/assay/internal/node/outlook"
	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/testkit/fakecuda"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A gpuMachine runs commands with a fake NVIDIA driver, and with assay-cuda on their PATH.
type gpuMachine struct {
	*fakecuda.Machine
	t *testing.T
}

var cudaBuilt bool

func newGPUMachine(t *testing.T) gpuMachine {
	fakecuda.Headers(t)
	dir := filepath.Join(filepath.Dir(program), "cuda")
	if !cudaBuilt {
		fakecuda.Make(t, "cuda", "BIN="+dir)
		fakecuda.Build(t, dir, "../cuda/kernels")
		cudaBuilt = true
	}
	m := gpuMachine{fakecuda.NewMachine(t, dir), t}
	m.Env = append(m.Env, "PATH="+dir, "HOME="+t.TempDir())
	return m
}

func (m gpuMachine) command(args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = m.Env
	return cmd
}

func (m gpuMachine) run(args ...string) []byte {
	m.t.Helper()
	return output(m.t, m.command(append(args, "--json")...))
}

// refuses runs a command that must exit with the given status and have the text in want in its result.
func (m gpuMachine) refuses(status int, want string, args ...string) {
	m.t.Helper()
	cmd := m.command(append(args, "--json")...)
	out, _ := cmd.Output()
	if cmd.ProcessState.ExitCode() != status ||
		!strings.Contains(decode[struct{ Error string }](m.t, out).Error, want) {
		m.t.Errorf("%v: %v with %s, want status %d and %q", args, cmd.ProcessState, out, status, want)
	}
}

// A background is a process that runs beside the test, with a log that the test can wait on.
type background struct {
	*exec.Cmd
	t   *testing.T
	log string
}

func (m gpuMachine) start(args ...string) background {
	b := background{m.command(args...), m.t, filepath.Join(m.t.TempDir(), "log")}
	log, err := os.Create(b.log)
	jobtest.Check(m.t, err)
	b.Stderr = log
	jobtest.Check(m.t, errors.Join(b.Start(), log.Close()))
	m.t.Cleanup(func() {
		_, _ = b.Process.Signal(syscall.SIGKILL), b.Wait()
		if m.t.Failed() {
			m.t.Log(b.said())
		}
	})
	return b
}

func (b background) said() string {
	text, _ := os.ReadFile(b.log)
	return string(text)
}

func (b background) await(words string) {
	b.t.Helper()
	jobtest.Eventually(b.t, "the words "+words, func() bool { return strings.Contains(b.said(), words) })
}

func TestCUDAGivesTheHashOfTheCPU(t *testing.T) {
	prose := filepath.Join(t.TempDir(), "prose.txt")
	jobtest.Check(t, os.WriteFile(prose, bytes.Repeat([]byte("one model from any card in any machine\n"), 20), 0o644))
	const digits = "dataset: {name: mnist-small}\n"
	for i, text := range []string{
		digits + "model: {mlp: {hidden: [33, 17]}}\nrounds: 8\nslots: 3\nbatch_size: 19",
		digits + "model: {cnn: {channels: [3, 9], hidden: [9]}}\nrounds: 3\nslots: 1\nbatch_size: 50",
		digits + "model: {resnet: {depth: 18, width: 2}}\nrounds: 3\nslots: 1\nbatch_size: 64",
		"dataset: {source: " + strconv.Quote(prose) +
			"}\nmodel: {gpt: {layers: 2, heads: 3, width: 18, context: 21}}\nrounds: 4\nslots: 2\nbatch_size: 3",
	} {
		m, file, out, device := newGPUMachine(t), jobtest.File(t, text), t.TempDir(), fmt.Sprint(i%2)
		got, want := decode[job](t, m.run("train", file, "--out", out, "--cuda", "--cuda.dev-id", device)),
			train(t, file)
		if got.ModelHash != want.ModelHash || got.TestLoss != want.TestLoss || !m.Ran(device, "fused") ||
			m.Ran(fmt.Sprint(1-i%2), "*") {
			t.Errorf("%s\non GPU %s: %+v, and on the CPU %+v", text, device, got, want)
		}
		if predict := []string{"predict", out, "one model", "--length", "9"}; i == 3 &&
			!bytes.Equal(m.run(append(predict, "--cuda")...), m.run(predict...)) {
			t.Error("predict gives another text on the GPU")
		}
	}
}

func TestCUDASaysWhatIsWrong(t *testing.T) {
	train := []string{"train", digitsFile, "--out", t.TempDir(), "--cuda"}
	for _, command := range []string{"register", "worker"} {
		for flags, want := range map[string]string{
			"--cuda --cuda.tpb 100": "power of two", "--cuda --cuda.tpb 0": "power of two",
			"--cuda --cuda.tpb 2048":          "up to 1024",
			"--cuda --cuda.update-interval 0": "1 or more", "--cuda.tpb 64": "needs --cuda",
			"--cuda --cuda.dev-id a":   "such as 0 or 0,1",
			"--cuda --cuda.dev-id 1,1": "each once", "--cuda --cuda.dev-id 0,2": "last device is 1",
		} {
			newGPUMachine(t).refuses(2, want, append([]string{command}, strings.Fields(flags)...)...)
		}
	}
	for _, c := range []struct {
		setting       string
		value, status int
		want          string
		args          []string
	}{
		{"devices", 0, 1, "no CUDA device", []string{"register", "--cuda"}},
		{"devices", 0, 1, "no CUDA device", []string{"gpu", "list"}},
		{"capability", 61, 1, "compute capability 6.1", train},
		{"flip_bits", 1, 1, "fails the self-test on GPU 0", []string{"worker", "--cuda"}},
		{"flip_bits", 1, 1, "fails the self-test on GPU 0", train},
		{"memory_mib", 1, 1, "out of memory", train},
		{"nvml", 0, 1, "--cuda.max-temp cannot be kept", []string{"worker", "--cuda", "--cuda.max-temp", "80"}},
	} {
		m := newGPUMachine(t)
		m.Set(c.setting, c.value)
		m.refuses(c.status, c.want, c.args...)
	}
	m := newGPUMachine(t)
	m.Env = append(m.Env, "PATH=")
	m.refuses(2, "make cuda builds it", train...)
	stale := t.TempDir()
	script := "#!/bin/sh\necho '{\"version\": \"v0.0.1\"}'\n"
	jobtest.Check(t, os.WriteFile(filepath.Join(stale, "assay-cuda"), []byte(script), 0o755))
	m.Env = append(m.Env, "PATH="+stale)
	m.refuses(2, `is version "v0.0.1", and this program is`, train...)
	if _, err := exec.LookPath("nvidia-smi"); err != nil {
		m = newGPUMachine(t)
		m.Env = append(m.Env, "LD_LIBRARY_PATH=")
		m.refuses(1, "no NVIDIA driver", train...)
	}
}

type gpuPeer struct {
	ID, Status   string
	Tasks        int
	AuditsPassed int `json:"audits_passed"`
	Verified     int
	Reliability  float64
	GPUs         []struct{ Celsius, Watts *float64 }
}

func (d *dev) peers() (workers, verifiers []gpuPeer) {
	all := assay[struct{ Workers, Verifiers []gpuPeer }](d.t, d.on("worker", "list")...)
	return all.Workers, all.Verifiers
}

const auditedJob = "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [16]}}\nrounds: 20\nslots: 4\naudit_rate: 1"

func TestACPUVerifierPassesACUDAWorker(t *testing.T) {
	m, d, file := newGPUMachine(t), startDev(t, t.TempDir(), "--coordinators", "1", "--workers", "0"),
		jobtest.File(t, auditedJob)
	m.Set("watts-1", -1).Set("celsius-1", 90)
	if got := decode[gpuPeer](t, m.run("gpu", "list")).GPUs; len(got) != 2 || *got[0].Watts != 70 ||
		got[1].Watts != nil || *got[1].Celsius != 90 {
		t.Errorf("gpu list: %s", m.run("gpu", "list"))
	}

	// The GPU is too hot when the worker starts.
	worker := m.start(d.on("worker", "--cuda", "--cuda.max-temp", "80")...)
	worker.await("paused: GPU 1 reached 90 °C")
	id := d.job("submit", file).ID
	jobtest.Eventually(t, "the job to say why it waits", func() bool {
		return strings.Contains(d.job("status", id).Reason, "1 paused by a limit")
	})
	m.Set("celsius-1", 60)
	d.finish(id, train(t, file).ModelHash)
	workers, verifiers := d.peers()
	if w := workers[0]; w.Tasks < 80 || w.AuditsPassed != w.Tasks || verifiers[0].Verified < 80 || len(w.GPUs) != 2 ||
		*w.GPUs[1].Celsius != 60 {
		t.Errorf("the worker is %+v, and the verifier %+v", w, verifiers[0])
	}

	dir := t.TempDir()
	d.job("download", id, "--out", dir)
	m.run("replay", dir, "--cuda")
	market := m.run(d.on("market", "--cuda")...)
	if got := decode[outlook.Outlook](t, market); got.Estimate.BusyDay == 0 || !bytes.Contains(market, []byte("GPU")) {
		t.Errorf("the market for a GPU: %s", market)
	}
	jobtest.Check(t, errors.Join(worker.Process.Signal(syscall.SIGTERM), worker.Wait()))
}

func TestATroubledGPUHandsItsTasksBack(t *testing.T) {
	m, d, file := newGPUMachine(t), startDev(t, t.TempDir(), "--coordinators", "1", "--workers", "0"),
		jobtest.File(t, auditedJob)
	worker := m.start(d.on("worker", "--cuda")...)
	worker.await("connected to")
	m.Set("memory_mib", 0)
	id := d.job("submit", file).ID
	worker.await("GPU 0 (Stand-in): out of memory")
	worker.await("GPU 1 (Stand-in): out of memory") // so it drives both
	m.Set("fail", 1).Set("memory_mib", 1024)
	if err := worker.Wait(); worker.ProcessState.ExitCode() != 1 ||
		!strings.Contains(worker.said(), "device error: IllegalAddress") {
		t.Errorf("after a device error: %v", err)
	}
	start(t, d.on("worker", "--data-dir", t.TempDir())...)
	d.finish(id, train(t, file).ModelHash)
	if workers, _ := d.peers(); slices.ContainsFunc(workers, func(w gpuPeer) bool { return w.Reliability < 1 }) {
		t.Errorf("handing tasks back was held against it: %+v", workers)
	}
}

func TestAJobPastTheMemoryLimitIsDeclined(t *testing.T) {
	m, d := newGPUMachine(t), startDev(t, t.TempDir(), "--coordinators", "1", "--workers", "0", "--verifiers", "0")
	worker := m.start(d.on("worker", "--cuda", "--cuda.dev-id", "0", "--cuda.max-memory", "135")...)
	d.job("submit", jobtest.File(t, "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [1000]}}"))
	worker.await("3 are free under --cuda.max-memory")
}

// The coordinator, the verifier and the worker all have GPUs, and a cheat has none.
func TestASecuredClusterOnGPUs(t *testing.T) {
	ports, err := loopback.Reserve(2, 0)
	jobtest.Check(t, err)
	t.Cleanup(ports.Release)
	operator, owner, dir := newGPUMachine(t), newGPUMachine(t), t.TempDir()
	founded := string(output(t, operator.command("init", "--hosts", ports.Addrs()[0], "--dir", dir)))
	leader := operator.start("coordinator", "--config", filepath.Join(dir, "coordinator-1", "coordinator.yaml"),
		"--cuda", "--difficulty", "20000", "--metrics-listen", ports.Addrs()[1])
	leader.await("leader elected")
	join := joinString.FindString(founded)
	token, err := os.ReadFile(filepath.Join(dir, "admin.token"))
	jobtest.Check(t, err)
	operator.Env = append(operator.Env, "ASSAY_JOIN="+join, "ASSAY_TOKEN="+strings.TrimSpace(string(token)))

	proof := decode[struct {
		Hashes, Difficulty int
		Invited            bool
	}](t, owner.run("register", "--join", join, "--cuda", "--cuda.dev-id", "1", "--cuda.tpb", "64",
		"--cuda.update-interval", "5000"))
	if proof.Invited || proof.Difficulty < 20000 || proof.Hashes == 0 || !owner.Ran("1", "search") ||
		owner.Ran("0", "*") {
		t.Errorf("registered by %+v", proof)
	}
	owner.start("worker", "--cuda").await("connected to")
	owner.start("worker", "--join", join, "--data-dir", t.TempDir(), "--attack", "bit_flip").await("connected to")
	operator.start("verifier", "--cuda", "--cuda.dev-id", "1", "--join",
		joinString.FindString(string(output(t, operator.command("invite", "verifier"))))).await("connected to")
	file := jobtest.File(t, auditedJob)
	if got, want := decode[job](t, operator.run("job", "submit", file, "--wait")),
		train(t, file); got.ModelHash != want.ModelHash || len(got.Convicted) != 1 {
		t.Errorf("%+v, want %s and one conviction", got, want.ModelHash)
	} else if strings.Contains(leader.said(), "on the CPU instead") ||
		!strings.Contains(leader.said(), `referee="GPU 0`) {
		t.Error("the referee did not use its GPU")
	}

	response, err := http.Get("http://" + ports.Addrs()[1] + "/metrics")
	jobtest.Check(t, err)
	page, err := io.ReadAll(response.Body)
	jobtest.Check(t, errors.Join(err, response.Body.Close()))
	for _, gauge := range []string{"memory_bytes", "memory_used_bytes", "load_ratio", "temperature_celsius",
		"power_watts"} {
		if got := bytes.Count(page, []byte("\nassay_gpu_"+gauge+"{")); got != 3 {
			t.Errorf("assay_gpu_%s has %d series, want one for each of 3 cards", gauge, got)
		}
	}
}
