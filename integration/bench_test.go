//go:build unix

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/assay/assay/internal/jobspec/jobtest"
)

const trials = 5

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// The two take turns, so that a noisy neighbour hurts both alike.
func BenchmarkBesidePyTorch(b *testing.B) {
	const rounds = 500
	data, python := fashion(b), pytorch(b)
	file := jobtest.File(b, fmt.Sprintf(
		"dataset: {source: %q}\nmodel: {mlp: {hidden: [512, 512]}}\nrounds: %d\nslots: 1\nbatch_size: 256\noptimizer: {sgd: {lr: 0.1}}", data, rounds))
	var ours, theirs, ratios []float64
	for i := range trials * b.N {
		ours = append(ours, train(b, file, "--threads", "1").SamplesPerSecond)
		cmd := exec.Command(python, "pytorch_mlp.py", "time", data, fmt.Sprint(rounds))
		// Otherwise glibc maps and unmaps each gradient, and PyTorch is slower than it can be.
		cmd.Env = append(os.Environ(), "MALLOC_MMAP_THRESHOLD_=33554432", "MALLOC_TRIM_THRESHOLD_=2147483648")
		theirs = append(theirs, decode[float64](b, output(b, cmd)))
		ratios = append(ratios, ours[i]/theirs[i])
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ours), "assay-samples/s")
	b.ReportMetric(median(theirs), "pytorch-samples/s")
	b.ReportMetric(median(ratios), "assay/pytorch")
}

// The failover runs from the leader's kill -9 to the first round that another finishes.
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
