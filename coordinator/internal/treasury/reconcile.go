package treasury

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/monero"
	"github.com/assay/assay/internal/xmr"
)

const afterRestore = "the cluster was restored from a backup"

// reconcile fails until books that come from a backup have all that the wallet has sent. Before that they
// would pay again what was paid after the backup.
func (t *Treasurer) reconcile(ctx context.Context, tip monero.Tip, f flight) error {
	record, err := read(t.State, (*state.Tx).Treasury)
	if err != nil || !record.GetReconciling() {
		return err
	}
	t.quietAt = cmp.Or(t.quietAt, tip.Height+t.terms.Confirmations)
	if f.contested { // its payees could not be charged for the one that took its place
		t.locked(func() { t.strays = nil })
		return fmt.Errorf("%s, and waits for a payout in it to be void", afterRestore)
	} else if err := t.checkPool(ctx); err != nil {
		return err
	}
	strays, err := t.Wallet.Outgoing(ctx)
	if err = cmp.Or(err, t.State.View(func(tx *state.Tx) {
		strays = slices.DeleteFunc(strays, func(s monero.Transfer) bool { return tx.IsBatch(s.TxID) })
	})); err != nil {
		return err
	}
	if t.locked(func() { t.strays = strays }); len(strays) > 0 {
		return fmt.Errorf("%s, and its books lack %d of the wallet's transactions; enter the first, of %s XMR, with assay payouts book %s",
			afterRestore, len(strays), xmr.Format(strays[0].Amount), strays[0].TxID)
	} else if tip.Height < t.quietAt {
		return fmt.Errorf("%s, and waits until block %d for any payout that was under way", afterRestore, t.quietAt)
	}
	if err := t.stockGivenAddresses(ctx, record); err != nil {
		return err
	}
	if err := t.apply(&replicapb.Command{Kind: &replicapb.Command_Reconciled{Reconciled: new(replicapb.Reconciled)}}); err != nil {
		return err
	}
	t.Log.Info("the restored books agree with the wallet")
	return errMoved
}

// checkPool fails while a transaction that spends the wallet's money waits for a block. The wallet does not show one that it did not send.
func (t *Treasurer) checkPool(ctx context.Context) error {
	unspent, err := t.Wallet.KeyImages(ctx)
	if err != nil {
		return err
	}
	const imagesPerCall = 1000
	for images := range slices.Chunk(unspent, imagesPerCall) {
		if place, err := t.Daemon.Spent(ctx, images); err != nil || place != monero.Nowhere {
			return cmp.Or(err, fmt.Errorf("%s, and waits for a transaction of the wallet's to be mined", afterRestore))
		}
	}
	return nil
}

// stockGivenAddresses enters all that may have been given out since the backup, so that none is given twice. A wallet
// that was restored from its seed knows only of those that money has come to.
func (t *Treasurer) stockGivenAddresses(ctx context.Context, record *replicapb.Treasury) error {
	given, err := t.Wallet.Count(ctx, watchedCount)
	t.locked(func() {
		for _, d := range t.incoming {
			given = max(given, d.To.Minor+lookahead)
		}
	})
	for next := record.GetAddresses(); err == nil && next < given; next += lookahead {
		err = t.addAddresses(ctx, next, min(given-next, lookahead))
	}
	return err
}

// Stray returns what a transaction that the books lack took from the wallet, or 0 if no such one is known.
func (t *Treasurer) Stray(txid string) (outlay uint64) {
	t.locked(func() {
		if i := slices.IndexFunc(t.strays, func(s monero.Transfer) bool { return s.TxID == txid }); i >= 0 {
			outlay = t.strays[i].Amount
		}
	})
	return outlay
}

// charges spells a batch as assay payouts book takes it. The log is then a record that outlives the state.
func charges(b *replicapb.Batch) string {
	var parts []string
	for _, p := range b.GetPayments() {
		parts = append(parts, p.GetAccount()+"="+xmr.Format(p.GetAmount()+p.GetFee()))
	}
	return strings.Join(parts, ",")
}
