// Package bench measures what a machine can do, on the product's own code paths. Its works are
// fixed, so that figures can be compared between machines and with other programs. No figure
// of its may decide a test, or anyone's pay.
package bench

import (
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

// A Work is one thing to time.
type Work struct {
	Name, Unit string
	// Size is the side of a matrix, the rows of a batch or the number of updates. A GPU gets LargeSize,
	// or if that is 0, none of the work.
	Size, LargeSize int
	// A work that trains has these, and the others have prepare.
	Model     model.Architecture
	shape     []int
	optimizer training.Optimizer
	prepare   func(m training.Machine, size int) (trial, error)
}

// A trial is a work that is ready to run. Each run does so many units, and so many operations of the
// kind that is paid for.
type trial struct {
	run               func() error
	close             func()
	units, operations float64
}

var (
	sgd   = training.SGD{Rate: 0.01}
	adamW = training.Adam{Rate: 0.001, Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8, WeightDecay: 0.01, Decoupled: true}
)

// Works lists them all. integration/pytorch_bench.py has the same in PyTorch.
var Works = []Work{
	{Name: "sgemm", Unit: "GFLOP/s", Size: 1024, LargeSize: 4096, prepare: sgemm},
	{"mlp", "samples/s", 256, 4096, model.MLP{Hidden: []int{512, 512}}, []int{1, 28, 28}, sgd, nil},
	{"cnn", "samples/s", 64, 1024, model.CNN{Channels: []int{32, 64}, Hidden: []int{128}}, []int{1, 28, 28}, sgd, nil},
	{"resnet18", "samples/s", 64, 1024, model.ResNet{Depth: 18, Width: 64}, []int{3, 32, 32}, sgd, nil},
	{"gpt", "samples/s", 16, 512, model.GPT{Layers: 2, Heads: 4, Width: 128, Context: 64}, []int{64}, adamW, nil},
	{Name: "krum16", Unit: "rounds/s", Size: 16, prepare: krum},
	{Name: "krum64", Unit: "rounds/s", Size: 64, prepare: krum},
}

// A Result is how fast a work went.
type Result struct {
	Work string  `json:"work"`
	Size int     `json:"size"`
	Rate float64 `json:"rate"`
	Unit string  `json:"unit"`
	// OperationsPerSecond counts as the ledger does. It is 0 for work that is no task.
	OperationsPerSecond float64 `json:"operations_per_second"`
}

// Measure runs the work for a fifth of the time to warm up, and then for the time.
func (w Work) Measure(ctx context.Context, m training.Machine, span time.Duration) (Result, error) {
	size := w.Size
	if m.Device != nil {
		size = w.LargeSize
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
			if err = t.run(); err == nil {
				err = ctx.Err()
			}
			runs++
			perSecond = runs / time.Since(began).Seconds()
		}
	}
	return Result{w.Name, size, t.units * perSecond, w.Unit, t.operations * perSecond}, err
}

func noise(stream, n int, bound float32) []float32 {
	values := kernel.NewValues(n)
	random.Stream{Slot: uint32(stream)}.Uniform(values, bound)
	return values
}

// sgemm multiplies several times over and returns one value, so that a GPU's copies do not count.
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
	return trial{run: func() error { return p.Run(make([]float32, 1)) }, close: p.Close, units: 2e-9 * times * float64(n*n*n)}, nil
}

// Job returns that of a work with a Model: one slot, on so many rows of noise.
func (w Work) Job(batch, rows int) (*training.Job, dataset.Fetch, error) {
	const classes = 10
	return training.Synthetic(training.Config{Rounds: math.MaxInt32, Slots: 1, BatchSize: batch, Optimizer: w.optimizer, Rule: aggregate.Mean{}},
		w.Model, w.shape, classes, max(rows, batch))
}

// train times whole rounds: reading rows, the task and the optimizer's step.
func (w Work) train(m training.Machine, batch int) (trial, error) {
	const rows = 8192
	job, fetch, err := w.Job(batch, rows)
	if err != nil {
		return trial{}, err
	}
	solo := job.NewSolo(job.Initial(), m, fetch)
	return trial{solo.Round, solo.Close, float64(batch), float64(job.Operations(job.Round(0, 0)[0]))}, nil
}

func krum(m training.Machine, slots int) (trial, error) {
	const values = 1_000_000
	rule, scratch, updates := aggregate.Krum{Byzantine: (slots - 3) / 2, Multi: true}, make([]float32, values), make([][]float32, slots)
	for slot := range updates {
		updates[slot] = noise(slot, values, 1)
	}
	return trial{close: func() {}, units: 1, run: func() error {
		rule.Combine(m.Engine, scratch, slices.Clone(updates))
		return nil
	}}, nil
}
