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

// Speed returns how many paid operations a machine computes in a second, by training a small transformer on noise for
// about a second. It starts with a small batch, and tries larger ones for as long as the machine is quick with them.
func Speed(ctx context.Context, m training.Machine) (best float64, err error) {
	const quickRound = 50 * time.Millisecond
	largestBatch := 16
	if m.Device != nil {
		largestBatch = 256
	}
	for batch := 1; batch <= largestBatch; batch *= 4 {
		operations, round, err := timeRound(ctx, m, batch)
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

// timeRound returns the paid operations and the mean time of one round of the sample, at the given batch size.
func timeRound(ctx context.Context, m training.Machine, batch int) (operations uint64, round time.Duration, err error) {
	const span, tokens, rows = 200 * time.Millisecond, 64, 256
	config := training.Config{
		Rounds: math.MaxInt32, Slots: 1, BatchSize: batch, Optimizer: training.SGD{Rate: 0.01}, Rule: aggregate.Mean{},
	}
	transformer := model.GPT{Layers: 2, Heads: 4, Width: 128, Context: tokens}
	job, fetch, err := training.Synthetic(config, transformer, []int{tokens}, 0, rows)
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
