//go:build unix

package integration

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/shaper"
)

// A wired is a cluster with one coordinator, all of whose traffic crosses a proxy that counts and shapes it.
type wired struct {
	*dev
	*shaper.Wire
}

// startWired starts a wired cluster, and gives each relay an equal share of the workers.
func startWired(t testing.TB, workers, relays int) wired {
	ports, err := loopback.Reserve(2+relays, 0)
	jobtest.Check(t, err)
	t.Cleanup(ports.Release)
	outer, inner, relayAddrs := ports.Addrs()[0], ports.Addrs()[1], ports.Addrs()[2:]
	w := wired{dev: &dev{t: t, Coordinators: []member{{Addr: outer}}}}
	w.Wire, err = shaper.Open(outer, inner)
	jobtest.Check(t, err)
	t.Cleanup(w.Close)
	run := func(args ...string) member {
		cmd, _ := start(t, append(args, "--data-dir", t.TempDir(), "--threads", "1", "--log-level", "warn")...)
		return member{PID: cmd.Process.Pid}
	}
	run("coordinator", "--id", "only", "--listen", inner, "--peers", "only="+outer)
	for _, addr := range relayAddrs {
		w.Relays = append(w.Relays, run(w.on("relay", "--listen", addr)...))
	}
	for i := range workers {
		args := w.on("worker", "--grace", "0")
		if relays > 0 {
			args = append(args, "--relay", relayAddrs[i*relays/workers])
		}
		w.Workers = append(w.Workers, run(args...))
	}
	jobtest.Eventually(t, "the workers", func() bool {
		ready := 0
		for _, p := range assay[struct{ Workers []struct{ Relay string } }](t, w.on("cluster", "status")...).Workers {
			if relays == 0 || p.Relay != "" {
				ready++
			}
		}
		return ready == workers
	})
	return w
}

// This test counts every byte on the wire, including headers, receipts, the evaluation and the owner who watches.
// Shards are left out, since the workers have them from a first run.
func TestOneBitAndLocalStepsSaveTraffic(t *testing.T) {
	example, err := os.ReadFile("../examples/fashion-one-bit.yaml")
	jobtest.Check(t, err)
	set := func(text, key, value string) string {
		return regexp.MustCompile(`(?m)^`+key+`: .*$`).ReplaceAllLiteralString(text, key+": "+value)
	}
	text, rounds := set(string(example), "dataset", "{name: mnist-small}"), jobtest.Size(20, 100)
	text = set(text, "rounds", fmt.Sprint(rounds))
	if jobtest.Long() {
		text = set(string(example), "dataset", "{source: "+strconv.Quote(fashion(t))+"}")
	}
	plain := strings.NewReplacer("local:", "#", "encoding:", "#", "lr: 0.7",
		"lr: 0.1").Replace(set(text, "rounds", fmt.Sprint(32*rounds)))

	w, file := startWired(t, 7, 0), jobtest.File(t, text)
	w.job("submit", file, "--wait")
	before := w.Up.Load() + w.Down.Load()
	got := w.job("submit", file, "--wait")
	onWire := w.Up.Load() + w.Down.Load() - before
	if want := train(t, file); got.ModelHash != want.ModelHash {
		t.Errorf("the hash is %s, want %s", got.ModelHash, want.ModelHash)
	}

	// The short form counts what float32 would take, and the long one measures it.
	const weights = 784*128 + 128 + 128*10 + 10
	rival := job{BytesUp: int64(32*rounds) * 7 * 4 * weights, BytesDown: int64(32*rounds-1) * 7 * 4 * weights}
	if jobtest.Long() {
		rival = w.job("submit", jobtest.File(t, plain), "--wait")
	} else {
		rival.TestAccuracy = train(t, jobtest.File(t, plain)).TestAccuracy
	}
	plainBytes := rival.BytesUp + rival.BytesDown
	t.Logf("%d bytes up and %d down, and %d on the wire, against %d: %d and %d times fewer; accuracy %.4f against %.4f",
		got.BytesUp, got.BytesDown, onWire, plainBytes,
		plainBytes/(got.BytesUp+got.BytesDown), plainBytes/onWire, got.TestAccuracy, rival.TestAccuracy)
	if onWire < got.BytesUp+got.BytesDown || plainBytes < 900*onWire ||
		got.TestAccuracy < rival.TestAccuracy-jobtest.Size(0.03, 0.015) {
		t.Error("want 900 times fewer bytes, for nearly the same accuracy")
	}
}

// slowLinks lists the job settings that save traffic on slow links, alone and combined.
var slowLinks = []string{
	"local: {steps: 3, optimizer: {adam: {lr: 0.01}}}\noptimizer: {sgd: {lr: 0.7, momentum: 0.9, nesterov: true}}\n" +
		"encoding: {int8: {}}\nbucket_size: 2",
	"local: {steps: 3, optimizer: {sgd: {lr: 0.1, momentum: 0.5}}}\noptimizer: {sgd: {lr: 1}}",
	"encoding: {bfloat16: {}}", "encoding: {int8: {}}", "encoding: {one_bit: {}}", "bucket_size: 2",
}

// This test runs real processes with a cheat and a GPU, and kills a relay and the leader.
func TestSlowLinkSettingsSurviveEverything(t *testing.T) {
	for _, settings := range slowLinks[:jobtest.Size(1, len(slowLinks))] {
		t.Run(settings, func(t *testing.T) {
			m, d := newGPUMachine(t),
				startDev(t, t.TempDir(), "--workers", "5", "--relays", "3", "--attack", "sign_flip:1@20")
			m.start(d.on("worker", "--cuda", "--cuda.dev-id", "0", "--relay",
				d.Relays[2].Addr)...).await("through relay")
			file := jobtest.File(t, "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [12]}}\nrounds: 160\n"+
				"slots: 6\nbatch_size: 8\n"+settings)
			id := d.job("submit", file).ID
			d.reach(id, 30)
			d.leader().signal(t, syscall.SIGKILL)
			d.reach(id, 50)
			d.Relays[1].signal(t, syscall.SIGKILL)
			d.finish(id, train(t, file).ModelHash)
			if workers, _ := d.peers(); !slices.ContainsFunc(workers, func(w gpuPeer) bool {
				return len(w.GPUs) > 0 && w.Tasks > 10 && w.AuditsPassed > 0
			}) {
				t.Errorf("the GPU did too little: %+v", workers)
			}
			dir := t.TempDir()
			d.job("download", id, "--out", dir)
			assay[struct{}](t, "replay", dir)
		})
	}
}
