// Package guard picks out the updates that could move a mean far, so that they are audited instead of discarded.
//
// The guard is a policy of the audits, and no rule: it moves no bit of a model, and a replay need not know of it.
// Being picked proves nothing. docs/robustness.md describes the guard, and measures what stays under it.
package guard

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
)

const (
	// An update is outsized if its norm is over timesUsual times the usual one.
	timesUsual = 3
	// An update is also outsized if its distance from its nearest neighbours is over timesFarther times that of the
	// last update that Multi-Krum would keep, and over leastDistance times the usual norm.
	timesFarther  = 3
	leastDistance = 1
	// leastForKrum is the least number of updates among which Krum withstands a hostile one.
	leastForKrum = 5

	// The usual norm is the median of a sample of audited updates, which has from leastSample to mostSample of them.
	leastSample, mostSample = 7, 63
	// The sample is out of date if most of the last recentUpdates were outsized, or under 1/timesSmaller of the usual.
	recentUpdates = 32
	timesSmaller  = 5
)

// Covers reports whether a job needs the guard: its rule alone withstands no hostile slot.
func Covers(job *training.Job) bool { return job.Rule.Tolerates() == 0 }

// Tolerates returns how many hostile slots, or buckets, the guard's Krum withstands.
func Tolerates(job *training.Job) int { return max((job.Slots/job.BucketSize-3)/2, 0) }

// Norms are those of an update's parts: its gradient, each statistic of batch normalisation, and its loss.
type Norms []float64

// A Finding is what the guard makes of one slot's update, or of one bucket's mean.
type Finding struct {
	Norms Norms
	// Outsized says that the update must not be sealed before the referee has recomputed it.
	Outsized bool
}

// A Guard follows one run of a job, for one goroutine at a time.
type Guard struct {
	job    *training.Job
	engine *kernel.Engine
	sample []Norms // the oldest first
	misfit []bool  // for each recent update, whether the sample failed to describe it
}

// New returns a guard with an empty sample.
func New(job *training.Job, e *kernel.Engine) *Guard { return &Guard{job: job, engine: e} }

// Calibrated reports whether the guard knows the usual norms. Until it does, every update must be audited.
func (g *Guard) Calibrated() bool { return len(g.sample) >= leastSample }

// Learn adds an update to the sample. The update must have passed an audit for which its size played no part.
func (g *Guard) Learn(norms Norms) {
	g.sample = last(append(g.sample, norms), mostSample)
}

// Inspect judges a round. It takes the gradients that the rule combines, and the slots' updates, for their tails.
func (g *Guard) Inspect(gradients [][]float32, updates []training.Update) []Finding {
	parts := g.split(gradients, updates)
	findings := make([]Finding, len(gradients))
	var sample []Norms
	for i := range findings {
		for _, part := range parts {
			findings[i].Norms = append(findings[i].Norms, g.norm(part[i]))
		}
		sample = append(sample, findings[i].Norms)
	}
	if g.Calibrated() {
		sample = g.sample
	} else {
		// If the largest gradient is right, none in the round is larger than a right one.
		largest := slices.Max(column(sample, 0))
		findings[slices.Index(column(sample, 0), largest)].Outsized = true
	}
	for p, part := range parts {
		usual := median(column(sample, p))
		far := g.farFromOthers(part, usual)
		for i := range findings {
			if findings[i].Norms[p] > timesUsual*usual || slices.Contains(far, i) {
				findings[i].Outsized = true
			}
		}
	}
	return findings
}

// Note takes the findings of a round that was used. If training has moved on from the sample, it empties the sample.
// A cheat gains nothing from that, since every update is then audited.
func (g *Guard) Note(findings []Finding) {
	if !g.Calibrated() {
		return
	}
	usual := median(column(g.sample, 0))
	for _, f := range findings {
		g.misfit = append(g.misfit, f.Outsized || timesSmaller*f.Norms[0] < usual)
	}
	g.misfit = last(g.misfit, max(recentUpdates, len(findings)))
	misfits := 0
	for _, misfit := range g.misfit {
		if misfit {
			misfits++
		}
	}
	if 2*misfits > max(recentUpdates, len(findings)) {
		g.sample, g.misfit = nil, nil
	}
}

// split returns the values of each part, by slot or bucket. A bucket's tail is the mean of its slots'.
func (g *Guard) split(gradients [][]float32, updates []training.Update) [][][]float32 {
	job, parts := g.job, [][][]float32{gradients}
	for bucket := range slices.Chunk(updates[:job.Slots], job.BucketSize) {
		mean := make([]float32, len(job.Tail(bucket[0])))
		for _, u := range bucket {
			for i, v := range job.Tail(u) {
				mean[i] += v / float32(len(bucket))
			}
		}
		for p, values := range job.SplitTail(mean) {
			if 1+p == len(parts) {
				parts = append(parts, nil)
			}
			parts[1+p] = append(parts[1+p], values)
		}
	}
	return parts
}

// norm returns the Euclidean norm, which is infinite if it cannot be measured.
func (g *Guard) norm(values []float32) float64 {
	squared := g.engine.SquaredNorm(values)
	if math.IsNaN(squared) {
		return math.Inf(1)
	}
	return math.Sqrt(squared)
}

// farFromOthers returns the updates whose Krum score is far above those of the updates that Multi-Krum would keep.
func (g *Guard) farFromOthers(updates [][]float32, usualNorm float64) (far []int) {
	if len(updates) < leastForKrum {
		return nil
	}
	krum := aggregate.Krum{Byzantine: Tolerates(g.job)}
	scores := krum.Scores(g.engine, updates)
	lastKept := slices.Sorted(slices.Values(scores))[len(scores)-krum.Byzantine-1]
	limit := max(timesFarther*math.Sqrt(lastKept), leastDistance*usualNorm)
	for i, score := range scores {
		if math.Sqrt(score) > limit {
			far = append(far, i)
		}
	}
	return far
}

// column returns the norms of one part.
func column(sample []Norms, part int) (norms []float64) {
	for _, n := range sample {
		norms = append(norms, n[part])
	}
	return norms
}

// median returns the lower median.
func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[(len(values)-1)/2] }

// last returns at most n values from the end.
func last[T any](values []T, n int) []T { return values[max(len(values)-n, 0):] }
