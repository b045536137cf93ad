//go:build linux

package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/shaper"
)

// cpuSeconds returns the CPU time that a cluster's process has spent in user mode.
func (m member) cpuSeconds(b *testing.B) (seconds float64) {
	const userField, ticksPerSecond = 13, 100
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", m.PID))
	jobtest.Check(b, err)
	_, err = fmt.Sscan(strings.Fields(string(stat))[userField], &seconds)
	jobtest.Check(b, err)
	return seconds / ticksPerSecond
}

// await polls a job until it has finished the given round, and returns the job and the time of that poll.
func (d *dev) await(id string, round int, every time.Duration) (j job, at time.Time) {
	for j.Round < round {
		jobtest.Check(d.t, wait.For(d.t.Context(), every))
		j, at = d.job("status", id), time.Now()
		if j.State != "running" && j.State != "waiting" {
			d.t.Fatalf("the job is %+v", j)
		}
	}
	return j, at
}

// BenchmarkHomeLinks measures training over slow links. Each worker needs a core to itself, so on two cores a run with
// two workers has no audits.
func BenchmarkHomeLinks(b *testing.B) {
	for _, c := range []struct {
		workers   int
		auditRate float64
		delay     time.Duration
	}{{2, 0, 50 * time.Millisecond}, {2, 0, 100 * time.Millisecond}, {1, 0.1, 100 * time.Millisecond}} {
		b.Run(fmt.Sprintf("workers=%d,audits=%g,round-trip=%v", c.workers, c.auditRate, 2*c.delay), func(b *testing.B) {
			w := startWired(b, c.workers, 0)
			id := w.job("submit", jobtest.File(b, fmt.Sprintf(`
dataset: {name: mnist-small}
model: {cnn: {channels: [32, 64], hidden: [128]}}
rounds: 1000
slots: %d
local: {steps: 160, optimizer: {sgd: {lr: 0.05}}}
optimizer: {sgd: {lr: 0.7, momentum: 0.9, nesterov: true}}
encoding: {one_bit: {}}
validate_every: 0
audit_rate: %g`, c.workers, c.auditRate))).ID
			w.Set(shaper.Shape{BitsPerSecond: 10e6, Delay: c.delay})
			busy := func() (seconds float64) {
				for _, m := range w.Workers {
					seconds += m.cpuSeconds(b) / float64(c.workers)
				}
				return seconds
			}
			first, began := w.await(id, 2, time.Second)
			before := busy()
			last, ended := w.await(id, first.Round+20, 3*time.Second)
			spent := busy() - before
			b.ReportMetric(100*spent/ended.Sub(began).Seconds(), "%-computing")
			b.ReportMetric(spent/float64(last.Round-first.Round), "s/task")
		})
	}
}

// BenchmarkRelays compares a cluster with relays and one without. Both runs leave out the first rounds, whose tasks are
// all audited. The leader does all audits itself.
func BenchmarkRelays(b *testing.B) {
	const workers, warmUp = 28, 12
	file := jobtest.File(b, fmt.Sprintf("dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [128]}}\n"+
		"rounds: 100000\nslots: %d\nbucket_size: 4", workers))
	measure := func(relays int) (seconds, bytesIn float64) {
		b.Run(fmt.Sprint("relays=", relays), func(b *testing.B) {
			w := startWired(b, workers, relays)
			id := w.job("submit", file).ID
			w.await(id, warmUp, time.Second)
			w.Set(shaper.Shape{BitsPerSecond: 100e6, Shared: true})
			first, began := w.await(id, w.job("status", id).Round+2, time.Second/4)
			before := w.Up.Load()
			last, ended := w.await(id, first.Round+40, 2*time.Second)
			rounds := float64(last.Round - first.Round)
			seconds, bytesIn = ended.Sub(began).Seconds()/rounds, float64(w.Up.Load()-before)/rounds
			b.ReportMetric(seconds, "s/round")
			b.ReportMetric(bytesIn/1e6, "MB-in/round")
		})
		return seconds, bytesIn
	}
	directSeconds, directBytes := measure(0)
	seconds, bytesIn := measure(workers / 4)
	b.Logf("with relays, rounds are %.2f times as fast, and the leader takes in %.3f of the bytes",
		directSeconds/seconds, bytesIn/directBytes)
}
