package state

import (
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/ledger"
)

// A job's money moves through these accounts:
//
//	outside -> owner/ACCOUNT -> escrow/JOB -> pending/PEER/JOB -> earned/PEER
//	                                          forfeit/PEER/JOB -> forfeited/PEER
//
// A rewind moves pay back into escrow, so each round and slot is paid for once.
func funds(account string) ledger.Account {
	if account == FirstAdmin {
		return "owner"
	}
	return ledger.Account("owner/" + account)
}

// LedgerAccounts returns those that hold an account's money.
func (tx *Tx) LedgerAccounts(account string) (own []ledger.Account) {
	for _, job := range tx.ActiveJobsOf(account) {
		own = append(own, escrow(job))
	}
	return append(own, funds(account))
}

func escrow(job *replicapb.Job) ledger.Account {
	return ledger.Account("escrow/" + job.GetStatus().GetId())
}

func earned(peer string) ledger.Account    { return ledger.Account("earned/" + peer) }
func forfeited(peer string) ledger.Account { return ledger.Account("forfeited/" + peer) }

func pending(job *replicapb.Job, peer string) ledger.Account {
	return ledger.Account("pending/" + peer + "/" + job.GetStatus().GetId())
}

func forfeit(job *replicapb.Job, peer string) ledger.Account {
	return ledger.Account("forfeit/" + peer + "/" + job.GetStatus().GetId())
}

// unvested returns the account in which a share's pay waits.
func unvested(job *replicapb.Job, s *replicapb.Share) ledger.Account {
	if s.GetConvicted() {
		return forfeit(job, s.GetPeer())
	}
	return pending(job, s.GetPeer())
}

// Bond returns what a conviction would cost a peer, of its pay for these jobs.
func (tx *Tx) Bond(peer string, jobs []*replicapb.Job) (bond uint64) {
	for _, job := range jobs {
		bond += tx.Book.Balance(pending(job, peer))
	}
	return bond
}

// Forfeited returns what convictions have taken from a peer and nobody has been given
// yet, with these jobs still running.
func (tx *Tx) Forfeited(peer string, jobs []*replicapb.Job) uint64 {
	amount := tx.Book.Balance(forfeited(peer))
	for _, job := range jobs {
		amount += tx.Book.Balance(forfeit(job, peer))
	}
	return amount
}

// Earned returns what a peer has earned for good.
func (tx *Tx) Earned(peer string) uint64 { return tx.Book.Balance(earned(peer)) }

// post moves money for a job. The reason must be unique within that job.
func (tx *Tx) post(job *replicapb.Job, reason string, from, to ledger.Account, amount uint64) {
	tx.move(job.GetStatus().GetId()+"/"+reason, from, to, amount)
}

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

// fund puts a job's budget into escrow. The money is play money, so what the owner
// lacks is simply made.
func (tx *Tx) fund(job *replicapb.Job) {
	budget, owner := job.GetStatus().GetBudget(), funds(Owner(job))
	tx.post(job, "mint", ledger.Outside, owner, budget-min(budget, tx.Book.Balance(owner)))
	tx.post(job, "escrow", owner, escrow(job), budget)
}

// shareReason is unique because a position is used again only after a rewind.
func shareReason(verb string, position uint32, segment *replicapb.Segment, share *replicapb.Share) string {
	return fmt.Sprintf("%s/%d.%d/%s", verb, segment.GetRewinds(), position, share.GetPeer())
}

func (tx *Tx) pay(job *replicapb.Job, position uint32, segment *replicapb.Segment) {
	for _, s := range segment.GetShares() {
		tx.post(job, shareReason("pay", position, segment, s), escrow(job), unvested(job, s), s.GetPay())
	}
}

func (tx *Tx) vest(job *replicapb.Job, position uint32, segment *replicapb.Segment) {
	for _, s := range segment.GetShares() {
		if !s.GetConvicted() {
			tx.post(job, shareReason("vest", position, segment, s), pending(job, s.GetPeer()), earned(s.GetPeer()), s.GetPay())
		}
	}
}

func (tx *Tx) takeBack(job *replicapb.Job, position uint32, segment *replicapb.Segment) {
	for _, s := range segment.GetShares() {
		tx.post(job, shareReason("rewind", position, segment, s), unvested(job, s), escrow(job), s.GetPay())
		if !s.GetConvicted() {
			job.Contributors[s.GetPeer()].Loss += s.GetPay()
		}
	}
}

func (tx *Tx) forfeit(job *replicapb.Job, peer string) {
	tx.postAll(job, fmt.Sprintf("forfeit/%s/%d", peer, tx.Peer(peer).GetConvictions()), pending(job, peer), forfeit(job, peer))
}

// restore gives a pardoned peer what jobs that have ended left of its bond.
func (tx *Tx) restore(p *replicapb.Peer) (amount uint64) {
	amount = tx.Book.Balance(forfeited(p.GetId()))
	tx.move(fmt.Sprintf("pardon/%s/%d", p.GetId(), p.GetConvictions()), forfeited(p.GetId()), earned(p.GetId()), amount)
	return amount
}

// settle empties the accounts of a job that has ended. Compensation waits until
// now, so that none goes to an accomplice who is caught later.
func (tx *Tx) settle(job *replicapb.Job) {
	peers := slices.Sorted(maps.Keys(job.GetContributors()))
	var wronged []string
	for _, peer := range peers {
		if job.GetContributors()[peer].GetLoss() > 0 {
			wronged = append(wronged, peer)
		}
	}
	for _, cheat := range peers {
		tx.compensate(job, cheat, wronged)
		rest := forfeited(cheat)
		if !tx.Banned(cheat) { // it has been pardoned
			rest = earned(cheat)
		}
		tx.postAll(job, "rest/"+cheat, forfeit(job, cheat), rest)
	}
	tx.postAll(job, "refund", escrow(job), funds(Owner(job)))
}

// compensate shares a forfeited bond among the wronged, in proportion to the pay
// that rewinds took from them, and never beyond it.
func (tx *Tx) compensate(job *replicapb.Job, cheat string, wronged []string) {
	bond, losses := new(big.Int).SetUint64(tx.Book.Balance(forfeit(job, cheat))), new(big.Int)
	if bond.Sign() == 0 {
		return
	}
	for _, peer := range wronged {
		losses.Add(losses, new(big.Int).SetUint64(job.GetContributors()[peer].GetLoss()))
	}
	for _, peer := range wronged {
		c := job.GetContributors()[peer]
		share := new(big.Int).SetUint64(c.GetLoss())
		if bond.Cmp(losses) < 0 {
			share.Div(share.Mul(share, bond), losses)
		}
		tx.post(job, "compensate/"+cheat+"/"+peer, forfeit(job, cheat), earned(peer), share.Uint64())
		c.Loss -= share.Uint64()
	}
}
