package treasury

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/ledger"
)

// A ledger that comes from a backup, or from an old copy of the data directories, would pay again what has been paid
// since. An old copy does not know that it is old. So every pass matches the ledger with the wallet before it pays. Any
// sign that the wallet has gone further puts the ledger into the same state as a restore does.

const behindWallet = "the books may be behind the wallet, as after a restore"

var errUpgrading = errors.New(behindWallet + ", and can be reconciled once every coordinator is upgraded")

// match returns an error unless the ledger has every transaction that the wallet has sent, and every address that has
// been given out.
func (t *Treasurer) match(ctx context.Context, tip monero.Tip, f unsettledSummary) error {
	unbooked, err := t.findUnbooked(ctx, tip)
	if err != nil {
		return err
	}
	var (
		record  *replicapb.Treasury
		version uint32
	)
	if err := t.State.View(func(tx *state.Tx) { record, version = tx.Treasury(), tx.Version() }); err != nil {
		return err
	}
	lostAddresses, err := t.hasLostAddresses(ctx, record)
	switch {
	case err != nil:
		return err
	case len(unbooked) == 0 && !lostAddresses && !record.GetReconciling():
		return t.checkPool(ctx)
	case version == 1:
		return errUpgrading
	case record.GetReconciling():
		return t.reconcile(ctx, tip, f, unbooked)
	}
	t.Log.Warn("the wallet has gone further than the books",
		"transactions", len(unbooked), "addresses", lostAddresses)
	restored := &replicapb.Command_Restored{Restored: new(replicapb.Restored)}
	return cmp.Or(t.apply(&replicapb.Command{Kind: restored}), errMoved)
}

// findUnbooked returns the transactions that the wallet has sent and the ledger lacks, the oldest first.
func (t *Treasurer) findUnbooked(ctx context.Context, tip monero.Tip) ([]monero.Spend, error) {
	unbooked, err := t.Wallet.Outgoing(ctx, t.matched)
	if err != nil {
		return nil, err
	}
	err = t.State.View(func(tx *state.Tx) {
		unbooked = slices.DeleteFunc(unbooked, func(s monero.Spend) bool { return tx.Booked(s.TxID) })
	})
	if err != nil {
		return nil, err
	}
	if len(unbooked) == 0 {
		t.matched = tip.Height - min(tip.Height, reorgBlocks)
	}
	t.locked(func() { t.unbooked = unbooked })
	return unbooked, nil
}

// hasLostAddresses reports whether a deposit address has been given out that the ledger still counts as spare.
func (t *Treasurer) hasLostAddresses(ctx context.Context, record *replicapb.Treasury) (bool, error) {
	assigned, err := t.Wallet.Count(ctx, assignedCount)
	t.locked(func() {
		for _, d := range t.incoming {
			assigned = max(assigned, d.To.Minor+1)
		}
	})
	if err != nil || assigned <= record.GetAssigned() {
		return false, err
	}
	return true, nil
}

// reconcile brings a ledger that is behind the wallet up to date. Until that is done, it returns an error that says
// what the cluster waits for, or what an admin must do next.
func (t *Treasurer) reconcile(ctx context.Context, tip monero.Tip, f unsettledSummary, unbooked []monero.Spend) error {
	t.quietAt = cmp.Or(t.quietAt, tip.Height+t.terms.Confirmations)
	if err := t.stockGivenAddresses(ctx); err != nil {
		return err
	}
	if f.contested { // a contested batch holds its payees' money, so they cannot be charged for its rival
		t.locked(func() { t.unbooked = nil })
		return errors.New(behindWallet + ", and wait for a payout in them to be void")
	}
	if err := t.checkPool(ctx); err != nil {
		return err
	}
	if len(unbooked) > 0 {
		return t.adviseOn(ctx, unbooked)
	}
	if tip.Height < t.quietAt {
		return fmt.Errorf("%s, so the cluster waits until block %d for any payout that was under way",
			behindWallet, t.quietAt)
	}
	reconciled := &replicapb.Command_Reconciled{Reconciled: new(replicapb.Reconciled)}
	if err := t.apply(&replicapb.Command{Kind: reconciled}); err != nil {
		return err
	}
	t.quietAt = 0
	t.Log.Info("the books agree with the wallet again")
	return errMoved
}

// adviseOn returns the error that tells an admin how to book the first of the unbooked transactions.
func (t *Treasurer) adviseOn(ctx context.Context, unbooked []monero.Spend) error {
	first := unbooked[0]
	entry, err := t.knownEntry(ctx, first)
	if err != nil {
		return err
	}
	lack := fmt.Sprintf("the books lack %d of the wallet's transactions, of which the first took %s XMR",
		len(unbooked), xmr.Format(first.Outlay()))
	if entry == nil {
		return fmt.Errorf("%s; %s", lack, unknownCharges(first))
	}
	var before string
	err = t.State.View(func(tx *state.Tx) {
		before = tx.OperatorLacks(tx.BookingCost(entry))
		if before != "" && len(tx.UnassignedDeposits()) > 0 {
			before = "assign the deposits that assay payouts status lists; unless they cover it, " + before
		}
	})
	if before != "" {
		return cmp.Or(err, fmt.Errorf("%s; %s, and once that is credited, enter it with assay payouts book %s",
			lack, before, first.TxID))
	}
	return cmp.Or(err, fmt.Errorf("%s; enter it with assay payouts book %s", lack, first.TxID))
}

// checkPool fails while the daemon's pool has a transaction that spends the wallet's money and that the ledger does not
// know. The wallet does not list such a transaction, because payouts are sent through the daemon.
func (t *Treasurer) checkPool(ctx context.Context) error {
	unspent, err := t.Wallet.Unspent(ctx)
	if err != nil {
		return err
	}
	unsettled, err := read(t.State, (*state.Tx).Unsettled)
	if err != nil {
		return err
	}
	for _, b := range unsettled {
		for _, image := range b.GetKeyImages() {
			delete(unspent, image)
		}
	}
	switch place, err := t.Daemon.Spent(ctx, slices.Collect(maps.Keys(unspent))); {
	case err != nil || place == monero.Nowhere:
		return err
	case place == monero.InBlock:
		return fmt.Errorf("%w: the wallet counts money that a block has spent", errMoved)
	}
	return errors.New(behindWallet + ", so the cluster waits for a transaction of the wallet's to be mined")
}

// stockGivenAddresses adds to the state every deposit address that may have been given out since the backup, so that no
// address is given out twice. A wallet that was restored from its seed knows only the addresses that have received
// money.
func (t *Treasurer) stockGivenAddresses(ctx context.Context) error {
	record, readErr := read(t.State, (*state.Tx).Treasury)
	given, err := t.Wallet.Count(ctx, watchedCount)
	if err != nil || readErr != nil {
		return cmp.Or(err, readErr)
	}
	t.locked(func() {
		for _, d := range t.incoming {
			given = max(given, d.To.Minor+lookahead)
		}
	})
	if given <= record.GetAddresses() {
		return nil
	}
	for next := record.GetAddresses(); err == nil && next < given; next += lookahead {
		err = t.addAddresses(ctx, next, min(given-next, lookahead))
	}
	return cmp.Or(err, errMoved) // the deposits to these addresses must be credited first
}

// repayAdvances returns to the operator what it has advanced for payees, once those payees have money again.
func (t *Treasurer) repayAdvances() error {
	accounts, err := read(t.State, func(tx *state.Tx) []ledger.Account { return slices.Collect(tx.Repayable()) })
	for i := 0; err == nil && i < len(accounts); i++ {
		repay := &replicapb.Repay{Account: string(accounts[i])}
		err = t.apply(&replicapb.Command{Kind: &replicapb.Command_Repay{Repay: repay}})
	}
	return err
}
