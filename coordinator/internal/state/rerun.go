package state

import (
	"fmt"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
)

// A job that diverges repeats its heal window with every task audited. Nobody is known to have cheated then, and the
// owner's settings are the likelier cause. So the pay for the abandoned segments is kept. It stays pending until the
// job ends, since the rerun may yet convict its earner.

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

// keptOn returns a contributor's record for the day of a segment, since earnings are told by the day.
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

// asShare spells kept pay as the records of earnings take it.
func asShare(peer string, kept *replicapb.KeptPay) (*replicapb.Segment, *replicapb.Share) {
	share := &replicapb.Share{Peer: peer, Pay: kept.GetPay(), Tasks: kept.GetTasks()}
	return &replicapb.Segment{SealTime: kept.GetSealTime()}, share
}

// vestKeptPay is for a job that has ended.
func (tx *Tx) vestKeptPay(job *replicapb.Job, peer string) {
	for i, kept := range job.GetContributors()[peer].GetKept() {
		tx.post(job, fmt.Sprintf("vest/kept.%d/%s", i, peer), pending(job, peer), Earned(peer), kept.GetPay())
		segment, share := asShare(peer, kept)
		tx.noteVesting(job, segment, share)
	}
	job.GetContributors()[peer].Kept = nil
}

// noteKeptPayForfeit tells a convicted peer that its kept pay goes with the rest of what is pending.
func (tx *Tx) noteKeptPayForfeit(job *replicapb.Job, peer string) {
	for _, kept := range job.GetContributors()[peer].GetKept() {
		segment, share := asShare(peer, kept)
		tx.noteForfeit(job, segment, share)
	}
}
