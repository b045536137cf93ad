package state

import (
	"fmt"
	"strings"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Bond returns the amount that a peer is sure to lose if it cheats now and is convicted: its stake and its pending pay.
// Money that is unbonding does not count, since it may be gone by then.
func (tx *Tx) Bond(peer string) uint64 { return tx.Book.Balance(Stake(peer)) + tx.Pending(peer) }

func (tx *Tx) applyUnstake(c *replicapb.Unstake) (amount uint64) {
	peer := c.GetPeer()
	amount = tx.availableAmount(Stake(peer), c.GetAmount())
	tx.move(fmt.Sprint("unstake/", tx.index), Stake(peer), Unbonding(peer), amount)
	tx.updatePeer(peer, assayv1.Role_ROLE_UNSPECIFIED, func(p *replicapb.Peer) { p.UnbondTime = c.GetUnbondTime() })
	return amount
}

// Unbonded returns the peers whose unbonding is over.
func (tx *Tx) Unbonded(now time.Time) (peers []string) {
	for account := range tx.Book.BalancesUnder(unbondingPrefix) {
		if peer := strings.TrimPrefix(string(account), unbondingPrefix); tx.isUnbonded(peer, now) {
			peers = append(peers, peer)
		}
	}
	return peers
}

// isUnbonded reports whether a peer's unbonding is over. Its time must have passed, and no work that the stake backed
// may still be in a heal window. Time alone is not enough, because a heal window is counted in rounds and may last for
// any time.
func (tx *Tx) isUnbonded(peer string, now time.Time) bool {
	end := tx.Peer(peer).GetUnbondTime().AsTime()
	if now.Before(end) {
		return false
	}
	for _, job := range tx.ActiveJobs() {
		if job.GetContributors()[peer] == nil {
			continue
		}
		for position := job.GetVestedSegments(); position < job.GetSegments(); position++ {
			if s := tx.Segment(job, position); shareOf(s, peer) != nil && s.GetSealTime().AsTime().Before(end) {
				return false
			}
		}
	}
	return true
}

func (tx *Tx) applyUnbond(c *replicapb.Unbond) {
	if !tx.isUnbonded(c.GetPeer(), tx.now) {
		tx.reject(ErrStale, "%s is still unbonding", c.GetPeer())
	}
	tx.giveBack(fmt.Sprint("unbond/", tx.index), Unbonding(c.GetPeer()), c.GetPeer())
}

// A damage is the pay that a conviction's rewind cost other peers in one job, beyond what the cheat's forfeited pay in
// that job covers.
type damage struct {
	job    *replicapb.Job
	amount uint64
}

// slash takes a cheat's stake, including the part that is unbonding. Each job that the cheat damaged holds as much of
// the stake as it needs for compensation, until the job ends.
func (tx *Tx) slash(peer string, damages []damage) {
	reason := fmt.Sprintf("slash/%s/%d", peer, tx.Peer(peer).GetConvictions())
	tx.move(reason+"/unbonding", Unbonding(peer), Stake(peer), tx.Book.Balance(Unbonding(peer)))
	claims := make([]uint64, len(damages))
	for i, d := range damages {
		claims[i] = d.amount
	}
	for i, share := range prorate(tx.Book.Balance(Stake(peer)), claims) {
		tx.post(damages[i].job, reason, Stake(peer), forfeit(damages[i].job, peer), share)
	}
	tx.move(reason, Stake(peer), forfeited(peer), tx.Book.Balance(Stake(peer)))
}
