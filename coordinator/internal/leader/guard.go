package leader

import (
	"math/rand/v2"
	"slices"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/guard"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// bucketSampleRate is the share of slot buckets whose slots are all audited, to give the guard samples to learn from.
// The guard sees only a bucket's mean, and the random draw seldom picks all of a bucket's slots.
const bucketSampleRate = 0.01

// A guardedRun pairs a run with its guard, and begins the audits that the guard asks for. It belongs to the goroutine
// that trains.
type guardedRun struct {
	run     *run
	guard   *guard.Guard
	pending []guardSample
}

// A guardSample has the norms of an update, or of a slot bucket's mean. The guard learns from them once their audits
// have passed.
type guardSample struct {
	norms    guard.Norms
	receipts []*receipt
}

// inspect shows the last round's gradients to the guard, and begins the audits that the guard wants. It must be called
// before that round is finished, since a finished round is sealed as soon as it has no open audit.
func (g *guardedRun) inspect(gradients [][]float32, updates []training.Update) {
	g.learn()
	r, calibrated := g.run, g.guard.Calibrated()
	findings := g.guard.Inspect(gradients, updates)
	g.guard.Note(findings)

	r.mu.Lock()
	defer r.mu.Unlock()
	size := r.work.BucketSize
	for i, finding := range findings {
		tasks := r.last[i*size : (i+1)*size]
		drawn := !slices.ContainsFunc(tasks, func(t heldTask) bool {
			return t.receipt.cause != assayv1.AuditCause_AUDIT_CAUSE_DRAW
		})
		sampled := drawn || !calibrated || size > 1 && rand.Float64() < bucketSampleRate
		if !sampled && !finding.Outsized {
			continue
		}
		sample := guardSample{norms: finding.Norms}
		for _, t := range tasks {
			r.audit(t.receipt, t.task, assayv1.AuditCause_AUDIT_CAUSE_SUSPICION, finding.Outsized)
			sample.receipts = append(sample.receipts, t.receipt)
		}
		if sampled {
			g.pending = append(g.pending, sample)
		}
	}
}

// learn gives the guard the samples whose audits have passed, and drops those whose audits have failed.
func (g *guardedRun) learn() {
	g.run.mu.Lock()
	defer g.run.mu.Unlock()
	g.pending = slices.DeleteFunc(g.pending, func(s guardSample) bool {
		if slices.ContainsFunc(s.receipts, func(rc *receipt) bool { return rc.verdict == nil }) {
			return false
		}
		if !slices.ContainsFunc(s.receipts, func(rc *receipt) bool { return !rc.Agrees(rc.verdict.Truth) }) {
			g.guard.Learn(s.norms)
		}
		return true
	})
}
