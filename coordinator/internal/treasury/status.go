package treasury

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/monero"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// slowPass is how long a pass may take before the status says so.
const slowPass = 20 * time.Second

// Holdings compare the books with the wallet.
type Holdings struct {
	// Owed is all balances, less the payouts that are in blocks. Held leaves out the deposits that
	// have not been credited.
	Owed, Held uint64
}

func (t *Treasurer) weigh(ctx context.Context, p *pass, uncredited, spent uint64) (monero.Balance, error) {
	balance, balanceErr := t.Wallet.Balance(ctx)
	height, heightErr := t.Wallet.Height(ctx)
	owed, err := read(t.State, func(tx *state.Tx) uint64 { return tx.Book.Balance(ledger.Outside) })
	if err = cmp.Or(balanceErr, heightErr, err); err != nil || height != p.height {
		return balance, cmp.Or(err, errMoved)
	}
	p.holdings = &Holdings{owed - spent, balance.Total - min(balance.Total, uncredited)}
	return balance, nil
}

// Weigh returns the holdings, as of a pass that begins after the call.
func (t *Treasurer) Weigh(ctx context.Context) (Holdings, error) {
	ctx, cancel := context.WithTimeout(ctx, slowPass)
	defer cancel()
	var last pass
	asked := time.Now()
	if t.Hurry(); t.passed.Until(ctx, func() bool { t.locked(func() { last = t.last }); return !last.began.Before(asked) }) != nil {
		return Holdings{}, errSlow
	} else if last.holdings == nil {
		return Holdings{}, last.trouble
	}
	return *last.holdings, nil
}

var errSlow = errors.New("the wallet or the daemon is slow to answer")

// holdUp keeps the addresses of the operator's servers from all but an admin.
func (t *Treasurer) holdUp(tx *state.Tx, admin bool) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	silence, silent := errors.AsType[*monero.Silence](t.last.trouble)
	switch {
	case silent && !admin:
		return silence.Server + " does not answer"
	case t.last.trouble != nil:
		return t.last.trouble.Error()
	case !t.began.IsZero() && time.Since(t.began) > slowPass:
		return errSlow.Error()
	case tx.Treasury().GetPaused():
		return "the operator has paused payouts"
	}
	return ""
}

func (t *Treasurer) nextPayout(interval time.Duration) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now := time.Now(); !t.run.done || now.After(t.run.period.Add(interval)) {
		return now
	}
	return t.run.period.Add(interval)
}

// Status returns the terms, and how payments stand.
func (t *Treasurer) Status(tx *state.Tx, admin bool) *assayv1.Treasury {
	record := tx.Treasury()
	if record == nil {
		return &assayv1.Treasury{PlayMoney: true}
	}
	terms := t.Terms(tx)
	s := &assayv1.Treasury{
		Network: record.GetNetwork(), HoldUp: t.holdUp(tx, admin), PayoutsPaused: record.GetPaused() || record.GetReconciling(),
		Reconciling: record.GetReconciling(), NextPayoutTime: timestamppb.New(t.nextPayout(terms.PayoutInterval)),
		Confirmations: uint32(terms.Confirmations), MinPayout: terms.MinPayout, DailyCap: terms.DailyCap,
		MinStake: terms.MinStake, UnbondingTime: durationpb.New(terms.UnbondingTime),
	}
	if admin {
		s.PaidInDay = tx.PaidSince(time.Now().Add(-capPeriod))
	}
	return s
}

// WhyUnpaid says why an account's money is in no payout, or is empty if it holds none.
func (t *Treasurer) WhyUnpaid(tx *state.Tx, account ledger.Account) string {
	if tx.Book.Balance(account) == 0 {
		return ""
	} else if tx.Treasury() == nil {
		return "it is play money, which is never paid out"
	}
	var r run
	skipped := ""
	t.locked(func() { r, skipped = t.run, t.run.skipped[account] })
	switch why := cmp.Or(t.obstacle(tx, account), t.holdUp(tx, false), skipped); {
	case why != "":
		return why
	case r.done || !lastPaid(tx, account).Before(r.period):
		interval := t.Terms(tx).PayoutInterval
		return "it waits for the next payout, at " + time.Now().Truncate(interval).Add(interval).UTC().Format(time.RFC3339)
	}
	return "its payout is being made, or waits for the one before it to be mined"
}

// Incoming returns the deposits to a ledger account that have not been credited.
func (t *Treasurer) Incoming(tx *state.Tx, holder ledger.Account) (deposits []*assayv1.IncomingDeposit) {
	const most = 100
	address := tx.AddressOf(holder)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, d := range t.incoming {
		if address == nil || d.To.Minor != address.GetIndex() || tx.Credited(d.TxID, d.To.Minor) || len(deposits) == most {
			continue
		}
		deposit := &assayv1.IncomingDeposit{Txid: d.TxID, Amount: d.Amount, Confirmations: uint32(confirmations(d.Height, t.last.height))}
		if deposits = append(deposits, deposit); d.UnlockTime != 0 {
			deposit.Refusal = "it has an unlock time, which the cluster does not accept"
		}
	}
	return deposits
}
