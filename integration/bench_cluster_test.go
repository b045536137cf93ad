//go:build linux

package integration

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// peakMB returns the peak resident memory of a cluster's process, in megabytes.
func (m member) peakMB(b testing.TB) (size float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.PID))
	jobtest.Check(b, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &size)
	jobtest.Check(b, err)
	return size * 1024 / 1e6
}

// pace returns a running job's rounds per second between two of its rounds. It polls seldom, since each poll starts a
// process.
func (d *dev) pace(id string, from, to int) float64 {
	var (
		rounds [2]int
		times  [2]time.Time
	)
	for i, goal := range [...]int{from, to} {
		for rounds[i] < goal {
			jobtest.Check(d.t, wait.For(d.t.Context(), 2*time.Second))
			j := d.job("status", id)
			rounds[i], times[i] = j.Round, time.Now()
			if j.State != "running" && j.State != "waiting" {
				d.t.Fatalf("the job is %+v", j)
			}
		}
	}
	return float64(rounds[1]-rounds[0]) / times[1].Sub(times[0]).Seconds()
}

// BenchmarkClusterBesideDDP compares a cluster with PyTorch's DistributedDataParallel. Both timings leave out the
// start, which for Assay is each worker's first tasks, since those are all audited.
func BenchmarkClusterBesideDDP(b *testing.B) {
	const processes, warmUp, rounds = 7, 30, 150
	text := fmt.Sprintf(`
dataset: {source: %q}
model: {mlp: {hidden: [512, 512]}}
rounds: 100000
slots: %d
batch_size: 256
optimizer: {sgd: {lr: 0.1}}`, fashion(b), processes)
	python, file, planned := pytorch(b), jobtest.File(b, text), jobtest.Load(b, text)
	roundOperations := processes * float64(planned.Operations(planned.Round(0, 0)[0]))
	peak := peakOperations(b) * float64(runtime.NumCPU())
	d := startDev(b, b.TempDir())
	var (
		rivalMB float64
		paces   []float64
	)
	byTurns(b, "rounds/s", func() float64 {
		id := d.job("submit", file).ID
		defer d.job("cancel", id)
		paces = append(paces, d.pace(id, warmUp, warmUp+rounds))
		return paces[len(paces)-1]
	}, func() float64 {
		var (
			ranks      [processes]*exec.Cmd
			out        bytes.Buffer
			rendezvous = filepath.Join(b.TempDir(), "rendezvous")
		)
		for rank := range ranks {
			ranks[rank] = rival(b, python, "--threads", "1", "--ddp", fmt.Sprint(rank), fmt.Sprint(processes),
				rendezvous, fmt.Sprint(rounds))
			if rank == 0 {
				ranks[0].Stdout = &out
			}
			jobtest.Check(b, ranks[rank].Start())
		}
		for _, cmd := range ranks {
			jobtest.Check(b, cmd.Wait())
		}
		rivalMB = finishedPeakMB(ranks[0])
		// Gloo prints its own messages first, so the result is on the last line.
		return decode[float64](b, out.Bytes()[bytes.LastIndexByte(bytes.TrimSpace(out.Bytes()), '\n')+1:])
	})
	var workerMB float64
	for _, w := range d.Workers {
		workerMB = max(workerMB, w.peakMB(b))
	}
	b.ReportMetric(d.leader().peakMB(b), "leader-MB")
	b.ReportMetric(workerMB, "worker-MB")
	b.ReportMetric(rivalMB, "pytorch-MB")
	b.ReportMetric(median(paces)*roundOperations/peak, "share-of-peak")
}

func BenchmarkTenThousandRounds(b *testing.B) {
	d := startDev(b, b.TempDir())
	id, leader := d.job("submit", digits(b, 100_000)).ID, d.leader()
	for _, round := range []int{2000, 10_000} {
		b.ReportMetric(d.pace(id, round-1500, round), fmt.Sprint("rounds/s-by-", round))
		b.ReportMetric(leader.peakMB(b), fmt.Sprint("leader-MB-by-", round))
		b.ReportMetric(d.Workers[0].peakMB(b), fmt.Sprint("worker-MB-by-", round))
	}
	b.ReportMetric(0, "ns/op")
}

// table writes a table with the given number of random rows, and returns its path.
func table(b *testing.B, rows int) string {
	const columns = 100
	text := []byte(strings.Repeat("c,", columns) + "label\n")
	for i := range columns {
		text = bytes.Replace(text, []byte("c,"), fmt.Appendf(nil, "c%d,", i), 1)
	}
	for row := range rows {
		for range columns {
			text = fmt.Appendf(text, "%.2f,", rand.Float64())
		}
		text = fmt.Appendf(text, "%c\n", 'a'+row%10)
	}
	path := filepath.Join(b.TempDir(), "noise.csv")
	jobtest.Check(b, os.WriteFile(path, text, 0o644))
	return path
}

// BenchmarkScale times large jobs from submission to end, each on a fresh cluster.
func BenchmarkScale(b *testing.B) {
	for _, c := range []struct {
		name                          string
		workers, hidden, rows, rounds int
	}{
		{"base", 7, 2000, 20_000, 100},
		{"parameters-x10", 7, 20_000, 20_000, 100},
		{"rows-x10", 7, 2000, 200_000, 100},
		{"rounds-x10", 7, 2000, 20_000, 1000},
		{"256-workers", 256, 200, 20_000, 30},
	} {
		b.Run(c.name, func(b *testing.B) {
			file := jobtest.File(b, fmt.Sprintf("dataset: {source: %q}\nmodel: {mlp: {hidden: [%d]}}\nrounds: %d\n"+
				"slots: %d\nmin_workers: %[4]d\nbatch_size: 16",
				table(b, c.rows), c.hidden, c.rounds, c.workers))
			d := startDev(b, b.TempDir(), "--workers", fmt.Sprint(c.workers))
			began := time.Now()
			j := d.job("submit", file, "--wait")
			b.ReportMetric(time.Since(began).Seconds(), "s")
			b.ReportMetric(d.leader().peakMB(b), "leader-MB")
			b.ReportMetric(d.Workers[0].peakMB(b), "worker-MB")
			b.ReportMetric(0, "ns/op")
			if want := train(b, file).ModelHash; j.ModelHash != want {
				b.Errorf("%+v, want %s", j, want)
			}
		})
	}
}
