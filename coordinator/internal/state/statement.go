package state

import (
	"iter"
	"math"
	"strconv"
	"strings"

	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// This file reads the ledger in the ways in which a payee wants to see it. No command depends on it.

// postings yields the postings to and from a ledger account, the newest first.
func (tx *Tx) postings(account ledger.Account) iter.Seq[ledger.Entry] {
	const pageSize = 100
	return func(yield func(ledger.Entry) bool) {
		for before := uint64(math.MaxUint64); ; {
			page, err := tx.Book.History(account, before, pageSize)
			tx.check(err)
			for _, p := range page {
				if before = p.Number; !yield(p) {
					return
				}
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}

// LifetimeEarnings splits all that has ever vested for a peer, paid out or not. earned is its pay and its compensation,
// and returned is its own stake or bond that has come back to it.
func (tx *Tx) LifetimeEarnings(peer string) (earned, returned uint64) {
	record := tx.Peer(peer)
	// A list of all peers cannot afford to read every earning of those that can have had nothing returned.
	if record.GetConvictions() > 0 || record.GetUnbondTime() != nil || tx.AddressOf(Stake(peer)) != nil {
		returned = tx.returned(peer)
	}
	earned = tx.Book.Balance(Earned(peer)) + record.GetPaid() + record.GetPayoutFees()
	take(&earned, returned)
	return earned, returned
}

// VestedByJob says which jobs the money that is vested for a peer, and in no payout yet, has come from. Payouts take
// the money that vested first. The empty id stands for money that belongs to no job.
func (tx *Tx) VestedByJob(peer string) map[string]uint64 {
	account, byJob := Earned(peer), map[string]uint64{}
	left := tx.Book.Balance(account)
	for p := range tx.postings(account) {
		first, rest, _ := strings.Cut(p.Key, "/")
		if left == 0 {
			break
		} else if p.To != account || first == "void" { // A void payout gives back money that had vested before.
			continue
		}
		if !strings.HasPrefix(rest, "vest/") && !strings.HasPrefix(rest, "compensate/") {
			first = ""
		}
		part := min(p.Amount, left)
		byJob[first], left = byJob[first]+part, left-part
	}
	return byJob
}

// WithdrawalPayouts returns the payout that has carried each of a holder's withdrawals, by the number of the
// withdrawal's posting. It looks at the postings from the number oldest on. A withdrawal that goes out in parts has its
// first payout, and one that waits or was cancelled has none.
func (tx *Tx) WithdrawalPayouts(holder ledger.Account, oldest uint64) map[uint64]*assayv1.Payout {
	aside, carried := Withdrawal(holder), map[uint64]*assayv1.Payout{}
	var next *assayv1.Payout // the first payout after the present posting
	for p := range tx.postings(aside) {
		parts := append(strings.Split(p.Key, "/"), "")
		if p.Number < oldest {
			break
		}
		switch parts[0] {
		case "withdrawal":
			carried[p.Number] = next
		case "cancelled-withdrawal":
			next = nil
		case "payout":
			batch, _ := strconv.ParseUint(parts[1], 10, 64) // charge has written the number
			for payout := range tx.PayoutsBefore(aside, batch+1) {
				if payout.GetState() != Void {
					next = payout
				}
				break
			}
		}
	}
	return carried
}
