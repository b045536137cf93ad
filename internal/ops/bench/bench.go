// Package bench measures a machine's speed on the product's own code paths. The workloads are fixed, so that the
// figures can be compared between machines and with other programs. No measured figure may decide a test's result or
// anyone's pay.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/random"
	"github.com/assay/assay/internal/engine/training"
)

// A Work is one workload whose speed is measured.
type Work struct {
	Name, Unit string
	// Size is the workload's size on a CPU: the side of a matrix, the rows of a batch, or the number of updates or of
	// generated tokens. LargeSize is the size on a GPU. Each is 0 if the workload does not run there.
	Size, LargeSize int
	// OnRequest is set for a workload that is too slow or too large to run unless it is named.
	OnRequest bool
	// Model is the network that a training workload trains. It is nil for the other workloads, which set prepare.
	Model     model.Architecture
	shape     []int
	optimizer training.Optimizer
	prepare   func(m training.Machine, size int) (trial, error)
}

// A trial is a workload that has been set up on a machine and is ready to run.
type trial struct {
	run   func() error
	close func()
	// units is how much one run does, in the Work's Unit. operations is the number of paid operations in one run.
	units, operations float64
}

var (
	sgd   = training.SGD{Rate: 0.01}
	adamW = training.Adam{Rate: 0.001, Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8, WeightDecay: 0.01, Decoupled: true}
)

// Works lists every workload. integration/pytorch_bench.py has the same workloads in PyTorch.
var Works = []Work{
	{Name: "sgemm", Unit: "GFLOP/s", Size: 1024, LargeSize: 4096, prepare: sgemm},
	{
		Name: "mlp", Unit: "samples/s", Size: 256, LargeSize: 4096,
		Model: model.MLP{Hidden: []int{512, 512}}, shape: []int{1, 28, 28}, optimizer: sgd,
	},
	{
		Name: "cnn", Unit: "samples/s", Size: 64, LargeSize: 1024,
		Model: model.CNN{Channels: []int{32, 64}, Hidden: []int{128}}, shape: []int{1, 28, 28}, optimizer: sgd,
	},
	{
		Name: "resnet18", Unit: "samples/s", Size: 64, LargeSize: 1024,
		Model: model.ResNet{Depth: 18, Width: 64}, shape: []int{3, 32, 32}, optimizer: sgd,
	},
	{
		Name: "gpt", Unit: "samples/s", Size: 16, LargeSize: 512,
		Model: model.GPT{Layers: 2, Heads: 4, Width: 128, Context: 64}, shape: []int{64}, optimizer: adamW,
	},
	{Name: "lora", Unit: "tokens/s", Size: 1, LargeSize: 16, OnRequest: true, prepare: tune(smallLlama, lora, 512)},
	{Name: "lora2k", Unit: "tokens/s", Size: 1, OnRequest: true, prepare: tune(smallLlama, lora, 2048)},
	{Name: "lora1b", Unit: "tokens/s", LargeSize: 8, OnRequest: true, prepare: tune(largeLlama, lora, 512)},
	{Name: "distilbert", Unit: "tokens/s", Size: 32, OnRequest: true, prepare: tune(distilBERT, classify, 16)},
	{Name: "generate", Unit: "tokens/s", Size: 128, OnRequest: true, prepare: generate},
	{Name: "krum16", Unit: "rounds/s", Size: 16, prepare: krum},
	{Name: "krum64", Unit: "rounds/s", Size: 64, prepare: krum},
}

// A Result is the measured speed of one workload.
type Result struct {
	Work string  `json:"work"`
	Size int     `json:"size"`
	Rate float64 `json:"rate"`
	Unit string  `json:"unit"`
	// OperationsPerSecond is the speed in the operations that the ledger pays for. It is 0 for a workload that does not
	// run training tasks.
	OperationsPerSecond float64 `json:"operations_per_second"`
}

// Measure returns the workload's speed on a machine. It warms up for a fifth of span, and then measures for span.
func (w Work) Measure(ctx context.Context, m training.Machine, span time.Duration) (Result, error) {
	size := w.Size
	if m.Device != nil {
		size = w.LargeSize
	}
	if size == 0 {
		return Result{}, fmt.Errorf("%s does not run on %s", w.Name, m)
	}
	if w.Model != nil {
		w.prepare = w.train
	}
	t, err := w.prepare(m, size)
	if err != nil {
		return Result{}, fmt.Errorf("%s: %w", w.Name, err)
	}
	defer t.close()
	var perSecond float64
	for _, span := range []time.Duration{span / 5, span} {
		for began, runs := time.Now(), 0.0; err == nil && (runs == 0 || time.Since(began) < span); {
			err = cmp.Or(t.run(), ctx.Err())
			runs++
			perSecond = runs / time.Since(began).Seconds()
		}
	}
	return Result{
		Work: w.Name, Size: size, Rate: t.units * perSecond, Unit: w.Unit,
		OperationsPerSecond: t.operations * perSecond,
	}, err
}

// noise returns n random values between -bound and bound, which depend only on the arguments.
func noise(stream, n int, bound float32) []float32 {
	values := kernel.NewValues(n)
	random.Stream{Slot: uint32(stream)}.Uniform(values, bound)
	return values
}

// sgemm prepares a chain of products of n by n matrices. Each run multiplies several times and returns only one value,
// so that the copies to and from a GPU do not count.
func sgemm(m training.Machine, n int) (trial, error) {
	const times = 8
	var g graph.Graph
	x, factor := g.Input(0, graph.Shape{n, n}), g.Input(0, graph.Shape{n, n})
	for range times {
		x = g.MatMul(x, factor)
	}
	plan, err := g.Plan(g.Slice(g.Reshape(x, graph.Shape{n * n}), 0, 0, 1, 1))
	if err != nil {
		return trial{}, err
	}
	p, err := m.Load(plan)
	if err != nil {
		return trial{}, err
	}
	if err := p.Set(0, noise(0, 2*n*n, float32(math.Sqrt(3/float64(n))))); err != nil {
		p.Close()
		return trial{}, err
	}
	run := func() error { return p.Run(make([]float32, 1)) }
	return trial{run: run, close: p.Close, units: 2e-9 * times * float64(n*n*n)}, nil
}

// Job returns the job that a training workload runs. The job has one slot, and a dataset of the given number of random
// rows.
func (w Work) Job(batch, rows int) (*training.Job, dataset.Fetch, error) {
	const classes = 10
	config := training.Config{
		Rounds: math.MaxInt32, Slots: 1, BatchSize: batch, Optimizer: w.optimizer, Rule: aggregate.Mean{},
	}
	return training.Synthetic(config, w.Model, w.shape, classes, max(rows, batch))
}

// train prepares a trial in which each run is a whole round: reading the rows, the task, and the optimizer's step.
func (w Work) train(m training.Machine, batch int) (trial, error) {
	const rows = 8192
	job, fetch, err := w.Job(batch, rows)
	if err != nil {
		return trial{}, err
	}
	return rounds(job, job.NewSolo(job.Initial(), m, fetch), float64(batch)), nil
}

// rounds returns a trial in which each run is one of a Solo's rounds, and does so many units.
func rounds(job *training.Job, solo *training.Solo, units float64) trial {
	solo.StayOnDevice()
	operations := job.Operations(job.Round(0, 0)[0])
	return trial{run: solo.Round, close: solo.Close, units: units, operations: float64(operations)}
}

// krum prepares a trial in which each run aggregates one update from each slot by Multi-Krum.
func krum(m training.Machine, slots int) (trial, error) {
	const values = 1_000_000
	rule := aggregate.Krum{Byzantine: (slots - 3) / 2, Multi: true}
	scratch, updates := make([]float32, values), make([][]float32, slots)
	for slot := range updates {
		updates[slot] = noise(slot, values, 1)
	}
	return trial{close: func() {}, units: 1, run: func() error {
		rule.Combine(m.Engine, scratch, aggregate.InMemory(slices.Clone(updates)))
		return nil
	}}, nil
}
