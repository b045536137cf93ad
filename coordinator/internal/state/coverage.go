package state

import (
	"math"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// coverageVersion is the version of the cluster from which each job's status counts the recomputed tasks in its model.
const coverageVersion = 4

// coverageOf returns how many tasks a segment has, and how many of them were recomputed.
func coverageOf(segment *replicapb.Segment) (tasks, recomputed uint64) {
	for _, share := range segment.GetShares() {
		tasks += uint64(share.GetTasks())
		recomputed += uint64(share.GetTasks() - share.GetUnaudited())
	}
	return tasks, recomputed
}

// addCoverage counts a segment that joins a job's model. A job has no count until the cluster has coverageVersion.
func addCoverage(job *replicapb.Job, segment *replicapb.Segment) {
	if c := job.GetStatus().GetCoverage(); c != nil {
		tasks, recomputed := coverageOf(segment)
		c.Tasks, c.Recomputed = c.GetTasks()+tasks, c.GetRecomputed()+recomputed
	}
}

// subtractCoverage undoes addCoverage for a segment that a rewind abandons.
func subtractCoverage(job *replicapb.Job, segment *replicapb.Segment) {
	if c := job.GetStatus().GetCoverage(); c != nil {
		tasks, recomputed := coverageOf(segment)
		c.Tasks, c.Recomputed = c.GetTasks()-tasks, c.GetRecomputed()-recomputed
	}
}

// countEarlierCoverage gives a count to each job that an earlier release stored. It reads every segment, so it runs
// only once, as the cluster reaches coverageVersion.
func (tx *Tx) countEarlierCoverage() {
	for job := range tx.JobsBefore(math.MaxUint64) {
		if job.GetRemoved() {
			continue
		}
		job.Status.Coverage = new(assayv1.Coverage)
		for position := range job.GetSegments() {
			addCoverage(job, tx.Segment(job, position))
		}
		tx.putJob(job)
	}
}
