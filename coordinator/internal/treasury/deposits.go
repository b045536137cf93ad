package treasury

import (
	"context"
	"slices"
	"strings"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
)

// reorgBlocks is how many of the latest blocks each pass reads again, in case a reorg has replaced them.
const reorgBlocks = 100

// creditDeposits credits the deposits that are final. It returns the sum of the deposits that are in blocks but not yet
// credited.
func (t *Treasurer) creditDeposits(ctx context.Context, tip monero.Tip) (uncredited uint64, err error) {
	transfers, err := t.Wallet.Incoming(ctx, t.scanned)
	if err != nil {
		return 0, err
	}
	holders := map[uint32]string{}
	holderOf := func(tx *state.Tx, index uint32) string {
		a := tx.Address(index)
		if a != nil && a.GetHolder() == "" && tx.Version() > 1 && tx.Treasury().GetReconciling() {
			return string(state.Unassigned(index))
		}
		return a.GetHolder()
	}
	if err := t.State.View(func(tx *state.Tx) {
		transfers = slices.DeleteFunc(transfers, func(d monero.Transfer) bool {
			holders[d.To.Minor] = holderOf(tx, d.To.Minor)
			// A wallet that has missed a payout's inputs takes its change for a deposit.
			return d.Amount == 0 || tx.Credited(d.TxID, d.To.Minor) || tx.IsBatch(d.TxID)
		})
	}); err != nil {
		return 0, err
	}
	var waiting []monero.Transfer
	scanned := tip.Height - min(tip.Height, reorgBlocks)
	for _, d := range transfers {
		final, err := t.isFinal(ctx, d, tip)
		switch holder := holders[d.To.Minor]; {
		case err != nil:
			return 0, err
		case final && holder != "":
			if err := t.credit(d, holder); err != nil {
				return 0, err
			}
			continue
		case d.Height > 0:
			uncredited, scanned = uncredited+d.Amount, min(scanned, d.Height-1)
		}
		waiting = append(waiting, d)
	}
	t.scanned = scanned
	t.locked(func() { t.incoming = waiting })
	return uncredited, nil
}

// confirmations returns how many confirmations a transaction at this height has, in a chain of this many blocks. Height
// 0 stands for a transaction that is in no block.
func confirmations(height, blocks uint64) uint64 {
	if height == 0 {
		return 0
	}
	return blocks - min(blocks, height)
}

// isFinal reports whether a deposit may be credited. Besides its confirmations, any unlock time must have passed, since
// locked money shows as confirmed but cannot be spent.
func (t *Treasurer) isFinal(ctx context.Context, d monero.Transfer, tip monero.Tip) (bool, error) {
	if d.Locked || confirmations(d.Height, tip.Height) < t.terms.Confirmations {
		return false, nil
	}
	at, err := t.Daemon.Locate(ctx, d.TxID)
	return at[d.TxID] == monero.Location{Place: monero.InBlock, Height: d.Height}, err
}

// credit commits a deposit to the ledger account of its holder.
func (t *Treasurer) credit(d monero.Transfer, holder string) error {
	deposit := &replicapb.Deposit{Txid: d.TxID, Index: d.To.Minor, Amount: d.Amount}
	if err := t.apply(&replicapb.Command{Kind: &replicapb.Command_Deposit{Deposit: deposit}}); err != nil {
		return err
	}
	t.Log.Info("deposit credited", "account", holder, "xmr", xmr.Format(d.Amount), "txid", d.TxID)
	if peer, isStake := strings.CutPrefix(holder, string(state.Stake(""))); isStake {
		t.stakeChanged(peer)
	}
	return nil
}
