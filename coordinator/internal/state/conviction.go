package state

import (
	"math"
	"slices"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/jobspec"
)

func (tx *Tx) applyConvict(c *replicapb.Convict) {
	peer := c.GetPeer()
	if tx.Banned(peer) {
		return
	}
	tx.updatePeer(peer, c.GetRole(), func(p *replicapb.Peer) { p.Evidence = c.GetEvidence() })
	for job := range tx.JobsBefore(math.MaxUint64) {
		status := job.GetStatus()
		touched := slices.Contains(c.GetTouchedJobs(), status.GetId())
		if !touched && job.GetContributors()[peer] == nil && status.GetId() != c.GetEvidence().GetTask().GetJobId() {
			continue
		}
		status.Convicted = append(status.Convicted, peer)
		if !jobspec.Ended(status) {
			tx.forfeit(job, peer)
			if first := tx.firstSuspectSegment(job); heals(job) && (touched || first < job.GetSegments()) {
				tx.rewind(job, first)
			}
		}
		status.SuspectTasks = 0
		for position := range job.GetSegments() {
			status.SuspectTasks += tx.suspectTasks(tx.Segment(job, position))
		}
		tx.putJob(job)
	}
}

// suspectTasks counts the tasks of convicted workers that nobody in good standing
// has recomputed. So a colluding verifier's word falls with its conviction, in
// whichever order the two are caught, while a verifier that only accuses the honest
// costs them no work.
func (tx *Tx) suspectTasks(segment *replicapb.Segment) (tasks uint64) {
	for _, share := range segment.GetShares() {
		if !tx.Banned(share.GetPeer()) {
			continue
		}
		tasks += uint64(share.GetUnaudited())
		for verifier, n := range share.GetVouched() {
			if tx.Banned(verifier) {
				tasks += uint64(n)
			}
		}
	}
	return tasks
}

// firstSuspectSegment looks within the heal window. With no suspect there, it
// returns the number of segments.
func (tx *Tx) firstSuspectSegment(job *replicapb.Job) uint32 {
	position := job.GetVestedSegments()
	for position < job.GetSegments() && tx.suspectTasks(tx.Segment(job, position)) == 0 {
		position++
	}
	return position
}

// rewind abandons all but the first keep segments, and whatever is not sealed.
func (tx *Tx) rewind(job *replicapb.Job, keep uint32) {
	for position := keep; position < job.GetSegments(); position++ {
		tx.takeBack(job, position, tx.Segment(job, position))
		tx.delete(segmentsBucket, segmentKey(job, position))
	}
	job.Segments = keep
	job.Status.Rewinds++
	tx.showLastSegment(job)
}

func (tx *Tx) applyRerun(c *replicapb.Rerun) {
	if job := tx.current(c.GetJobId(), c.GetRewinds()); job != nil {
		job.ScrutinyRounds = c.GetRound() + 1
		tx.rewind(job, job.GetVestedSegments())
		tx.putJob(job)
	}
}
