package state

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"strings"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Booking enters into the ledger a payout that the wallet has made and that a restored ledger has lost. The ledger may
// not hold the payee's money in the account that the payout took it from, so a booking first gathers the money there.
// The operator makes up what is missing. Some of the missing money may still reach the payee, such as pending pay or a
// refund. That part is an advance, which the payee repays to the operator.

// advancePrefix, followed by a payee's ledger account, is a key in the meta bucket. The value is the payee's advance in
// piconero.
const advancePrefix = "advance/"

// A transfer is one step of gathering a payee's money.
type transfer struct {
	from   ledger.Account
	amount uint64
}

// A gathering says where the money for one payment of a lost payout comes from.
type gathering struct {
	transfers []transfer
	// missing is the amount that the operator makes up, and advance is the part of it that the payee repays.
	missing, advance uint64
}

// JournalEntry returns the record from which a restored ledger that has lost this batch could book it.
func (tx *Tx) JournalEntry(b *replicapb.Batch) *replicapb.JournalEntry {
	entry := &replicapb.JournalEntry{Returned: map[string]uint64{}, Batch: &replicapb.Batch{
		Number: b.GetNumber(), Time: b.GetTime(), Payments: b.GetPayments(), Fee: b.GetFee(),
		Txid: b.GetTxid(), TxKey: b.GetTxKey(), KeyImages: b.GetKeyImages(),
	}}
	for _, p := range b.GetPayments() {
		if peer, isEarnings := Earner(ledger.Account(p.GetAccount())); isEarnings {
			entry.Returned[peer] = tx.returned(peer)
		}
	}
	return entry
}

// returned is the total that has ever moved from a peer's bond to its earnings.
func (tx *Tx) returned(peer string) (total uint64) {
	earnings, _ := tx.Earnings(peer, "", math.MaxInt)
	for _, e := range earnings {
		total += e.GetReturned()
	}
	return total
}

// drawOn plans transfers that take up to an amount from the accounts, in the order given. It also returns how much of
// the amount the accounts lack.
func (tx *Tx) drawOn(amount uint64, accounts ...ledger.Account) (transfers []transfer, lack uint64) {
	for _, account := range accounts {
		part := min(amount, tx.Book.Balance(account))
		transfers = append(transfers, transfer{account, part})
		amount -= part
	}
	return transfers, amount
}

// gather plans where the money for one payment of a journal entry comes from. It changes nothing.
func (tx *Tx) gather(entry *replicapb.JournalEntry, p *replicapb.Payment) (g gathering) {
	account, charge := ledger.Account(p.GetAccount()), p.GetAmount()+p.GetFee()
	g.missing = charge - min(charge, tx.Book.Balance(account))
	peer, isEarnings := Earner(account)
	holder, isWithdrawal := strings.CutPrefix(p.GetAccount(), withdrawalPrefix)
	switch {
	case account == Operator:
		g.missing = charge
	case isEarnings:
		// The journal records how much of the peer's stake had joined its earnings. An entry made from an admin's
		// charges does not.
		unstaked := min(g.missing, tx.Book.Balance(Unbonding(peer)))
		if returned, known := entry.GetReturned()[peer]; known {
			unstaked = returned - min(returned, tx.returned(peer))
		}
		var lack uint64
		g.transfers, lack = tx.drawOn(unstaked, Unbonding(peer), Stake(peer), forfeited(peer))
		take(&g.missing, unstaked-lack)
		coming := tx.Pending(peer)
		take(&coming, tx.Advance(account))
		g.advance = min(g.missing, coming)
	case isWithdrawal && holder != string(Operator):
		g.transfers, g.missing = tx.drawOn(g.missing, ledger.Account(holder))
		g.advance = g.missing
	}
	return g
}

// BookingCost returns what the operator would have to make up if a journal's entry were booked now.
func (tx *Tx) BookingCost(entry *replicapb.JournalEntry) (cost uint64) {
	for _, p := range entry.GetBatch().GetPayments() {
		cost += tx.gather(entry, p).missing
	}
	return cost
}

// OperatorLacks returns advice on how much the operator must deposit before it can bear an amount, or "" if the
// operator has enough.
func (tx *Tx) OperatorLacks(amount uint64) string {
	has := tx.Book.Balance(Operator)
	if has >= amount {
		return ""
	}
	return fmt.Sprintf("the operator is to bear %s XMR, and has %s, so first send %s XMR to %s",
		xmr.Format(amount), xmr.Format(has), xmr.Format(amount-has), tx.AddressOf(Operator).GetText())
}

// needOperator rejects the command unless the operator can bear an amount.
func (tx *Tx) needOperator(amount uint64) {
	if advice := tx.OperatorLacks(amount); advice != "" {
		tx.reject(ErrNotYet, "%s", advice)
	}
}

// bookEntry enters a lost payout as a batch that has been mined. It returns the amount that the operator has made up.
func (tx *Tx) bookEntry(entry *replicapb.JournalEntry) (cost uint64) {
	b := entry.GetBatch()
	cost = tx.BookingCost(entry)
	tx.needOperator(cost)
	for i, p := range b.GetPayments() {
		account := ledger.Account(p.GetAccount())
		if account == Operator {
			continue
		}
		if sourcesOf(account) == nil {
			tx.reject(ErrNotFound, "%.64q is no account that a payout comes from; those are operator, "+
				"and the ones that start with earned/, withdrawal/ or stake/", account)
			return 0
		}
		g := tx.gather(entry, p)
		key := fmt.Sprintf("booked/%s/%d/%d", b.GetTxid(), tx.index, i)
		var gathered uint64
		for j, t := range g.transfers {
			tx.move(fmt.Sprintf("%s/%d", key, j), t.from, account, t.amount)
			gathered += t.amount
		}
		tx.move(key, Operator, account, g.missing)
		tx.setAdvance(account, tx.Advance(account)+g.advance)
		if peer, isEarnings := Earner(account); isEarnings && gathered+g.missing > g.advance {
			tx.updateEarning(peer, tx.now, nil, func(e *assayv1.Earning) {
				e.Returned += gathered
				e.Vested += g.missing - g.advance
			})
		}
	}
	tx.updateTreasury(func(t *replicapb.Treasury) {
		t.Batches++
		b.Number = t.GetBatches()
	})
	b.State = Mined
	tx.charge(b)
	return cost
}

// Advance returns the amount that a payee has yet to repay to the operator.
func (tx *Tx) Advance(account ledger.Account) uint64 {
	value := tx.getRaw(metaBucket, advancePrefix+string(account))
	if value == nil {
		return 0
	}
	return binary.BigEndian.Uint64(value)
}

func (tx *Tx) setAdvance(account ledger.Account, amount uint64) {
	if amount == 0 {
		tx.delete(metaBucket, advancePrefix+string(account))
		return
	}
	tx.putRaw(metaBucket, advancePrefix+string(account), binary.BigEndian.AppendUint64(nil, amount))
}

// repayment returns the transfers that a payee can repay now, and how much of its advance is then left.
func (tx *Tx) repayment(account ledger.Account) (transfers []transfer, left uint64) {
	if holder, isWithdrawal := strings.CutPrefix(string(account), withdrawalPrefix); isWithdrawal {
		return tx.drawOn(tx.Advance(account), ledger.Account(holder), account)
	}
	return tx.drawOn(tx.Advance(account), account)
}

// Repayable yields the payees that have both an advance and some money.
func (tx *Tx) Repayable() iter.Seq[ledger.Account] {
	return func(yield func(ledger.Account) bool) {
		for key := range tx.backward(metaBucket, advancePrefix, "") {
			account := ledger.Account(key[len(advancePrefix):])
			_, left := tx.repayment(account)
			if left < tx.Advance(account) && !yield(account) {
				return
			}
		}
	}
}

func (tx *Tx) applyRepay(c *replicapb.Repay) {
	account := ledger.Account(c.GetAccount())
	transfers, left := tx.repayment(account)
	for i, t := range transfers {
		tx.move(fmt.Sprintf("repaid/%d/%d", tx.index, i), t.from, Operator, t.amount)
	}
	tx.setAdvance(account, left)
}
