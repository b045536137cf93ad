package state

import (
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// The states of a batch.
const (
	Sending   = assayv1.PayoutState_PAYOUT_STATE_SENDING
	Mined     = assayv1.PayoutState_PAYOUT_STATE_MINED
	Confirmed = assayv1.PayoutState_PAYOUT_STATE_CONFIRMED
	Void      = assayv1.PayoutState_PAYOUT_STATE_VOID
)

// Payable returns the ledger accounts that hold money for a payout.
func (tx *Tx) Payable() (accounts []ledger.Account) {
	for _, prefix := range []ledger.Account{withdrawalPrefix, earnedPrefix} {
		for account := range tx.Book.BalancesUnder(prefix) {
			accounts = append(accounts, account)
		}
	}
	return accounts
}

// Earner returns the peer whose earnings an account holds, if it is such a one.
func Earner(account ledger.Account) (peer string, ok bool) {
	return strings.CutPrefix(string(account), earnedPrefix)
}

// PayeeAddress returns where a ledger account's money is to go, or nothing.
func (tx *Tx) PayeeAddress(account ledger.Account) string {
	if peer, ok := Earner(account); ok {
		return tx.Peer(peer).GetPayoutAddress()
	}
	return string(tx.getRaw(withdrawalsBucket, string(account)))
}

// Batch returns one, or nil.
func (tx *Tx) Batch(number uint64) *replicapb.Batch {
	return decode[replicapb.Batch](tx, tx.getRaw(batchesBucket, numberKey(number)))
}

// IsBatch reports whether a transaction is one of the cluster's own.
func (tx *Tx) IsBatch(txid string) bool { return tx.getRaw(batchesBucket, "txid/"+txid) != nil }

// The batches bucket has one of these for the txid of each of the cluster's own transactions.
const txVoid, txBooked = 0, 1

// Booked reports whether the books allow for a transaction that the wallet has sent. They do not for a void batch.
func (tx *Tx) Booked(txid string) bool {
	return slices.Equal(tx.getRaw(batchesBucket, "txid/"+txid), []byte{txBooked})
}

// Unsettled returns the batches that are neither confirmed nor void, the oldest first.
func (tx *Tx) Unsettled() (batches []*replicapb.Batch) {
	tx.check(tx.bucket(unsettledBucket).ForEach(func(number, _ []byte) error {
		batches = append(batches, decode[replicapb.Batch](tx, tx.getRaw(batchesBucket, string(number))))
		return nil
	}))
	return batches
}

// Outlay returns what a batch takes from the wallet.
func Outlay(b *replicapb.Batch) uint64 {
	total := b.GetFee()
	for _, p := range b.GetPayments() {
		total += p.GetAmount()
	}
	return total
}

// PaidSince returns what the batches since then have taken from their payees.
func (tx *Tx) PaidSince(then time.Time) (total uint64) {
	for b := tx.Batch(tx.Treasury().GetBatches()); b != nil && b.GetTime().AsTime().After(then); b = tx.Batch(b.GetNumber() - 1) {
		for _, p := range b.GetPayments() {
			if b.GetState() != Void {
				total += p.GetAmount() + p.GetFee()
			}
		}
	}
	return total
}

// PayoutsOf yields those from one ledger account, the newest first.
func (tx *Tx) PayoutsOf(account ledger.Account) iter.Seq[*assayv1.Payout] {
	return tx.PayoutsBefore(account, math.MaxUint64)
}

// PayoutsBefore is PayoutsOf for the batches below this one.
func (tx *Tx) PayoutsBefore(account ledger.Account, batch uint64) iter.Seq[*assayv1.Payout] {
	return func(yield func(*assayv1.Payout) bool) {
		for _, value := range tx.backward(payoutsBucket, string(account)+"\x00", numberKey(batch)) {
			if !yield(decode[assayv1.Payout](tx, value)) {
				return
			}
		}
	}
}

// PayoutsIn returns a batch as its payees see it.
func PayoutsIn(b *replicapb.Batch) (payouts []*assayv1.Payout) {
	received := map[string]uint64{}
	for _, p := range b.GetPayments() {
		received[p.GetAddress()] += p.GetAmount()
	}
	for _, p := range b.GetPayments() {
		payouts = append(payouts, &assayv1.Payout{
			Batch: b.GetNumber(), Time: b.GetTime(), State: b.GetState(), Txid: b.GetTxid(), TxKey: b.GetTxKey(),
			Account: p.GetAccount(), Address: p.GetAddress(), Amount: p.GetAmount(), Fee: p.GetFee(), AddressAmount: received[p.GetAddress()],
		})
	}
	return payouts
}

func (tx *Tx) putBatch(b *replicapb.Batch) {
	number := numberKey(b.GetNumber())
	tx.put(batchesBucket, number, b)
	for _, p := range PayoutsIn(b) {
		tx.put(payoutsBucket, p.GetAccount()+"\x00"+number, p)
	}
	if b.GetState() == Sending || b.GetState() == Mined {
		tx.putRaw(unsettledBucket, number, nil)
	} else {
		tx.delete(unsettledBucket, number)
	}
}

// applyAddBatch holds a batch to all that may have changed while it was being built.
func (tx *Tx) applyAddBatch(b *replicapb.Batch) {
	tx.updateTreasury(func(t *replicapb.Treasury) {
		if t.Batches++; t.GetPaused() || t.GetReconciling() || b.GetNumber() != t.GetBatches() {
			tx.reject(ErrStale, "payouts are paused, or another batch has come first")
		}
	})
	for _, earlier := range tx.Unsettled() {
		if earlier.GetState() == Sending || slices.ContainsFunc(b.GetKeyImages(), func(image string) bool { return slices.Contains(earlier.GetKeyImages(), image) }) {
			tx.reject(ErrStale, "batch %d is not mined, or has the same inputs", earlier.GetNumber())
		}
	}
	b.Time, b.State = timestamppb.New(tx.now), Sending
	for _, p := range b.GetPayments() {
		from, charge := ledger.Account(p.GetAccount()), p.GetAmount()+p.GetFee()
		if charge < p.GetAmount() || charge > tx.Book.Balance(from) || p.GetAddress() != tx.PayeeAddress(from) {
			tx.reject(ErrStale, "the balance or the address of %s has changed", from)
		}
	}
	tx.charge(b)
}

// charge takes a new batch's money from its payees, and stores the batch.
func (tx *Tx) charge(b *replicapb.Batch) {
	var feeShares uint64
	for i, p := range b.GetPayments() {
		key := fmt.Sprintf("payout/%d/%d", b.GetNumber(), i)
		tx.move(key, ledger.Account(p.GetAccount()), inFlight(b.GetNumber()), p.GetAmount()+p.GetFee())
		tx.countPaid(p, add)
		feeShares += p.GetFee()
	}
	if feeShares < b.GetFee() {
		tx.reject(ErrLimit, "the payees' shares do not cover the fee")
	}
	tx.putRaw(batchesBucket, "txid/"+b.GetTxid(), []byte{txBooked})
	tx.putBatch(b)
}

func (tx *Tx) countPaid(p *replicapb.Payment, change func(total *uint64, amount uint64)) {
	if peer, ok := Earner(ledger.Account(p.GetAccount())); ok {
		tx.updatePeer(peer, assayv1.Role_ROLE_UNSPECIFIED, func(record *replicapb.Peer) {
			change(&record.Paid, p.GetAmount())
			change(&record.PayoutFees, p.GetFee())
		})
	}
}

func add(total *uint64, amount uint64) { *total += amount }

// sentKey is that of the posting with which a confirmed batch leaves the books.
func sentKey(b *replicapb.Batch) string {
	return again(fmt.Sprint("sent/", b.GetNumber()), b.GetReversals())
}

func (tx *Tx) applyMarkBatch(c *replicapb.MarkBatch) {
	b, held := tx.Batch(c.GetNumber()), inFlight(c.GetNumber())
	if b.GetState() != Sending && b.GetState() != Mined {
		tx.reject(ErrStale, "batch %d is settled", c.GetNumber())
		return
	}
	switch b.State = c.GetState(); b.GetState() {
	case Confirmed:
		tx.move(sentKey(b), held, ledger.Outside, Outlay(b))
		tx.move(again(fmt.Sprint("rounding/", b.GetNumber()), b.GetReversals()), held, Operator, tx.Book.Balance(held))
	case Void:
		feeShares := tx.paySweep(b, c.GetSweep())
		for i, p := range b.GetPayments() {
			refund := p.GetAmount() + p.GetFee() - feeShares[i]
			tx.move(fmt.Sprintf("void/%d/%d", b.GetNumber(), i), held, ledger.Account(p.GetAccount()), refund)
			tx.countPaid(p, take)
			tx.countPaid(&replicapb.Payment{Account: p.GetAccount(), Fee: feeShares[i]}, add)
		}
		if tx.Version() > 1 {
			tx.putRaw(batchesBucket, "txid/"+b.GetTxid(), []byte{txVoid})
		}
	}
	tx.putBatch(b)
}
