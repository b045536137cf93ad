package state

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/ledger"
)

// This file holds the commands with which an admin repairs the ledger when the chain has left a payout unmined, or has
// undone a transaction that was settled.

// reversalsPrefix, followed by a deposit's txid, is a key in the meta bucket. The value counts the deposit's reversals.
const reversalsPrefix = "reversals/"

// keyAfterReversals returns a fresh key for a posting that has been made and reversed this many times before.
func keyAfterReversals(key string, reversals uint32) string {
	if reversals == 0 {
		return key
	}
	return fmt.Sprintf("%s/%d", key, reversals)
}

func (tx *Tx) depositReversals(txid string) uint32 {
	value := tx.getRaw(metaBucket, reversalsPrefix+txid)
	if value == nil {
		return 0
	}
	return binary.BigEndian.Uint32(value)
}

// ShareEqually splits an amount among payments, as equally as their charges allow.
func ShareEqually(amount uint64, payments []*replicapb.Payment) []uint64 {
	charge := func(i int) uint64 { return payments[i].GetAmount() + payments[i].GetFee() }
	order := make([]int, len(payments))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(charge(i), charge(j)) })
	shares := make([]uint64, len(payments))
	for done, i := range order {
		shares[i] = min(charge(i), amount/uint64(len(order)-done))
		amount -= shares[i]
	}
	return shares
}

// applyReplaceBatch records a sweep, a transaction that spends an input of an unmined batch so that the batch can never
// be mined, and returns the sweep's fee. Without a sweep, it marks the batch void at once.
func (tx *Tx) applyReplaceBatch(c *replicapb.ReplaceBatch) (fee uint64) {
	b, sweep := tx.Batch(c.GetNumber()), c.GetSweep()
	if b.GetState() != Sending {
		tx.reject(ErrNotYet, "payout %d is no longer waiting for a block", c.GetNumber())
		return 0
	}
	if sweep == nil {
		tx.applyMarkBatch(&replicapb.MarkBatch{Number: b.GetNumber(), State: Void})
		return 0
	}
	if len(b.GetSweeps()) > 0 && b.GetSweeps()[0].GetKeyImage() != sweep.GetKeyImage() {
		tx.reject(ErrStale, "payout %d is being replaced through another of its inputs", c.GetNumber())
	}
	if sweep.GetFee() > tx.Book.Balance(inFlight(b.GetNumber())) {
		tx.reject(ErrNotYet, "replacing payout %d would cost more than the payout holds", c.GetNumber())
	}
	b.Sweeps = append(b.Sweeps, sweep)
	tx.putRaw(batchesBucket, "txid/"+sweep.GetTxid(), []byte{txBooked})
	tx.putBatch(b)
	return sweep.GetFee()
}

// paySweep posts the fee of the sweep that has made a batch void, if there is such a sweep. The operator bears the fee,
// and the payees share whatever the operator lacks. It returns the payees' shares.
func (tx *Tx) paySweep(b *replicapb.Batch, txid string) []uint64 {
	var fee uint64
	for _, sweep := range b.GetSweeps() {
		if sweep.GetTxid() == txid {
			fee = sweep.GetFee()
		}
	}
	operators := min(fee, tx.Book.Balance(Operator))
	tx.move(fmt.Sprint("sweep/", b.GetNumber()), Operator, ledger.Outside, operators)
	tx.move(fmt.Sprintf("sweep/%d/payees", b.GetNumber()), inFlight(b.GetNumber()), ledger.Outside, fee-operators)
	return ShareEqually(fee-operators, b.GetPayments())
}

// A Settlement is a deposit or a payout that the ledger treats as final.
type Settlement struct {
	TxID string
	// Batch is the number of a payout, or 0 for a deposit to the address with this Index.
	Batch uint64
	Index uint32
	// Amount is what the transaction brought to that address, or took from the wallet.
	Amount uint64
}

// settlementOf returns the settlement that a posting records. It returns false if the posting records no settlement, or
// if the settlement has been reversed.
func (tx *Tx) settlementOf(p ledger.Posting) (s Settlement, ok bool) {
	words := append(strings.Split(p.Key, "/"), "", "")
	switch words[0] {
	case "deposit":
		index, _ := strconv.ParseUint(words[2], 10, 32) // the key is compared below
		s = Settlement{TxID: words[1], Index: uint32(index), Amount: p.Amount}
		return s, p.Key == tx.depositKey(s.TxID, s.Index)
	case "sent":
		number, _ := strconv.ParseUint(words[1], 10, 64)
		b := tx.Batch(number)
		return Settlement{TxID: b.GetTxid(), Batch: number, Amount: p.Amount}, p.Key == sentKey(b)
	}
	return s, false
}

// Settlements reads up to `postings` postings of the outside account whose numbers are below `before`, and returns the
// settlements among them, the newest first. It also returns the number from which to go on, which is 0 once the start
// of the ledger is reached.
func (tx *Tx) Settlements(before uint64, postings int) (settled []Settlement, next uint64) {
	entries, err := tx.Book.History(ledger.Outside, before, postings)
	tx.check(err)
	for _, e := range entries {
		if s, ok := tx.settlementOf(e.Posting); ok {
			settled = append(settled, s)
		}
	}
	if len(entries) == postings {
		next = entries[postings-1].Number
	}
	return settled, next
}

// applyReverse undoes a deposit or a confirmed batch that the chain has lost, and returns the amount that the operator
// has borne.
func (tx *Tx) applyReverse(c *replicapb.Reverse) (loss uint64) {
	if c.GetBatch() > 0 {
		return tx.reopenBatch(c.GetBatch())
	}
	postings, err := tx.Book.PostingsUnder("deposit/" + c.GetTxid() + "/")
	tx.check(err)
	found := false
	for _, p := range postings {
		if s, stands := tx.settlementOf(p); stands {
			found = true
			loss += tx.takeBackDeposit(s)
		}
	}
	if !found {
		tx.reject(ErrNotYet, "the books have no deposit %.64q to reverse", c.GetTxid())
	}
	tx.needOperator(loss)
	tx.move(fmt.Sprint("reversed/", tx.index), Operator, ledger.Outside, loss)
	reversals := tx.depositReversals(c.GetTxid()) + 1
	tx.putRaw(metaBucket, reversalsPrefix+c.GetTxid(), binary.BigEndian.AppendUint32(nil, reversals))
	return loss
}

// takeBackDeposit takes a reversed deposit back from its holder, and returns the part that the holder no longer has.
// That part becomes an advance to the holder.
func (tx *Tx) takeBackDeposit(s Settlement) (lack uint64) {
	holder := ledger.Account(tx.Address(s.Index).GetHolder())
	if holder == Operator {
		return s.Amount
	}
	payee, leaving := Withdrawal(holder), Withdrawal(holder)
	if peer, isStake := strings.CutPrefix(string(holder), string(Stake(""))); isStake {
		payee, leaving = Earned(peer), Unbonding(peer)
	}
	transfers, lack := tx.drawOn(s.Amount, holder, leaving)
	for i, t := range transfers {
		tx.move(fmt.Sprintf("reversed/%d/%d/%d", tx.index, s.Index, i), t.from, ledger.Outside, t.amount)
	}
	tx.setAdvance(payee, tx.Advance(payee)+lack)
	return lack
}

// reopenBatch returns a confirmed batch to the state Sending, so that it is sent again. It returns the amount by which
// the payees' shares exceeded the fee, which the operator gives back.
func (tx *Tx) reopenBatch(number uint64) (rounding uint64) {
	b := tx.Batch(number)
	if b.GetState() != Confirmed {
		tx.reject(ErrNotYet, "payout %d is not confirmed, so there is nothing to reverse", number)
		return 0
	}
	for _, p := range b.GetPayments() {
		rounding += p.GetFee()
	}
	rounding -= b.GetFee()
	tx.needOperator(rounding)
	key := fmt.Sprint("reversed/", tx.index)
	tx.move(key, ledger.Outside, inFlight(number), Outlay(b))
	tx.move(key+"/rounding", Operator, inFlight(number), rounding)
	b.State = Sending
	b.Reversals++
	tx.putBatch(b)
	return rounding
}

func (tx *Tx) applyCover(c *replicapb.Cover) (amount uint64) {
	if tx.Book.Balance(ledger.Outside) != c.GetOutside() {
		tx.reject(ErrNotYet, "the books have changed since the wallet was weighed; try again")
	}
	tx.needOperator(c.GetAmount())
	tx.move(fmt.Sprint("covered/", tx.index), Operator, ledger.Outside, c.GetAmount())
	return c.GetAmount()
}
