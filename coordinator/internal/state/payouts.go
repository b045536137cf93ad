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

// These are the states of a batch, which is one Monero transaction that pays many payees.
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

// Earner returns the peer whose earnings a ledger account holds, and false if it is another kind of account.
func Earner(account ledger.Account) (peer string, ok bool) {
	return strings.CutPrefix(string(account), earnedPrefix)
}

// PayeeAddress returns the Monero address to which a ledger account's money is paid out, or "" if none is set.
func (tx *Tx) PayeeAddress(account ledger.Account) string {
	if peer, ok := Earner(account); ok {
		return tx.Peer(peer).GetPayoutAddress()
	}
	return string(tx.getRaw(withdrawalsBucket, string(account)))
}

// Batch returns the payout batch with this number, or nil if there is none.
func (tx *Tx) Batch(number uint64) *replicapb.Batch {
	return decode[replicapb.Batch](tx, tx.getRaw(batchesBucket, numberKey(number)))
}

// IsBatch reports whether a Monero transaction was made by the cluster itself.
func (tx *Tx) IsBatch(txid string) bool { return tx.getRaw(batchesBucket, "txid/"+txid) != nil }

// txVoid and txBooked are the marks that the batches bucket stores under the txid of each transaction that the cluster
// made.
const txVoid, txBooked = 0, 1

// Booked reports whether the ledger accounts for a transaction that the wallet has sent. It is false for a void batch.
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

// Outlay returns the amount that a batch takes from the wallet: its payments and the network's fee.
func Outlay(b *replicapb.Batch) uint64 {
	total := b.GetFee()
	for _, p := range b.GetPayments() {
		total += p.GetAmount()
	}
	return total
}

// PaidSince returns the amount that the batches made after a time have taken from their payees. Void batches do not
// count.
func (tx *Tx) PaidSince(then time.Time) (total uint64) {
	newest := tx.Batch(tx.Treasury().GetBatches())
	for b := newest; b != nil && b.GetTime().AsTime().After(then); b = tx.Batch(b.GetNumber() - 1) {
		for _, p := range b.GetPayments() {
			if b.GetState() != Void {
				total += p.GetAmount() + p.GetFee()
			}
		}
	}
	return total
}

// PayoutsOf yields the payouts from one ledger account, the newest first.
func (tx *Tx) PayoutsOf(account ledger.Account) iter.Seq[*assayv1.Payout] {
	return tx.PayoutsBefore(account, math.MaxUint64)
}

// PayoutsBefore yields the payouts from one ledger account whose batch numbers are below batch, the newest first.
func (tx *Tx) PayoutsBefore(account ledger.Account, batch uint64) iter.Seq[*assayv1.Payout] {
	return func(yield func(*assayv1.Payout) bool) {
		for _, value := range tx.backward(payoutsBucket, string(account)+"\x00", numberKey(batch)) {
			if !yield(decode[assayv1.Payout](tx, value)) {
				return
			}
		}
	}
}

// PayoutsIn returns a batch as its payees see it: one payout for each payment.
func PayoutsIn(b *replicapb.Batch) (payouts []*assayv1.Payout) {
	received := map[string]uint64{}
	for _, p := range b.GetPayments() {
		received[p.GetAddress()] += p.GetAmount()
	}
	for _, p := range b.GetPayments() {
		payouts = append(payouts, &assayv1.Payout{
			Batch: b.GetNumber(), Time: b.GetTime(), State: b.GetState(), Txid: b.GetTxid(), TxKey: b.GetTxKey(),
			Account: p.GetAccount(), Address: p.GetAddress(), Amount: p.GetAmount(), Fee: p.GetFee(),
			AddressAmount: received[p.GetAddress()],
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

// applyAddBatch stores a new batch and charges its payees. It first checks the batch against everything that may have
// changed while the wallet was building it.
func (tx *Tx) applyAddBatch(b *replicapb.Batch) {
	tx.updateTreasury(func(t *replicapb.Treasury) {
		t.Batches++
		if t.GetPaused() || t.GetReconciling() || b.GetNumber() != t.GetBatches() {
			tx.reject(ErrStale, "payouts are paused, or another batch has come first")
		}
	})
	for _, earlier := range tx.Unsettled() {
		spentEarlier := func(image string) bool { return slices.Contains(earlier.GetKeyImages(), image) }
		if earlier.GetState() == Sending || slices.ContainsFunc(b.GetKeyImages(), spentEarlier) {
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

// sentKey returns the key of the posting with which a confirmed batch's money leaves the ledger.
func sentKey(b *replicapb.Batch) string {
	return keyAfterReversals(fmt.Sprint("sent/", b.GetNumber()), b.GetReversals())
}

func (tx *Tx) applyMarkBatch(c *replicapb.MarkBatch) {
	b, held := tx.Batch(c.GetNumber()), inFlight(c.GetNumber())
	if b.GetState() != Sending && b.GetState() != Mined {
		tx.reject(ErrStale, "batch %d is settled", c.GetNumber())
		return
	}
	b.State = c.GetState()
	switch b.GetState() {
	case Confirmed:
		tx.move(sentKey(b), held, ledger.Outside, Outlay(b))
		roundingKey := keyAfterReversals(fmt.Sprint("rounding/", b.GetNumber()), b.GetReversals())
		tx.move(roundingKey, held, Operator, tx.Book.Balance(held))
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
