package leader

import (
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// These count the tasks that will never be sealed, so that a worker can be told why. They need the
// job's lock.

func (j *job) unpaidOf(peer string) *assayv1.UnpaidTasks {
	if j.unpaid[peer] == nil {
		j.unpaid[peer] = new(assayv1.UnpaidTasks)
	}
	return j.unpaid[peer]
}

// abandon is for a run that will close no more segments.
func (r *run) abandon() {
	for peer, worker := range r.standings {
		if worker.openTasks > 0 {
			r.unpaidOf(peer).Abandoned += worker.openTasks
			worker.openTasks = 0
		}
	}
}

// takeUnpaid returns the counts for a seal. If that fails, they go to returnUnpaid.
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

func (r *run) returnUnpaid(s *segment, unpaid map[string]*assayv1.UnpaidTasks) {
	for _, share := range s.GetShares() {
		r.standing(share.GetPeer()).openTasks += uint64(share.GetTasks())
	}
	for peer, u := range unpaid {
		kept := r.unpaidOf(peer)
		kept.Late, kept.Unusable, kept.Abandoned = kept.GetLate()+u.GetLate(), kept.GetUnusable()+u.GetUnusable(), kept.GetAbandoned()+u.GetAbandoned()
	}
}
