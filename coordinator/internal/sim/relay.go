package sim

import (
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
)

// fetch gets a result's update from its worker.
func (j *runningJob) fetch(result *jobrun.Result) {
	l, a := j.leader, result.Handle.(*assignment)
	require(!a.fetched && j.postings[result.Task] != nil, SoundEffects, "an update is fetched twice, or too late")
	a.fetched = true
	if !result.Held {
		return
	}
	const patience = 3 * time.Second
	delay := l.latency()
	if l.fault("a worker never brings the update that it holds", 0.3) {
		delay = 1000 * time.Hour
	}
	if delay > patience {
		l.later(patience, func() { j.step(jobrun.Overdue{Result: result}) })
	}
	l.later(delay, func() {
		if a.session.over {
			j.step(jobrun.Uploaded{Result: result, Err: errBroken})
		} else {
			j.step(l.upload(result))
		}
	})
}

// sum stands in for a relay's sum of a bucket, and for the check of its workers' tags.
func (j *runningJob) sum(e jobrun.Sum) jobrun.Summed {
	l, answer := j.leader, jobrun.Summed{Bucket: e.Bucket, SquaredNorm: 1}
	challenge := codec.Challenge(blob.Sum([]byte(l.now.String())))
	silent := l.fault("a relay falls silent", 1)
	good := !silent && !l.fault("a relay spoils a sum", 1)
	var gradients []blob.Hash
	for _, result := range e.Results {
		a, receipt := result.Handle.(*assignment), result.Receipt
		gradient := a.update
		if a.act == mistags {
			gradient, a.session.lied = blob.Sum(slices.Concat(gradient[:], []byte("mistagged"))), true
		}
		if a.session.over {
			good = false
		} else if !silent {
			receipt = tagged(receipt, gradient, &challenge)
		}
		answer.Receipts, gradients = append(answer.Receipts, receipt), append(gradients, gradient)
	}
	if good {
		l.report.Outcomes["a relay's sum is used"]++
		for _, gradient := range gradients {
			answer.Updates = append(answer.Updates, l.newTensor(gradient))
		}
	}
	return answer
}
