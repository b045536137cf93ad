package main

import (
	"math/rand/v2"
	"slices"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/job/guard"
)

const (
	// auditRate is a job's default audit rate. In a trial it decides only how fast the guard's sample is renewed.
	auditRate = 0.1
	// halvings is the number of steps in the search for the strongest update that the guard lets pass.
	halvings = 6
)

// An evader simulates cheats that know all that the guard knows, and that the random audit draw never picks.
type evader struct {
	job    *training.Job
	engine *kernel.Engine
	guard  guard.Guard
	dice   *rand.Rand
}

func newEvader(job *training.Job, e *kernel.Engine) *evader {
	return &evader{job: job, engine: e, dice: rand.New(rand.NewPCG(job.Seed, 0))}
}

// stayUnder moves the hostile updates of a round toward the honest ones, until the guard picks none of them.
// The cheats are honest whenever every update is audited.
func (e *evader) stayUnder(round int, updates, honest []training.Update) {
	forged := slices.Clone(updates[:hostile])
	blend := func(share float32) []guard.Finding {
		for slot := range forged {
			updates[slot] = slices.Clone(honest[slot])
			for i, v := range e.job.Gradient(forged[slot]) {
				updates[slot][i] += share * (v - honest[slot][i])
			}
		}
		var gradients [][]float32
		for _, u := range updates {
			gradients = append(gradients, e.job.Gradient(u))
		}
		return e.guard.Inspect(guard.Measure(e.job, e.engine, aggregate.InMemory(gradients), updates))
	}
	passes := func(share float32) bool {
		return !slices.ContainsFunc(blend(share)[:hostile], func(f guard.Finding) bool { return f.Outsized })
	}

	allAudited := round < auditdraw.Probation || !e.guard.Calibrated()
	var share float32
	if !allAudited {
		share = largestShare(passes)
	}
	findings := blend(share)
	e.guard.Note(findings)
	for slot, f := range findings {
		if allAudited || slot >= hostile && e.dice.Float64() < auditRate {
			e.guard.Learn(f.Norms)
		}
	}
}

// largestShare returns roughly the largest share from 0 to 1 for which passes reports true, or 0 if it finds no such
// share.
func largestShare(passes func(share float32) bool) float32 {
	const least = 1.0 / (1 << 12)
	low := float32(1)
	for ; !passes(low); low /= 4 {
		if low < least {
			return 0
		}
	}
	high := min(4*low, 1)
	for i := 0; i < halvings && low < high; i++ {
		middle := (low + high) / 2
		if passes(middle) {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}
