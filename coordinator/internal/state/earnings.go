package state

import (
	"maps"
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Earning records summarise the ledger's postings for a peer, by day and by job. Pay is counted on the day when its
// segment was sealed, whenever it later vests or is taken back.

func (tx *Tx) updateEarning(peer string, when time.Time, job *replicapb.Job, change func(e *assayv1.Earning)) {
	day, id := when.UTC().Format(time.DateOnly), job.GetStatus().GetId()
	key := peer + "/" + day + "/" + id
	e := decode[assayv1.Earning](tx, tx.getRaw(earningsBucket, key))
	if e == nil {
		e = &assayv1.Earning{Day: day, JobId: id, Unpaid: new(assayv1.UnpaidTasks)}
	}
	change(e)
	tx.put(earningsBucket, key, e)
}

// Earnings returns a page of at most `most` of a peer's earning records, the newest day first, and the token of the
// next page.
func (tx *Tx) Earnings(peer, page string, most int) (earnings []*assayv1.Earning, next string) {
	for key, value := range tx.backward(earningsBucket, peer+"/", page) {
		if len(earnings) == most {
			return earnings, page
		}
		earnings, page = append(earnings, decode[assayv1.Earning](tx, value)), string(key[len(peer)+1:])
	}
	return earnings, ""
}

func tasksOf(s *replicapb.Share) uint64 {
	return uint64(s.GetTasks()) + uint64(s.GetVerified()) + uint64(s.GetDropped())
}

// take subtracts an amount and stops at zero, because a segment may have been sealed without an earning record.
func take(from *uint64, amount uint64) { *from -= min(*from, amount) }

func (tx *Tx) notePay(job *replicapb.Job, segment *replicapb.Segment, s *replicapb.Share) {
	tx.updateEarning(s.GetPeer(), segment.GetSealTime().AsTime(), job, func(e *assayv1.Earning) {
		e.Tasks += tasksOf(s)
		e.Pending += s.GetPay()
	})
	if s.GetConvicted() {
		tx.noteForfeit(job, segment, s)
	}
}

func (tx *Tx) noteVesting(job *replicapb.Job, segment *replicapb.Segment, s *replicapb.Share) {
	tx.updateEarning(s.GetPeer(), segment.GetSealTime().AsTime(), job, func(e *assayv1.Earning) {
		take(&e.Pending, s.GetPay())
		e.Vested += s.GetPay()
	})
}

func (tx *Tx) noteRewind(job *replicapb.Job, segment *replicapb.Segment, s *replicapb.Share) {
	tx.updateEarning(s.GetPeer(), segment.GetSealTime().AsTime(), job, func(e *assayv1.Earning) {
		take(&e.Pending, s.GetPay())
		take(&e.Tasks, tasksOf(s))
		e.Rewound += s.GetPay()
		e.Unpaid.Abandoned += tasksOf(s)
	})
}

func (tx *Tx) noteForfeit(job *replicapb.Job, segment *replicapb.Segment, s *replicapb.Share) {
	tx.updateEarning(s.GetPeer(), segment.GetSealTime().AsTime(), job, func(e *assayv1.Earning) {
		take(&e.Pending, s.GetPay())
		take(&e.Tasks, tasksOf(s))
		e.Forfeited += s.GetPay()
		e.Unpaid.Convicted += tasksOf(s)
	})
}

// noteUnpaid counts tasks that were never sealed.
func (tx *Tx) noteUnpaid(job *replicapb.Job, unpaid map[string]*assayv1.UnpaidTasks) {
	for _, peer := range slices.Sorted(maps.Keys(unpaid)) {
		tx.updateEarning(peer, tx.now, job, func(e *assayv1.Earning) {
			if u := unpaid[peer]; tx.Banned(peer) {
				e.Unpaid.Convicted += u.GetLate() + u.GetUnusable() + u.GetAbandoned()
			} else {
				e.Unpaid.Late += u.GetLate()
				e.Unpaid.Unusable += u.GetUnusable()
				e.Unpaid.Abandoned += u.GetAbandoned()
			}
		})
	}
}
