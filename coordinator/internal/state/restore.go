package state

import (
	"fmt"
	"strings"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/xmr"
	"github.com/assay/assay/ledger"
)

func (tx *Tx) applyRestored() {
	if tx.Treasury() != nil {
		tx.updateTreasury(func(t *replicapb.Treasury) { t.Reconciling = true })
	}
}

// applyBookPayout returns what the operator bears: work that was paid for, and that these books never saw.
func (tx *Tx) applyBookPayout(c *replicapb.BookPayout) (loss uint64) {
	if !tx.Treasury().GetReconciling() || tx.IsBatch(c.GetTxid()) || c.GetOutlay() == 0 {
		tx.reject(ErrNotYet, "the wallet is not known to have sent a transaction %.64q that the books lack; see assay payouts status", c.GetTxid())
		return 0
	}
	loss = c.GetOutlay()
	for i, charge := range c.GetCharges() {
		from := ledger.Account(charge.GetAccount())
		if _, earned := Earner(from); !earned && !strings.HasPrefix(string(from), withdrawalPrefix) {
			tx.reject(ErrNotFound, "%.64q is no account that payouts are made from; those start with %s or %s", from, earnedPrefix, withdrawalPrefix)
			return 0
		}
		// A withdrawal may have been asked for after the backup, which then has the money where it was before.
		sources, due := []ledger.Account{from}, min(charge.GetAmount(), loss)
		if holder, ok := strings.CutPrefix(string(from), withdrawalPrefix); ok {
			sources = append(sources, ledger.Account(holder))
		}
		for j, source := range sources {
			part := min(due, tx.Book.Balance(source))
			tx.move(fmt.Sprintf("booked/%s/%d/%d", c.GetTxid(), i, j), source, ledger.Outside, part)
			if due, loss = due-part, loss-part; part > 0 {
				tx.countPaid(&replicapb.Payment{Account: string(source), Amount: part}, func(total *uint64, amount uint64) { *total += amount })
			}
		}
	}
	if has := tx.Book.Balance(Operator); has < loss {
		tx.reject(ErrNotYet, "the operator is to bear %s XMR of it, and has %s; charge its payees, or send the rest to the wallet's main address", xmr.Format(loss), xmr.Format(has))
		return 0
	}
	tx.move("booked/"+c.GetTxid(), Operator, ledger.Outside, loss)
	tx.putRaw(batchesBucket, "txid/"+c.GetTxid(), []byte{1})
	return loss
}

func (tx *Tx) applyReconciled() {
	tx.updateTreasury(func(t *replicapb.Treasury) {
		for own := tx.AddressOf(Operator); own != nil && t.GetAssigned() < t.GetAddresses(); t.Assigned++ {
			spare := tx.Address(t.GetAssigned())
			spare.Holder = string(Operator)
			tx.putAddress(spare)
			tx.putAddress(own) // it stays the one that the operator is shown
		}
		t.Reconciling = false
	})
}
