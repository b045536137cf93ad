package outlook

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/training"
)

// Sample names the workload on which Speed measures a machine.
const Sample = "a small transformer"

// A size is one size of the sample.
type size struct {
	transformer model.GPT
	batch       int
}

// sizesFor lists the sizes of the sample for a machine, the smallest first. The first is tiny, so that a very slow
// machine is soon done.
func sizesFor(m training.Machine) []size {
	tiny := model.GPT{Layers: 1, Heads: 1, Width: 8, Context: 4}
	small := model.GPT{Layers: 2, Heads: 4, Width: 128, Context: 64}
	sizes := []size{{tiny, 1}, {small, 1}, {small, 4}, {small, 16}}
	if m.Device != nil {
		sizes = append(sizes, size{small, 64}, size{small, 256})
	}
	return sizes
}

// Speed returns how many paid operations a machine computes in a second, by training a small transformer on noise for
// about a second. It tries larger sizes for as long as the machine is quick with them, and returns the best speed.
func Speed(ctx context.Context, m training.Machine) (best float64, err error) {
	const quickRound = 50 * time.Millisecond
	for _, s := range sizesFor(m) {
		operations, round, err := timeRound(ctx, m, s)
		if err != nil {
			return best, err
		}
		best = max(best, float64(operations)/round.Seconds())
		if round > quickRound {
			break
		}
	}
	return best, nil
}

// timeRound returns the paid operations and the mean time of one round of the sample, at the given size.
func timeRound(ctx context.Context, m training.Machine, s size) (operations uint64, round time.Duration, err error) {
	const span, rows = 150 * time.Millisecond, 256
	config := training.Config{
		Rounds: math.MaxInt32, Slots: 1, BatchSize: s.batch,
		Optimizer: training.SGD{Rate: 0.01}, Rule: aggregate.Mean{},
	}
	job, fetch, err := training.Synthetic(config, s.transformer, []int{s.transformer.Context}, 0, rows)
	if err != nil {
		return 0, 0, err
	}
	solo := job.NewSolo(job.Initial(), m, fetch)
	defer solo.Close()
	if err := solo.Round(); err != nil { // the first round also sets the machine up
		return 0, 0, err
	}
	began, rounds := time.Now(), time.Duration(0)
	for ; rounds == 0 || time.Since(began) < span; rounds++ {
		if err := cmp.Or(solo.Round(), ctx.Err()); err != nil {
			return 0, 0, err
		}
	}
	return job.Operations(job.Round(0, 0)[0]), time.Since(began) / rounds, nil
}
