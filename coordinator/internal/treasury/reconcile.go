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

// Books that come from a backup, or from an old copy of the data directories, would pay again what has been paid
// since. An old copy does not know that it is one. So every pass matches the books with the wallet before it pays,
// and any sign that the wallet has gone further puts the books in the state that a restore leaves them in.

const behindWallet = "the books may be behind the wallet, as after a restore"

var errUpgrading = errors.New(behindWallet + ", and can be reconciled once every coordinator is upgraded")

// match fails unless the books have all that the wallet has done.
func (t *Treasurer) match(ctx context.Context, tip monero.Tip, f flight) error {
	strays, err := t.findStrays(ctx, tip)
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
	case len(strays) == 0 && !lostAddresses && !record.GetReconciling():
		return t.checkPool(ctx)
	case version == 1:
		return errUpgrading
	case record.GetReconciling():
		return t.reconcile(ctx, tip, f, strays)
	}
	t.Log.Warn("the wallet has gone further than the books", "transactions", len(strays), "addresses", lostAddresses)
	restored := &replicapb.Command_Restored{Restored: new(replicapb.Restored)}
	return cmp.Or(t.apply(&replicapb.Command{Kind: restored}), errMoved)
}

// findStrays returns the transactions that the wallet has sent and the books lack, the oldest first.
func (t *Treasurer) findStrays(ctx context.Context, tip monero.Tip) ([]monero.Spend, error) {
	strays, err := t.Wallet.Outgoing(ctx, t.matched)
	if err != nil {
		return nil, err
	}
	err = t.State.View(func(tx *state.Tx) {
		strays = slices.DeleteFunc(strays, func(s monero.Spend) bool { return tx.Booked(s.TxID) })
	})
	if err != nil {
		return nil, err
	}
	if len(strays) == 0 {
		t.matched = tip.Height - min(tip.Height, reorgBlocks)
	}
	t.locked(func() { t.strays = strays })
	return strays, nil
}

// hasLostAddresses reports whether an address has been given out that the books take for spare.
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

// reconcile fails, with what an admin is to do next, until books that are behind have caught up.
func (t *Treasurer) reconcile(ctx context.Context, tip monero.Tip, f flight, strays []monero.Spend) error {
	t.quietAt = cmp.Or(t.quietAt, tip.Height+t.terms.Confirmations)
	if err := t.stockGivenAddresses(ctx); err != nil {
		return err
	}
	if f.contested { // its payees could not be charged for the one that took its place
		t.locked(func() { t.strays = nil })
		return errors.New(behindWallet + ", and wait for a payout in them to be void")
	}
	if err := t.checkPool(ctx); err != nil {
		return err
	}
	if len(strays) > 0 {
		return t.adviseOn(ctx, strays)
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

// adviseOn returns the error that tells an admin how to book the first of the strays.
func (t *Treasurer) adviseOn(ctx context.Context, strays []monero.Spend) error {
	first := strays[0]
	entry, err := t.knownEntry(ctx, first)
	if err != nil {
		return err
	}
	lack := fmt.Sprintf("the books lack %d of the wallet's transactions, of which the first took %s XMR",
		len(strays), xmr.Format(first.Outlay()))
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

// checkPool fails while a transaction that the books do not know spends the wallet's money, and waits for a block.
// The wallet does not show such a one, since it never sends.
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

// stockGivenAddresses enters all that may have been given out since the backup, so that none is given twice. A wallet
// that was restored from its seed knows only of those that money has come to.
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
	return cmp.Or(err, errMoved) // the deposits to them are to be credited first
}

// repayAdvances returns to the operator what it has advanced for payees who have money again.
func (t *Treasurer) repayAdvances() error {
	accounts, err := read(t.State, func(tx *state.Tx) []ledger.Account { return slices.Collect(tx.Repayable()) })
	for i := 0; err == nil && i < len(accounts); i++ {
		repay := &replicapb.Repay{Account: string(accounts[i])}
		err = t.apply(&replicapb.Command{Kind: &replicapb.Command_Repay{Repay: repay}})
	}
	return err
}
