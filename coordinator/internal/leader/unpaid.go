package leader

import (
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// The methods in this file count the tasks that will never be sealed, so that a worker can be told why they were not
// paid. Their callers must hold the job's lock.

// unpaidOf returns a worker's counts of unpaid tasks, for the caller to add to.
func (j *job) unpaidOf(peer string) *assayv1.UnpaidTasks {
	if j.unpaid[peer] == nil {
		j.unpaid[peer] = new(assayv1.UnpaidTasks)
	}
	return j.unpaid[peer]
}

// abandon counts all accepted tasks that are in no seal as abandoned. Call it when the run will close no more segments.
func (r *run) abandon() {
	for peer, worker := range r.standings {
		if worker.openTasks > 0 {
			r.unpaidOf(peer).Abandoned += worker.openTasks
			worker.openTasks = 0
		}
	}
}

// takeUnpaid returns the counts of unpaid tasks to be stored with a segment's seal, and starts new counts. last is set
// for the seal that ends the job. If the seal fails, pass the counts to returnUnpaid.
func (r *run) takeUnpaid(s *segment, last bool) (unpaid map[string]*assayv1.UnpaidTasks) {
	for _, share := range s.GetShares() {
		r.standing(share.GetPeer()).openTasks -= uint64(share.GetTasks())
	}
	if last {
		r.abandon()
	}
	unpaid, r.unpaid = r.unpaid, map[string]*assayv1.UnpaidTasks{}
	return unpaid
}

// returnUnpaid undoes takeUnpaid after a seal has failed.
func (r *run) returnUnpaid(s *segment, unpaid map[string]*assayv1.UnpaidTasks) {
	for _, share := range s.GetShares() {
		r.standing(share.GetPeer()).openTasks += uint64(share.GetTasks())
	}
	for peer, u := range unpaid {
		kept := r.unpaidOf(peer)
		kept.Late += u.GetLate()
		kept.Unusable += u.GetUnusable()
		kept.Abandoned += u.GetAbandoned()
	}
}
