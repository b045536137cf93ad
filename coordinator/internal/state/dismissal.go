package state

import (
	"slices"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// applyDismiss shuts a peer out of one job, and rewinds the job to before the peer's first task in the heal window that
// no referee recomputed. Nothing has been proved against the peer, so it keeps its key and its bond.
func (tx *Tx) applyDismiss(c *replicapb.Dismiss) {
	job, peer := tx.Job(c.GetJobId()), c.GetPeer()
	if job == nil || jobinfo.Ended(job.GetStatus()) || slices.Contains(job.GetDismissed(), peer) {
		return
	}
	incident := &assayv1.Incident{
		PeerId: peer, Task: c.GetTask(), Dismissed: true,
		Round: max(job.GetStatus().GetSealedRound(), c.GetTask().GetRound()),
	}
	keep := job.GetVestedSegments()
	for ; keep < job.GetSegments(); keep++ {
		s := shareOf(tx.Segment(job, keep), peer)
		if s.GetUnaudited() > 0 || len(s.GetVouched()) > 0 || len(s.GetConfirmed()) > 0 {
			break
		}
	}
	tx.rewind(job, keep)
	job.Dismissed, job.Defrauded = append(job.Dismissed, peer), true
	tx.noteIncident(job, incident, true)
	tx.putJob(job)
}
