package state

import (
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// unvested returns the ledger account in which a share's pay waits until it vests or is forfeited.
func unvested(job *replicapb.Job, s *replicapb.Share) ledger.Account {
	if s.GetConvicted() {
		return forfeit(job, s.GetPeer())
	}
	return pending(job, s.GetPeer())
}

// Escrow returns the unspent part of a job's budget.
func (tx *Tx) Escrow(job *replicapb.Job) uint64 { return tx.Book.Balance(escrow(job)) }

// Pending returns a peer's pay that has not vested.
func (tx *Tx) Pending(peer string) uint64 { return tx.sum("pending/" + peer + "/") }

func (tx *Tx) sum(prefix string) (total uint64) {
	for _, amount := range tx.Book.BalancesUnder(ledger.Account(prefix)) {
		total += amount
	}
	return total
}

// Forfeited returns the money that convictions have taken from a peer and that nobody has been given yet.
func (tx *Tx) Forfeited(peer string) uint64 {
	return tx.Book.Balance(forfeited(peer)) + tx.sum("forfeit/"+peer+"/")
}

// post moves money for a job. The reason must be unique within that job.
func (tx *Tx) post(job *replicapb.Job, reason string, from, to ledger.Account, amount uint64) {
	tx.move(job.GetStatus().GetId()+"/"+reason, from, to, amount)
}

// move posts a transfer to the ledger under a unique key, and rejects the command if the ledger refuses the posting.
func (tx *Tx) move(key string, from, to ledger.Account, amount uint64) {
	err := tx.Book.Post(ledger.Posting{Key: key, From: from, To: to, Amount: amount, Time: tx.now})
	if errors.Is(err, ledger.ErrRefused) {
		tx.reject(ErrLimit, "%v", err)
	}
	tx.check(err)
}

func (tx *Tx) postAll(job *replicapb.Job, reason string, from, to ledger.Account) {
	tx.post(job, reason, from, to, tx.Book.Balance(from))
}

// fund moves an amount of the owner's money into a job's escrow. In a cluster with play money, whatever the owner lacks
// is minted.
func (tx *Tx) fund(job *replicapb.Job, reason string, amount uint64) {
	owner := Funds(Owner(job))
	if has := tx.Book.Balance(owner); has < amount && tx.Treasury() == nil {
		tx.post(job, "mint/"+reason, ledger.Outside, owner, amount-has)
	} else if has < amount {
		tx.reject(ErrNotYet, "that takes %s XMR, and the account has %s; assay wallet shows where to deposit",
			xmr.Format(amount), xmr.Format(has))
	}
	tx.post(job, reason, owner, escrow(job), amount)
}

// shareReason returns the reason for a posting about one payee's part of a segment. The reason is unique within the
// job, because a position is used again only after a rewind.
func shareReason(verb string, position uint32, segment *replicapb.Segment, payee string) string {
	return fmt.Sprintf("%s/%d.%d/%s", verb, segment.GetRewinds(), position, payee)
}

// pay moves a sealed segment's fee and pay out of the job's escrow.
func (tx *Tx) pay(job *replicapb.Job, position uint32, segment *replicapb.Segment) {
	tx.post(job, shareReason("pay", position, segment, "operator"), escrow(job), fees(job), segment.GetFee())
	for _, s := range segment.GetShares() {
		tx.post(job, shareReason("pay", position, segment, s.GetPeer()), escrow(job), unvested(job, s), s.GetPay())
		tx.notePay(job, segment, s)
	}
}

// vest moves a segment's pending pay to the earnings of those peers that are not convicted.
func (tx *Tx) vest(job *replicapb.Job, position uint32, segment *replicapb.Segment) {
	for _, s := range segment.GetShares() {
		if !s.GetConvicted() {
			peer := s.GetPeer()
			tx.post(job, shareReason("vest", position, segment, peer), pending(job, peer), Earned(peer), s.GetPay())
			tx.noteVesting(job, segment, s)
		}
	}
}

// takeBack returns an abandoned segment's fee and pay to the job's escrow, and records what each honest peer has lost.
func (tx *Tx) takeBack(job *replicapb.Job, position uint32, segment *replicapb.Segment) {
	tx.post(job, shareReason("rewind", position, segment, "operator"), fees(job), escrow(job), segment.GetFee())
	for _, s := range segment.GetShares() {
		tx.post(job, shareReason("rewind", position, segment, s.GetPeer()), unvested(job, s), escrow(job), s.GetPay())
		if !s.GetConvicted() {
			job.Contributors[s.GetPeer()].Loss += s.GetPay()
			tx.noteRewind(job, segment, s)
		}
	}
}

// losses returns the pay that a job's rewinds have taken from peers who are not convicted.
func losses(job *replicapb.Job) (total uint64) {
	for _, c := range job.GetContributors() {
		total += c.GetLoss()
	}
	return total
}

func (tx *Tx) forfeit(job *replicapb.Job, peer string) {
	reason := fmt.Sprintf("forfeit/%s/%d", peer, tx.Peer(peer).GetConvictions())
	tx.postAll(job, reason, pending(job, peer), forfeit(job, peer))
}

// returnForfeited gives a pardoned peer the part of its bond that was not spent on compensation by jobs that have
// ended, and returns the amount.
func (tx *Tx) returnForfeited(p *replicapb.Peer) (amount uint64) {
	amount = tx.Book.Balance(forfeited(p.GetId()))
	tx.giveBack(fmt.Sprintf("pardon/%s/%d", p.GetId(), p.GetConvictions()), forfeited(p.GetId()), p.GetId())
	return amount
}

// giveBack moves the whole balance of a ledger account to a peer's earnings.
func (tx *Tx) giveBack(key string, from ledger.Account, peer string) {
	if amount := tx.Book.Balance(from); amount > 0 {
		tx.move(key, from, Earned(peer), amount)
		tx.updateEarning(peer, tx.now, nil, func(e *assayv1.Earning) { e.Returned += amount })
	}
}

// settle empties the ledger accounts of a job that has ended. Compensation waits until the end, so that none of it goes
// to an accomplice who is caught later.
func (tx *Tx) settle(job *replicapb.Job) {
	peers := slices.Sorted(maps.Keys(job.GetContributors()))
	for _, peer := range peers {
		tx.vestKeptPay(job, peer)
	}
	for _, cheat := range peers {
		tx.compensate(job, cheat, forfeit(job, cheat), tx.Book.Balance(forfeit(job, cheat)), peers)
		if tx.Banned(cheat) {
			tx.postAll(job, "rest/"+cheat, forfeit(job, cheat), forfeited(cheat))
		} else { // the peer has been pardoned
			tx.giveBack(job.GetStatus().GetId()+"/rest/"+cheat, forfeit(job, cheat), cheat)
		}
	}
	// Rounds that were abandoned and never repeated have not been paid for at all, so the escrow pays for them now.
	// Otherwise an owner could download the model, bring about a rewind, and cancel for a full refund.
	if s := job.GetStatus(); s.GetSealedRound() < job.GetHighestRound() {
		tx.compensate(job, "escrow", escrow(job), job.GetHighestSpent()-s.GetSpent(), peers)
		s.Spent = s.GetBudget() - tx.Escrow(job)
	}
	tx.postAll(job, "fee", fees(job), Operator)
	tx.postAll(job, "refund", escrow(job), Funds(Owner(job)))
}

// compensate shares a fund from a ledger account among the peers, in proportion to the pay that rewinds took from each,
// and never beyond that loss.
func (tx *Tx) compensate(job *replicapb.Job, source string, from ledger.Account, fund uint64, peers []string) {
	if fund == 0 {
		return
	}
	claims := make([]uint64, len(peers))
	for i, peer := range peers {
		claims[i] = job.GetContributors()[peer].GetLoss()
	}
	for i, share := range prorate(fund, claims) {
		if peer := peers[i]; share > 0 {
			tx.post(job, "compensate/"+source+"/"+peer, from, Earned(peer), share)
			tx.updateEarning(peer, tx.now, job, func(e *assayv1.Earning) { e.Compensation += share })
			job.GetContributors()[peer].Loss -= share
		}
	}
}

// prorate divides a fund among claims. It meets them in full if the fund is large enough, and otherwise in proportion,
// rounded down.
func prorate(fund uint64, claims []uint64) []uint64 {
	have, total, shares := new(big.Int).SetUint64(fund), new(big.Int), slices.Clone(claims)
	for _, claim := range claims {
		total.Add(total, new(big.Int).SetUint64(claim))
	}
	for i := 0; i < len(claims) && have.Cmp(total) < 0; i++ {
		share := new(big.Int).SetUint64(claims[i])
		shares[i] = share.Div(share.Mul(share, have), total).Uint64()
	}
	return shares
}
