package treasury

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
)

// deepestReorg is how many blocks deep, beyond their confirmations, settled transactions are checked after a reorg.
const deepestReorg = 1000

// watchSettled fails while the chain lacks a transaction that the ledger treats as final. It checks at the start of a
// term, and whenever the chain has done anything but grow.
func (t *Treasurer) watchSettled(ctx context.Context, tip monero.Tip) error {
	grown := t.watchedTip.Height > 0 && t.watchedTip.Height <= tip.Height
	if grown && t.watchedTip.Hash != tip.Hash {
		var err error
		grown, err = t.Daemon.Extends(ctx, t.watchedTip)
		if err != nil {
			return err
		}
	}
	if grown {
		t.watchedTip = tip
		return nil
	}
	t.watchedTip, t.scanned, t.matched = monero.Tip{}, 0, 0
	reversed, err := t.findReversed(ctx, tip)
	if err != nil {
		return err
	}
	t.locked(func() { t.reversed, t.unbooked = reversed, nil }) // the unbooked are found again
	if len(reversed) == 0 {
		t.watchedTip = tip
		return nil
	}
	return reversedError(reversed)
}

// findReversed returns the settled deposits and payouts that are no longer in a block, the newest first.
func (t *Treasurer) findReversed(ctx context.Context, tip monero.Tip) (reversed []state.Settlement, _ error) {
	for before := uint64(math.MaxUint64); before > 0; {
		var settled []state.Settlement
		err := t.State.View(func(tx *state.Tx) { settled, before = tx.Settlements(before, monero.MaxLookups) })
		if err != nil {
			return nil, err
		}
		var txids []string
		for _, s := range settled {
			txids = append(txids, s.TxID)
		}
		locations, err := t.Daemon.Locate(ctx, txids...)
		if err != nil {
			return nil, err
		}
		allDeep := len(settled) > 0
		for _, s := range settled {
			at := locations[s.TxID]
			if at.Place != monero.InBlock {
				reversed = append(reversed, s)
			}
			allDeep = allDeep && confirmations(at.Height, tip.Height) > t.terms.Confirmations+deepestReorg
		}
		if allDeep {
			break
		}
	}
	return reversed, nil
}

// A reversedError names the settled transactions that the chain lacks, the newest first.
type reversedError []state.Settlement

func (reversed reversedError) Error() string {
	const mostNamed = 10
	var names []string
	for _, s := range reversed[:min(len(reversed), mostNamed)] {
		kind := "the deposit"
		if s.Batch > 0 {
			kind = "the payout"
		}
		names = append(names, fmt.Sprintf("%s %s, of %s XMR", kind, s.TxID, xmr.Format(s.Amount)))
	}
	if more := len(reversed) - len(names); more > 0 {
		names = append(names, fmt.Sprint(more, " more"))
	}
	return fmt.Sprintf("a reorg has reversed %s; payouts wait until each is in a block again, or is taken out of "+
		"the books, as with assay payouts reverse %s", strings.Join(names, ", and "), reversed[0].TxID)
}
