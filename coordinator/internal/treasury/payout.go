package treasury

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/ledger"
)

const (
	// maxPayments bounds the payments in one batch. Only payees that share addresses can reach this bound.
	maxPayments = 256
	// capPeriod is the period to which the daily cap on payouts applies.
	capPeriod = 24 * time.Hour
)

// A payoutRun is the payouts of one payout interval. Batch follows batch until every payee that is due has been paid
// once.
type payoutRun struct {
	period time.Time
	done   bool
	// skipped says, for each ledger account that must wait for the next run, why it must.
	skipped map[ledger.Account]string
}

// A duePayment is the amount that a payout is to take from one payee, including the payee's share of the fee.
type duePayment struct {
	account  ledger.Account
	address  string
	amount   uint64
	lastPaid time.Time
}

// obstacle says what about a ledger account itself keeps its money from being paid out. It returns "" if nothing does.
func (t *Treasury) obstacle(tx *state.Tx, account ledger.Account) string {
	address, terms := tx.PayeeAddress(account), t.Terms(tx)
	_, isEarnings := state.Earner(account)
	switch err := tx.CheckPayee(address); {
	case address == "":
		return "it has no payout address; give one with --payout, or with assay worker payout ADDRESS"
	case err != nil:
		return fmt.Sprintf("its address cannot be paid: %v", err)
	case tx.Advance(account) > 0:
		return fmt.Sprintf("it first repays %s XMR that the operator has advanced for it",
			xmr.Format(tx.Advance(account)))
	case isEarnings && tx.Book.Balance(account) < terms.MinPayout:
		return fmt.Sprintf("it is under the smallest payout, which is %s XMR", xmr.Format(terms.MinPayout))
	case t.allowance(tx, account) < min(tx.Book.Balance(account), terms.MinPayout):
		return fmt.Sprintf("one payee gets at most %s XMR in 24 hours, and the rest follows",
			xmr.Format(terms.DailyCap/2))
	}
	return ""
}

// allowance returns how much more a payee may be paid now. One payee gets at most half of the daily cap, so that one
// large sum holds up nobody else.
func (t *Treasury) allowance(tx *state.Tx, account ledger.Account) uint64 {
	left := t.Terms(tx).DailyCap / 2
	for p := range tx.PayoutsOf(account) {
		if time.Since(p.GetTime().AsTime()) > capPeriod {
			break
		} else if p.GetState() != state.Void {
			left -= min(left, p.GetAmount()+p.GetFee())
		}
	}
	return left
}

// skip leaves a ledger account out of the current payout run, and records why.
func (t *Treasurer) skip(account ledger.Account, why string) {
	t.locked(func() { t.run.skipped[account] = why })
}

// lastPaid returns the time of the latest payout from a ledger account that is not void, or the zero time.
func lastPaid(tx *state.Tx, account ledger.Account) time.Time {
	for p := range tx.PayoutsOf(account) {
		if p.GetState() != state.Void {
			return p.GetTime().AsTime()
		}
	}
	return time.Time{}
}

// duePayments returns the payments that a payout run has yet to make, the longest unpaid payee first.
func (t *Treasury) duePayments(tx *state.Tx, r payoutRun) (due []duePayment) {
	for _, account := range tx.Payable() {
		if t.obstacle(tx, account) != "" || r.skipped[account] != "" {
			continue
		}
		if last := lastPaid(tx, account); last.Before(r.period) {
			due = append(due, duePayment{
				account: account, address: tx.PayeeAddress(account), lastPaid: last,
				amount: min(tx.Book.Balance(account), t.allowance(tx, account)),
			})
		}
	}
	slices.SortStableFunc(due, func(a, b duePayment) int { return a.lastPaid.Compare(b.lastPaid) })
	return due
}

// choose picks the payments for the next batch. A payment larger than room is made in part. A payment larger than the
// wallet's unlocked balance waits, since a part would cost its payee a second fee for nothing.
func (t *Treasurer) choose(due []duePayment, room, unlocked uint64) (chosen []duePayment) {
	addresses := map[string]bool{}
	for _, c := range due {
		switch part := min(c.amount, room); {
		case len(chosen) == maxPayments || len(addresses) == monero.MaxDestinations && !addresses[c.address]:
		case part > unlocked || part < c.amount && part < max(t.terms.MinPayout, 1):
		default:
			c.amount, addresses[c.address] = part, true
			chosen, room, unlocked = append(chosen, c), room-part, unlocked-part
		}
	}
	return chosen
}

func total(due []duePayment) (sum uint64) {
	for _, c := range due {
		sum += c.amount
	}
	return sum
}

// payOut builds and commits the next batch, if any payee is due. The next pass sends the batch.
func (t *Treasurer) payOut(ctx context.Context, balance monero.Balance) error {
	var (
		now    = time.Now()
		record *replicapb.Treasury
		due    []duePayment
		room   uint64
	)
	if period := now.Truncate(t.terms.PayoutInterval); !period.Equal(t.run.period) {
		t.locked(func() { t.run = payoutRun{period: period, skipped: map[ledger.Account]string{}} })
	}
	if err := t.State.View(func(tx *state.Tx) {
		record = tx.Treasury()
		if !t.run.done {
			due = t.duePayments(tx, t.run)
			room = t.terms.DailyCap - min(t.terms.DailyCap, tx.PaidSince(now.Add(-capPeriod)))
		}
	}); err != nil || record.GetPaused() {
		return err
	} else if len(due) == 0 {
		t.locked(func() { t.run.done = true })
		return nil
	}
	if ready := t.termBegan.Add(t.Spread); now.Before(ready) {
		return fmt.Errorf("a new leader waits until %s for any payout that is still spreading among the daemons",
			ready.UTC().Format(time.RFC3339))
	}
	for {
		chosen := t.choose(due, room, balance.Unlocked)
		if len(chosen) == 0 {
			return t.whyNobodyFits(due, room, balance)
		}
		b, err := t.build(ctx, chosen)
		if errors.Is(err, monero.ErrTooLarge) && total(chosen)/2 >= max(t.terms.MinPayout, 1) {
			room = total(chosen) / 2
			continue
		} else if err != nil {
			return err
		}
		t.Hurry()
		if b == nil {
			return nil
		}
		b.Number = record.GetBatches() + 1
		err = t.apply(&replicapb.Command{Kind: &replicapb.Command_AddBatch{AddBatch: b}})
		if err == nil {
			t.Log.Info("payout committed", "batch", b.GetNumber(), "xmr", xmr.Format(state.Outlay(b)),
				"txid", b.GetTxid(), "charges", charges(b))
		} else if errors.Is(err, state.ErrStale) {
			return cmp.Or(t.skipChanged(chosen), err)
		}
		return err
	}
}

// skipChanged leaves out of the payout run each payee whose address or balance changed while its batch was being built.
// Otherwise one payee could spoil every batch.
func (t *Treasurer) skipChanged(due []duePayment) error {
	return t.State.View(func(tx *state.Tx) {
		for _, c := range due {
			if tx.PayeeAddress(c.account) != c.address || tx.Book.Balance(c.account) < c.amount {
				t.skip(c.account, "it changed while its payout was being made, and waits for the next")
			}
		}
	})
}

// whyNobodyFits returns the error that says why none of the due payments can be made now.
func (t *Treasurer) whyNobodyFits(due []duePayment, room uint64, balance monero.Balance) error {
	switch {
	case t.choose(due, room, balance.Total) != nil:
		return errors.New("the wallet's change is locked, for 10 blocks at most")
	case t.choose(due, room, room) != nil:
		return errors.New("the wallet holds less than is owed; the operator must see to that")
	}
	return fmt.Errorf("payouts have reached the cap of %s XMR in 24 hours", xmr.Format(t.terms.DailyCap))
}

// build has the wallet build and sign a batch, whose payees bear the network's fee in equal shares. The wallet cannot
// take the fee out of the amounts, and the fee is known only once the transaction exists. So build repeats with a
// guessed fee until the guess is near enough. It returns nil if the fee leaves nobody worth paying.
func (t *Treasurer) build(ctx context.Context, due []duePayment) (*replicapb.Batch, error) {
	const leastBytes, tries = 1400, 12
	perByte, err := t.Daemon.FeePerByte(ctx)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(due, func(a, b duePayment) int { return cmp.Compare(b.amount, a.amount) })
	guess := max(perByte, 1) * leastBytes
	for range tries {
		share := func() uint64 { return (guess + uint64(len(due)) - 1) / uint64(len(due)) }
		for ; len(due) > 0 && due[len(due)-1].amount/2 < share(); due = due[:len(due)-1] {
			t.skip(due[len(due)-1].account, "the network's fee would take more than half of it")
		}
		if len(due) == 0 {
			return nil, nil
		}
		payments, outputs := split(due, share())
		switch tx, err := t.Wallet.Build(ctx, outputs); {
		case errors.Is(err, monero.ErrFunds): // the amounts are there, so the fee must be higher
			guess *= 2
		case err != nil:
			return nil, err
		case tx.Fee > guess || guess-tx.Fee > tx.Fee/20:
			guess = tx.Fee + tx.Fee/50 // each build has other decoys, and so a slightly different size
		default:
			return &replicapb.Batch{
				Payments: payments, Txid: tx.ID, TxKey: tx.Key, Blob: tx.Blob, KeyImages: tx.KeyImages, Fee: tx.Fee,
			}, nil
		}
	}
	return nil, errors.New("the wallet has found no fee that fits the payout, and will try again")
}

// split turns due payments into a batch's payments and a transaction's outputs. Payees that share an address share one
// output.
func split(due []duePayment, feeShare uint64) (payments []*replicapb.Payment, outputs []monero.Destination) {
	for _, c := range due {
		payments = append(payments, &replicapb.Payment{
			Account: string(c.account), Address: c.address, Amount: c.amount - feeShare, Fee: feeShare,
		})
		i := slices.IndexFunc(outputs, func(d monero.Destination) bool { return d.Address == c.address })
		if i < 0 {
			i, outputs = len(outputs), append(outputs, monero.Destination{Address: c.address})
		}
		outputs[i].Amount += c.amount - feeShare
	}
	return payments, outputs
}
