// Package guard finds the updates that are large or odd enough to move a mean far, so that the leader can audit them
// instead of discarding them.
//
// The guard is an audit policy and not an aggregation rule. It changes no bit of a model, and a replay need not know of
// it. An update that the guard picks may well be honest. docs/robustness.md describes the guard, and measures the
// attacks that escape it.
package guard

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/training"
)

const (
	// An update is outsized if its norm is more than timesUsual times the usual norm of audited updates.
	timesUsual = 3
	// An update is also outsized if it is far from its nearest neighbours. That distance must be more than timesFarther
	// times the distance of the last update that Multi-Krum would keep, and more than leastDistance times the usual
	// norm.
	timesFarther  = 3
	leastDistance = 1
	// leastForKrum is the smallest number of updates among which Krum can withstand one hostile update.
	leastForKrum = 5

	// The usual norm is the median over a sample of audited updates. The sample is used once it holds leastSample
	// updates, and keeps only the latest mostSample.
	leastSample, mostSample = 7, 63
	// The sample of audited updates is out of date if most of the last recentUpdates updates were outsized, or had less
	// than 1/timesSmaller of the usual norm.
	recentUpdates = 32
	timesSmaller  = 5
)

// Covers reports whether a job needs the guard, which is so if its aggregation rule withstands no hostile slot.
func Covers(job *training.Job) bool { return job.Rule.Tolerates() == 0 }

// Tolerates returns how many of a job's slots, or of its aggregation buckets, may be hostile without defeating the
// guard's Krum test.
func Tolerates(job *training.Job) int { return toleratedAmong(job.Slots / job.BucketSize) }

func toleratedAmong(updates int) int { return max((updates-3)/2, 0) }

// Norms holds the Euclidean norm of each part of an update: the gradient, then each batch normalisation statistic, and
// then the loss.
type Norms []float64

// A Finding is the guard's judgement of one slot's update, or of the mean update of one aggregation bucket.
type Finding struct {
	Norms Norms
	// Outsized says that the update is suspiciously large or odd. Its round must not be sealed until the leader's
	// referee has recomputed the update.
	Outsized bool
}

// A Guard learns the usual size of one running job's updates, and picks out the unusual ones. The zero Guard has seen
// no update, and so is not calibrated. A Guard is not safe for concurrent use.
type Guard struct {
	sample []Norms // the norms of the latest audited updates, oldest first
	misfit []bool  // for each recent update, whether it was outsized or far smaller than usual
}

// Calibrated reports whether the guard has seen enough audited updates to know their usual norms. Until it has, every
// update must be audited.
func (g *Guard) Calibrated() bool { return len(g.sample) >= leastSample }

// Learn adds an update's norms to the sample from which the usual norms are taken. The update must have passed an
// audit, and must not have been chosen for that audit because of its size.
func (g *Guard) Learn(norms Norms) {
	g.sample = last(append(g.sample, norms), mostSample)
}

// Inspect judges the measures of one round, and returns a finding for each input of the aggregation rule.
func (g *Guard) Inspect(m Measures) []Finding {
	findings := make([]Finding, len(m[0].Norms))
	var sample []Norms
	for i := range findings {
		for _, part := range m {
			findings[i].Norms = append(findings[i].Norms, part.Norms[i])
		}
		sample = append(sample, findings[i].Norms)
	}
	if g.Calibrated() {
		sample = g.sample
	} else {
		// Without a sample, the largest gradient is audited. If it is honest, no other one exceeds an honest size.
		findings[slices.Index(m[0].Norms, slices.Max(m[0].Norms))].Outsized = true
	}
	for p, part := range m {
		usual := median(column(sample, p))
		far := farFromOthers(part.Scores, usual)
		for i := range findings {
			if findings[i].Norms[p] > timesUsual*usual || slices.Contains(far, i) {
				findings[i].Outsized = true
			}
		}
	}
	return findings
}

// Note records the findings of a round that was applied to the model. If the recent updates no longer resemble the
// sample of audited updates, Note empties the sample. A cheat gains nothing from that, because every update is then
// audited until the guard is calibrated again.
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

// farFromOthers returns the indexes of the updates whose Krum score is far above the scores of the updates that
// Multi-Krum would keep.
func farFromOthers(scores []float64, usualNorm float64) (far []int) {
	if len(scores) == 0 {
		return nil
	}
	lastKept := slices.Sorted(slices.Values(scores))[len(scores)-toleratedAmong(len(scores))-1]
	limit := max(timesFarther*math.Sqrt(lastKept), leastDistance*usualNorm)
	for i, score := range scores {
		if math.Sqrt(score) > limit {
			far = append(far, i)
		}
	}
	return far
}

// column returns the norm of one part, such as the gradient, for every update in a sample.
func column(sample []Norms, part int) (norms []float64) {
	for _, n := range sample {
		norms = append(norms, n[part])
	}
	return norms
}

// median returns the median of the values. Of an even number, it returns the lower of the middle two.
func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[(len(values)-1)/2] }

// last returns the last n values, or all of them if there are fewer.
func last[T any](values []T, n int) []T { return values[max(len(values)-n, 0):] }
