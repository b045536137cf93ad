//go:build unix

package integration

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/stride"
	"github.com/assay/assay/internal/ops/bench"
	"github.com/assay/assay/internal/testkit/jobtest"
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
	python := pytorch(b)
	for _, w := range bench.Works {
		if w.Size == 0 || w.OnRequest {
			continue
		}
		for threads := 1; threads == 1 || threads == 2 && w.Model != nil && w.Name != "resnet18"; threads++ {
			b.Run(fmt.Sprintf("%s/threads=%d", w.Name, threads), func(b *testing.B) {
				compare(b, python, w, threads, 2)
			})
		}
	}
}

// resultOf runs a command that times one workload, and returns the result and the process's peak memory in megabytes.
func resultOf(b *testing.B, cmd *exec.Cmd) (_ bench.Result, peak float64) {
	return decode[struct{ Results []bench.Result }](b, output(b, cmd)).Results[0], finishedPeakMB(cmd)
}

// peakOperations returns the most operations that one thread of this machine does in a second. It times a product whose
// rows all lie in the same memory, so that the multiply-add tile never waits for its operands.
func peakOperations(b *testing.B) (most float64) {
	const rows, depth, cols = 1008, 256, 48
	oneRow := func(width int) kernel.Matrices {
		m := kernel.RowMajor(make([]float32, width), 1, width)
		m.Rows = stride.Along(rows, 0)
		return m
	}
	e, left, result := jobtest.Engine(b), oneRow(depth), oneRow(cols)
	right := kernel.RowMajor(make([]float32, depth*cols), depth, cols)
	for range 500 {
		most = max(most, 2*rows*depth*cols/secondsOf(func() { e.Product(result, left, right, nil) }))
	}
	return most
}

// operationsOf returns the floating-point operations that a workload did in a second, or 0 if they are not counted.
func operationsOf(r bench.Result) float64 {
	switch r.Work {
	case "sgemm":
		return r.Rate * 1e9
	case "krum16", "krum64": // a multiply-add for each pair of updates and each of a million values
		return r.Rate * float64(r.Size*(r.Size+1)) * 1e6
	case "generate": // a multiply-add for each token and each of 135 million weights, without the prompt
		return r.Rate * 2 * 135e6
	default:
		return r.OperationsPerSecond
	}
}

// finishedPeakMB returns the peak resident memory of a command that has ended, in megabytes.
func finishedPeakMB(cmd *exec.Cmd) float64 {
	return float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) * 1024 / 1e6
}

// compare reports the speeds of Assay and PyTorch on a workload. It returns Assay's highest peak of memory and
// PyTorch's lowest, in megabytes.
func compare(b *testing.B, python string, w bench.Work, threads, seconds int) (ours, theirs float64) {
	var operations []float64
	args, peak := workArgs(w, threads, seconds), peakOperations(b)
	theirs = math.Inf(1)
	byTurns(b, w.Unit, func() float64 {
		cmd := exec.CommandContext(b.Context(), program, append([]string{"bench", "--json"}, args...)...)
		result, memory := resultOf(b, cmd)
		ours, operations = max(ours, memory), append(operations, operationsOf(result))
		return result.Rate
	}, func() float64 {
		result, memory := resultOf(b, rival(b, python, args...))
		theirs = min(theirs, memory)
		return result.Rate
	})
	b.ReportMetric(peak/1e9, "peak-GFLOP/s/thread")
	b.ReportMetric(median(operations)/peak/float64(threads), "share-of-peak")
	return ours, theirs
}

// workArgs returns the arguments with which assay bench and its rival time one workload.
func workArgs(w bench.Work, threads, seconds int) []string {
	return []string{"--work", w.Name, "--threads", fmt.Sprint(threads), "--seconds", fmt.Sprint(seconds)}
}

// BenchmarkLanguageModel compares the speed and the memory of tuning and of generating text with those of peft and
// transformers.
func BenchmarkLanguageModel(b *testing.B) {
	python := jobtest.Python(b, "torch", "transformers", "peft")
	for _, w := range bench.Works {
		if w.Size == 0 || !w.OnRequest {
			continue
		}
		b.Run(w.Name, func(b *testing.B) {
			const threads, seconds = 2, 5
			ours, theirs := compare(b, python, w, threads, seconds)
			// The settings that make malloc fast may cost memory, so PyTorch also gets a run without them.
			thrifty := rival(b, python, workArgs(w, threads, seconds)...)
			thrifty.Env = nil
			_, peak := resultOf(b, thrifty)
			theirs = min(theirs, peak)
			b.ReportMetric(ours, "assay-MB")
			b.ReportMetric(theirs, "pytorch-MB")
			b.ReportMetric(ours/theirs, "memory-ratio")
		})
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
