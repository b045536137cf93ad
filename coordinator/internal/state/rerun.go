package state

import (
	"fmt"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
)

// A job that diverges repeats its heal window with every task audited. Nobody is known to have cheated in that case,
// and the owner's settings are the likelier cause, so the peers keep their pay for the abandoned segments. This kept
// pay stays pending until the job ends, since the rerun may yet convict the peer that earned it.

// keepPay takes the pay of a segment that is about to be abandoned out of the rewind's reach.
func (tx *Tx) keepPay(job *replicapb.Job, position uint32) {
	segment := tx.Segment(job, position)
	var forfeits []*replicapb.Share
	for _, s := range segment.GetShares() {
		if s.GetConvicted() {
			forfeits = append(forfeits, s)
			continue
		}
		kept := keptOn(job.GetContributors()[s.GetPeer()], segment)
		kept.Pay += s.GetPay()
		kept.Tasks += uint32(tasksOf(s))
	}
	segment.Shares, segment.Fee = forfeits, 0
	tx.put(segmentsBucket, segmentKey(job, position), segment)
}

// keptOn returns a contributor's record of kept pay for the day on which a segment was sealed, and adds the record if
// there is none. Earnings are reported by the day.
func keptOn(c *replicapb.Contributor, segment *replicapb.Segment) *replicapb.KeptPay {
	day := segment.GetSealTime().AsTime().Truncate(24 * time.Hour)
	for _, kept := range c.GetKept() {
		if kept.GetSealTime().AsTime().Truncate(24 * time.Hour).Equal(day) {
			return kept
		}
	}
	kept := &replicapb.KeptPay{SealTime: segment.GetSealTime()}
	c.Kept = append(c.Kept, kept)
	return kept
}

// asShare converts kept pay into the segment and share that the functions for earning records take.
func asShare(peer string, kept *replicapb.KeptPay) (*replicapb.Segment, *replicapb.Share) {
	share := &replicapb.Share{Peer: peer, Pay: kept.GetPay(), Tasks: kept.GetTasks()}
	return &replicapb.Segment{SealTime: kept.GetSealTime()}, share
}

// vestKeptPay moves a peer's kept pay to its earnings, once the job has ended.
func (tx *Tx) vestKeptPay(job *replicapb.Job, peer string) {
	for i, kept := range job.GetContributors()[peer].GetKept() {
		tx.post(job, fmt.Sprintf("vest/kept.%d/%s", i, peer), pending(job, peer), Earned(peer), kept.GetPay())
		segment, share := asShare(peer, kept)
		tx.noteVesting(job, segment, share)
	}
	job.GetContributors()[peer].Kept = nil
}

// noteKeptPayForfeit updates a convicted peer's earning records to show that its kept pay is forfeited with the rest of
// its pending pay.
func (tx *Tx) noteKeptPayForfeit(job *replicapb.Job, peer string) {
	for _, kept := range job.GetContributors()[peer].GetKept() {
		segment, share := asShare(peer, kept)
		tx.noteForfeit(job, segment, share)
	}
}
