package treasury

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// slowPass is how long a pass may take before the status says that the wallet or the daemon is slow.
const slowPass = 20 * time.Second

// Holdings compare what the ledger owes with what the wallet holds, in piconero.
type Holdings struct {
	// Owed is the total of the ledger's balances, less the payouts that are already in blocks. Held is the wallet's
	// balance, less the deposits that have not been credited.
	Owed, Held uint64
	// Mismatch says how the ledger's transactions differ from the chain's, or is nil if they agree.
	Mismatch error
	// outside is the total of the ledger's balances.
	outside uint64
}

// shortfall returns how much less the wallet holds than is owed.
func (h Holdings) shortfall() uint64 { return h.Owed - min(h.Owed, h.Held) }

// weigh reads the wallet's balance, and compares it with the ledger. It returns errMoved if the wallet is no longer at
// this height.
func (t *Treasurer) weigh(ctx context.Context, height, uncredited, spent uint64) (monero.Balance, Holdings, error) {
	balance, balanceErr := t.Wallet.Balance(ctx)
	heightNow, heightErr := t.Wallet.Height(ctx)
	outside, err := read(t.State, func(tx *state.Tx) uint64 { return tx.Book.Balance(ledger.Outside) })
	err = cmp.Or(balanceErr, heightErr, err)
	if err != nil || heightNow != height {
		return balance, Holdings{}, cmp.Or(err, errMoved)
	}
	h := Holdings{Owed: outside - spent, Held: balance.Total - min(balance.Total, uncredited), outside: outside}
	t.locked(func() { t.shortfall = h.shortfall() })
	return balance, h, nil
}

// checkShortfall fails while the wallet holds less than is owed, since the last payee would then get nothing.
func (t *Treasurer) checkShortfall(h Holdings) error {
	if h.shortfall() == 0 {
		return nil
	}
	before, err := read(t.State, func(tx *state.Tx) string { return tx.OperatorLacks(h.shortfall()) })
	if before != "" {
		before += ", and once that is credited, "
	}
	return cmp.Or(err, fmt.Errorf("the wallet holds %s XMR less than is owed; unless it has missed some blocks, "+
		"%sbear that with assay payouts cover", xmr.Format(h.shortfall()), before))
}

// nextPass waits for a pass that begins after the call, and returns its outcome.
func (t *Treasurer) nextPass(ctx context.Context) (last pass, err error) {
	asked := time.Now()
	t.Hurry()
	err = t.passed.Until(ctx, func() bool {
		t.locked(func() { last = t.last })
		return !last.began.Before(asked)
	})
	return last, err
}

// Await returns once the status reflects every command that was committed before the call, or after slowPass.
func (t *Treasurer) Await(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, slowPass)
	defer cancel()
	_, _ = t.nextPass(ctx) // the status says so itself if a pass is slow
}

// Weigh compares the ledger with the wallet, in a pass that begins after the call.
func (t *Treasurer) Weigh(ctx context.Context) (Holdings, error) {
	ctx, cancel := context.WithTimeout(ctx, slowPass)
	defer cancel()
	last, err := t.nextPass(ctx)
	switch {
	case err != nil:
		return Holdings{}, errSlow
	case last.holdings == nil:
		return Holdings{}, last.trouble
	}
	return *last.holdings, nil
}

var errSlow = errors.New("the wallet or the daemon is slow to answer")

// holdUp says why deposits or payouts are waiting, or returns "". It reveals the addresses of the operator's servers
// only to an admin.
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
	case tx.Treasury().GetAwaitsAdmin() && admin:
		return "payouts wait for an admin since the restore, which has undone the revoking of any token after the " +
			"backup; revoke those again, look at any withdrawals that are held, and run assay payouts resume"
	case tx.Treasury().GetAwaitsAdmin():
		return "the cluster was restored, and payouts wait until an admin has looked at them"
	case tx.Treasury().GetPaused():
		return "the operator has paused payouts"
	}
	return ""
}

// nextPayout returns when the next payout is due.
func (t *Treasurer) nextPayout(interval time.Duration) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now := time.Now(); !t.run.done || now.After(t.run.period.Add(interval)) {
		return now
	}
	return t.run.period.Add(interval)
}

// Status returns the treasury's terms, and the state of its deposits and payouts. An admin is shown more.
func (t *Treasurer) Status(tx *state.Tx, admin bool) *assayv1.Treasury {
	record := tx.Treasury()
	if record == nil {
		return &assayv1.Treasury{PlayMoney: true}
	}
	terms := t.Terms(tx)
	s := &assayv1.Treasury{
		Network: record.GetNetwork(), HoldUp: t.holdUp(tx, admin),
		PayoutsPaused: record.GetPaused() || record.GetReconciling(), Reconciling: record.GetReconciling(),
		NextPayoutTime: timestamppb.New(t.nextPayout(terms.PayoutInterval)),
		Confirmations:  uint32(terms.Confirmations), MinPayout: terms.MinPayout, DailyCap: terms.DailyCap,
		MinStake: terms.MinStake, UnbondingTime: durationpb.New(terms.UnbondingTime),
	}
	s.AwaitsAdmin = record.GetAwaitsAdmin()
	if !admin {
		return s
	}
	s.PaidInDay = tx.PaidSince(time.Now().Add(-capPeriod))
	s.UnassignedDeposits, s.HeldWithdrawals = tx.UnassignedDeposits(), tx.HeldWithdrawals()
	t.mu.Lock()
	defer t.mu.Unlock()
	s.Shortfall = t.shortfall
	_, s.PayoutStuck = errors.AsType[stuckError](t.last.trouble)
	for _, settled := range t.reversed {
		s.ReversedTxids = append(s.ReversedTxids, settled.TxID)
	}
	return s
}

// WhyUnpaid says why the money in a ledger account is not in a payout yet. It returns "" if the account is empty.
func (t *Treasurer) WhyUnpaid(tx *state.Tx, account ledger.Account) string {
	if tx.Book.Balance(account) == 0 {
		return ""
	} else if tx.Treasury() == nil {
		return "it is play money, which is never paid out"
	}
	var r payoutRun
	skipped := ""
	t.locked(func() { r, skipped = t.run, t.run.skipped[account] })
	switch why := cmp.Or(t.obstacle(tx, account), t.holdUp(tx, false), skipped); {
	case why != "":
		return why
	case r.done || !lastPaid(tx, account).Before(r.period):
		interval := t.Terms(tx).PayoutInterval
		next := time.Now().Truncate(interval).Add(interval)
		return "it waits for the next payout, at " + next.UTC().Format(time.RFC3339)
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
		if address == nil || d.To.Minor != address.GetIndex() || tx.Credited(d.TxID, d.To.Minor) ||
			len(deposits) == most {
			continue
		}
		deposit := &assayv1.IncomingDeposit{
			Txid: d.TxID, Amount: d.Amount, Confirmations: uint32(confirmations(d.Height, t.last.height)),
		}
		if d.UnlockTime != 0 && d.Locked {
			deposit.Refusal = "its sender has locked it, so it is credited after " + unlockText(d.UnlockTime)
		}
		deposits = append(deposits, deposit)
	}
	return deposits
}

// unlockText formats a transaction's unlock time, which is a block height if it is small, and otherwise a Unix time.
func unlockText(unlockTime uint64) string {
	const firstTime, lastTime = 500_000_000, 253_402_300_799 // the second is the end of the year 9999
	if unlockTime < firstTime {
		return fmt.Sprint("block ", unlockTime)
	}
	return time.Unix(int64(min(unlockTime, lastTime)), 0).UTC().Format(time.RFC3339)
}
