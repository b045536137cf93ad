//go:build unix

package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/assay/assay/internal/ops/bench"
)

const trials = 5

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// rival returns the command that times PyTorch on the same workloads as assay bench.
func rival(b *testing.B, python string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(b.Context(), 10*time.Minute) // gloo can hang
	b.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, python, append([]string{"pytorch_bench.py"}, args...)...)
	// Otherwise glibc maps and unmaps each gradient, and PyTorch is slower than it can be.
	cmd.Env = append(os.Environ(), "MALLOC_MMAP_THRESHOLD_=33554432", "MALLOC_TRIM_THRESHOLD_=2147483648",
		"GLOO_SOCKET_IFNAME=lo")
	return cmd
}

// byTurns measures Assay and PyTorch alternately and reports their ratio, so that noise on the machine affects both
// alike.
func byTurns(b *testing.B, unit string, assay, pytorch func() float64) {
	var ours, theirs, ratios []float64
	for i := range trials * b.N {
		ours, theirs = append(ours, assay()), append(theirs, pytorch())
		ratios = append(ratios, ours[i]/theirs[i])
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ours), "assay-"+unit)
	b.ReportMetric(median(theirs), "pytorch-"+unit)
	b.ReportMetric(median(ratios), "assay/pytorch")
	b.ReportMetric(slices.Min(ratios), "least")
	b.ReportMetric(slices.Max(ratios), "most")
}

func BenchmarkBesidePyTorch(b *testing.B) {
	type report struct{ Results []bench.Result }
	python := pytorch(b)
	for _, w := range bench.Works {
		if w.Size == 0 {
			continue
		}
		for threads := 1; threads == 1 || threads == 2 && (w.Name == "mlp" || w.Name == "cnn"); threads++ {
			b.Run(fmt.Sprintf("%s/threads=%d", w.Name, threads), func(b *testing.B) {
				args := []string{"--work", w.Name, "--threads", fmt.Sprint(threads)}
				byTurns(b, w.Unit,
					func() float64 { return assay[report](b, append([]string{"bench"}, args...)...).Results[0].Rate },
					func() float64 { return decode[report](b, output(b, rival(b, python, args...))).Results[0].Rate })
			})
		}
	}
}

// BenchmarkDemo times the demo and a failover. The failover lasts from the leader's kill -9 to the first round that the
// next leader finishes.
func BenchmarkDemo(b *testing.B) {
	var failovers []float64
	for range trials * b.N {
		failovers = append(failovers, assay[demo](b, "demo").FailoverSeconds)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(b.Elapsed().Seconds()/float64(len(failovers)), "s/demo")
	b.ReportMetric(median(failovers), "s/median-failover")
	b.ReportMetric(slices.Max(failovers), "s/worst-failover")
}
