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
	// maxPayments bounds a batch whose payees share addresses.
	maxPayments = 256
	capPeriod   = 24 * time.Hour
)

// A run is the payouts of one period of the schedule: batch after batch, until all who are due have
// been paid once.
type run struct {
	period time.Time
	done   bool
	// skipped says why some wait for the next run.
	skipped map[ledger.Account]string
}

// A claim is what one payee is to be charged.
type claim struct {
	account  ledger.Account
	address  string
	amount   uint64
	lastPaid time.Time
}

// obstacle says what about an account itself keeps its money from being paid, or is empty.
func (t *Treasury) obstacle(tx *state.Tx, account ledger.Account) string {
	address, terms := tx.PayeeAddress(account), t.Terms(tx)
	_, isEarnings := state.Earner(account)
	switch err := tx.CheckPayee(address); {
	case address == "":
		return "it has no payout address; give one with --payout, or with assay worker payout ADDRESS"
	case err != nil:
		return fmt.Sprintf("its address cannot be paid: %v", err)
	case tx.Advance(account) > 0:
		return fmt.Sprintf("it first repays %s XMR that the operator has advanced for it", xmr.Format(tx.Advance(account)))
	case isEarnings && tx.Book.Balance(account) < terms.MinPayout:
		return fmt.Sprintf("it is under the smallest payout, which is %s XMR", xmr.Format(terms.MinPayout))
	case t.allowance(tx, account) < min(tx.Book.Balance(account), terms.MinPayout):
		return fmt.Sprintf("one payee gets at most %s XMR in 24 hours, and the rest follows", xmr.Format(terms.DailyCap/2))
	}
	return ""
}

// allowance is what is left of a payee's half of the cap. So one large sum holds up nobody else.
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

func (t *Treasurer) skip(account ledger.Account, why string) {
	t.locked(func() { t.run.skipped[account] = why })
}

func lastPaid(tx *state.Tx, account ledger.Account) time.Time {
	for p := range tx.PayoutsOf(account) {
		if p.GetState() != state.Void {
			return p.GetTime().AsTime()
		}
	}
	return time.Time{}
}

// due returns those whom a run has yet to pay, the longest unpaid first.
func (t *Treasury) due(tx *state.Tx, r run) (claims []claim) {
	for _, account := range tx.Payable() {
		if t.obstacle(tx, account) != "" || r.skipped[account] != "" {
			continue
		}
		if last := lastPaid(tx, account); last.Before(r.period) {
			claims = append(claims, claim{account, tx.PayeeAddress(account), min(tx.Book.Balance(account), t.allowance(tx, account)), last})
		}
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return a.lastPaid.Compare(b.lastPaid) })
	return claims
}

// choose fills a batch. A claim beyond the room is paid in part, but one beyond what is unlocked
// waits, since a part would cost its payee a second fee for nothing.
func (t *Treasurer) choose(claims []claim, room, unlocked uint64) (chosen []claim) {
	addresses := map[string]bool{}
	for _, c := range claims {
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

func total(claims []claim) (sum uint64) {
	for _, c := range claims {
		sum += c.amount
	}
	return sum
}

// payOut commits the next batch, if anyone is due. The next pass sends it.
func (t *Treasurer) payOut(ctx context.Context, balance monero.Balance) error {
	var (
		now    = time.Now()
		record *replicapb.Treasury
		claims []claim
		room   uint64
	)
	if period := now.Truncate(t.terms.PayoutInterval); !period.Equal(t.run.period) {
		t.locked(func() { t.run = run{period: period, skipped: map[ledger.Account]string{}} })
	}
	if err := t.State.View(func(tx *state.Tx) {
		if record = tx.Treasury(); !t.run.done {
			claims, room = t.due(tx, t.run), t.terms.DailyCap-min(t.terms.DailyCap, tx.PaidSince(now.Add(-capPeriod)))
		}
	}); err != nil || record.GetPaused() {
		return err
	} else if len(claims) == 0 {
		t.locked(func() { t.run.done = true })
		return nil
	}
	if ready := t.termBegan.Add(t.Spread); now.Before(ready) {
		return fmt.Errorf("a new leader waits until %s for any payout that is still spreading among the daemons",
			ready.UTC().Format(time.RFC3339))
	}
	for {
		chosen := t.choose(claims, room, balance.Unlocked)
		if len(chosen) == 0 {
			return t.whyNobodyFits(claims, room, balance)
		}
		b, err := t.build(ctx, chosen)
		if errors.Is(err, monero.ErrTooLarge) && total(chosen)/2 >= max(t.terms.MinPayout, 1) {
			room = total(chosen) / 2
			continue
		} else if err != nil {
			return err
		}
		if t.Hurry(); b == nil {
			return nil
		}
		b.Number = record.GetBatches() + 1
		if err = t.apply(&replicapb.Command{Kind: &replicapb.Command_AddBatch{AddBatch: b}}); err == nil {
			t.Log.Info("payout committed", "batch", b.GetNumber(), "xmr", xmr.Format(state.Outlay(b)), "txid", b.GetTxid(), "charges", charges(b))
		} else if errors.Is(err, state.ErrStale) {
			return cmp.Or(t.skipChanged(chosen), err)
		}
		return err
	}
}

// skipChanged leaves out those who have spoiled a batch, or one could spoil them all.
func (t *Treasurer) skipChanged(claims []claim) error {
	return t.State.View(func(tx *state.Tx) {
		for _, c := range claims {
			if tx.PayeeAddress(c.account) != c.address || tx.Book.Balance(c.account) < c.amount {
				t.skip(c.account, "it changed while its payout was being made, and waits for the next")
			}
		}
	})
}

func (t *Treasurer) whyNobodyFits(claims []claim, room uint64, balance monero.Balance) error {
	switch {
	case t.choose(claims, room, balance.Total) != nil:
		return errors.New("the wallet's change is locked, for 10 blocks at most")
	case t.choose(claims, room, room) != nil:
		return errors.New("the wallet holds less than is owed; the operator must see to that")
	}
	return fmt.Errorf("payouts have reached the cap of %s XMR in 24 hours", xmr.Format(t.terms.DailyCap))
}

// build has the payees bear the fee, in equal shares. The wallet cannot take it out of the amounts,
// and it is known only once the transaction is, so that is built until a guess is near enough. It
// returns nil if the fee leaves nobody worth paying.
func (t *Treasurer) build(ctx context.Context, claims []claim) (*replicapb.Batch, error) {
	const leastBytes, tries = 1400, 12
	perByte, err := t.Daemon.FeePerByte(ctx)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Compare(b.amount, a.amount) })
	guess := max(perByte, 1) * leastBytes
	for range tries {
		share := func() uint64 { return (guess + uint64(len(claims)) - 1) / uint64(len(claims)) }
		for ; len(claims) > 0 && claims[len(claims)-1].amount/2 < share(); claims = claims[:len(claims)-1] {
			t.skip(claims[len(claims)-1].account, "the network's fee would take more than half of it")
		}
		if len(claims) == 0 {
			return nil, nil
		}
		payments, outputs := split(claims, share())
		switch tx, err := t.Wallet.Build(ctx, outputs); {
		case errors.Is(err, monero.ErrFunds): // the amounts are there, so the fee must be higher
			guess *= 2
		case err != nil:
			return nil, err
		case tx.Fee > guess || guess-tx.Fee > tx.Fee/20:
			guess = tx.Fee + tx.Fee/50 // each build has other decoys, and so a slightly different size
		default:
			return &replicapb.Batch{Payments: payments, Txid: tx.ID, TxKey: tx.Key, Blob: tx.Blob, KeyImages: tx.KeyImages, Fee: tx.Fee}, nil
		}
	}
	return nil, errors.New("the wallet has found no fee that fits the payout, and will try again")
}

// split gives those who have one address one output.
func split(claims []claim, feeShare uint64) (payments []*replicapb.Payment, outputs []monero.Destination) {
	for _, c := range claims {
		payments = append(payments, &replicapb.Payment{Account: string(c.account), Address: c.address, Amount: c.amount - feeShare, Fee: feeShare})
		i := slices.IndexFunc(outputs, func(d monero.Destination) bool { return d.Address == c.address })
		if i < 0 {
			i, outputs = len(outputs), append(outputs, monero.Destination{Address: c.address})
		}
		outputs[i].Amount += c.amount - feeShare
	}
	return payments, outputs
}
