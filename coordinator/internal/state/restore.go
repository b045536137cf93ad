package state

import (
	"fmt"
	"strings"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/ledger"
)

func (tx *Tx) applyRestored() {
	if tx.Treasury() != nil {
		tx.updateTreasury(func(t *replicapb.Treasury) { t.Reconciling = true })
	}
}

// sourcesOf returns the ledger accounts in which a backup may hold the money that was later paid out from an account.
// It returns nil for an account that no payout comes from.
func sourcesOf(account ledger.Account) []ledger.Account {
	if peer, ok := Earner(account); ok {
		return []ledger.Account{account, Unbonding(peer)}
	} else if holder, ok := strings.CutPrefix(string(account), withdrawalPrefix); ok {
		return []ledger.Account{account, ledger.Account(holder)}
	} else if strings.HasPrefix(string(account), string(Stake(""))) {
		return []ledger.Account{account}
	}
	return nil
}

// applyBookPayout enters a payout that the wallet made after the backup. It returns the amount that the operator bears,
// which paid for work that the restored ledger never saw.
func (tx *Tx) applyBookPayout(c *replicapb.BookPayout) (loss uint64) {
	if !tx.Treasury().GetReconciling() || tx.Booked(c.GetTxid()) || c.GetOutlay() == 0 {
		tx.reject(ErrNotYet, "the wallet is not known to have sent a transaction %.64q that the books lack; "+
			"see assay payouts status", c.GetTxid())
		return 0
	}
	if c.GetEntry() != nil {
		return tx.bookEntry(c.GetEntry())
	}
	// A command without a journal entry comes from the log of version 1 of the cluster.
	loss = c.GetOutlay()
	for i, charge := range c.GetCharges() {
		sources, due := sourcesOf(ledger.Account(charge.GetAccount())), min(charge.GetAmount(), loss)
		if sources == nil {
			tx.reject(ErrNotFound, "%.64q is no account that a payout comes from; "+
				"those start with earned/, withdrawal/ or stake/", charge.GetAccount())
			return 0
		}
		for j, source := range sources {
			part := min(due, tx.Book.Balance(source))
			tx.move(fmt.Sprintf("booked/%s/%d/%d", c.GetTxid(), i, j), source, ledger.Outside, part)
			due, loss = due-part, loss-part
			if part > 0 {
				tx.countPaid(&replicapb.Payment{Account: string(source), Amount: part}, add)
			}
		}
	}
	if has := tx.Book.Balance(Operator); has < loss {
		tx.reject(ErrNotYet, "the operator is to bear %s XMR of it, and has %s; "+
			"charge its payees, or send the rest to the wallet's main address", xmr.Format(loss), xmr.Format(has))
		return 0
	}
	tx.move("booked/"+c.GetTxid(), Operator, ledger.Outside, loss)
	tx.putRaw(batchesBucket, "txid/"+c.GetTxid(), []byte{txBooked})
	return loss
}

func (tx *Tx) applyReconciled() {
	tx.updateTreasury(func(t *replicapb.Treasury) {
		if tx.Version() > 1 {
			t.Paused, t.AwaitsAdmin = true, true
			for ; t.GetAssigned() < t.GetAddresses(); t.Assigned++ {
				tx.holdAddress(tx.Address(t.GetAssigned()))
			}
		}
		for own := tx.AddressOf(Operator); own != nil && t.GetAssigned() < t.GetAddresses(); t.Assigned++ {
			spare := tx.Address(t.GetAssigned())
			spare.Holder = string(Operator)
			tx.putAddress(spare)
			tx.putAddress(own) // this stays the address that the operator is shown
		}
		t.Reconciling = false
	})
}

func (tx *Tx) applyPausePayouts(c *replicapb.PausePayouts) {
	tx.updateTreasury(func(t *replicapb.Treasury) {
		t.Paused = c.GetPaused()
		t.AwaitsAdmin = t.GetAwaitsAdmin() && c.GetPaused()
	})
}
