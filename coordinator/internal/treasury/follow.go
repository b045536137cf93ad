package treasury

import (
	"cmp"
	"context"
	"fmt"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/monero"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A flight is how the unsettled batches stand, as of one tip.
type flight struct {
	// spent is what those in blocks have taken from the wallet.
	spent uint64
	// unmined is set while one is in no block. The wallet knows nothing of it, and would spend its
	// inputs again.
	unmined bool
	// contested is set while one waits to be made void, and so holds its payees' money.
	contested bool
	trouble   error
}

// follow sees each unsettled batch on its way. It asks only the daemon.
func (t *Treasurer) follow(ctx context.Context, tip monero.Tip) (f flight, err error) {
	batches, err := read(t.State, (*state.Tx).Unsettled)
	if err != nil {
		return f, err
	}
	for _, b := range batches {
		place, height, findErr := t.Daemon.Find(ctx, b.GetTxid())
		inputs, spentErr := t.Daemon.Spent(ctx, b.GetKeyImages())
		// Both answers must be of one chain, or the batch itself could pass for its rival.
		if after, err := t.Daemon.Tip(ctx); cmp.Or(findErr, spentErr, err) != nil || after.Hash != tip.Hash {
			return f, cmp.Or(findErr, spentErr, err, errMoved)
		}
		next := state.Sending
		switch {
		case place == monero.InBlock && confirmations(height, tip.Height) >= t.terms.Confirmations:
			next = state.Confirmed
		case place == monero.InBlock:
			next, f.spent = state.Mined, f.spent+state.Outlay(b)
		case inputs == monero.InBlock:
			if next, err = t.outwaitRival(ctx, b, tip); err != nil {
				return f, err
			}
			f.contested = f.contested || next == state.Sending
		}
		if err := t.mark(b, next); err != nil {
			return f, err
		} else if next != state.Sending {
			continue
		}
		switch f.unmined = true; {
		case place == monero.Nowhere && inputs == monero.Nowhere:
			f.trouble = cmp.Or(f.trouble, t.send(ctx, b))
		case place == monero.Nowhere || inputs == monero.InBlock:
			f.trouble = fmt.Errorf("another transaction spends the inputs of payout %d, which is made anew once that is confirmed", b.GetNumber())
		}
	}
	return f, nil
}

// outwaitRival makes a batch void once the chain that had its rival has grown by enough blocks.
// The daemon does not say which block that is in.
func (t *Treasurer) outwaitRival(ctx context.Context, b *replicapb.Batch, tip monero.Tip) (assayv1.PayoutState, error) {
	seen, known := t.rivals[b.GetNumber()]
	if known = known && seen.Height <= tip.Height; known {
		var err error
		if known, err = t.Daemon.Extends(ctx, seen); err != nil {
			return state.Sending, err
		}
	}
	if !known {
		t.rivals[b.GetNumber()] = tip
	} else if tip.Height >= seen.Height+t.terms.Confirmations {
		return state.Void, nil
	}
	return state.Sending, nil
}

func (t *Treasurer) mark(b *replicapb.Batch, next assayv1.PayoutState) error {
	if next == b.GetState() {
		return nil
	}
	err := t.apply(&replicapb.Command{Kind: &replicapb.Command_MarkBatch{MarkBatch: &replicapb.MarkBatch{Number: b.GetNumber(), State: next}}})
	if err == nil {
		t.Log.Info("payout has moved on", "batch", b.GetNumber(), "state", next, "txid", b.GetTxid())
	}
	if next == state.Void { // its payees are due again
		t.locked(func() { t.run = run{} })
	}
	return err
}

func (t *Treasurer) send(ctx context.Context, b *replicapb.Batch) error {
	if record, err := read(t.State, (*state.Tx).Treasury); err != nil || record.GetPaused() || record.GetReconciling() {
		return err
	}
	if err := t.Daemon.Send(ctx, b.Blob); err != nil {
		return fmt.Errorf("payout %d cannot be sent: %w", b.GetNumber(), err)
	}
	return nil
}
