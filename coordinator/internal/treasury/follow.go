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
)

// A payout counts as stuck once it has been in the daemon's pool for this many blocks, or for this long.
const (
	stuckBlocks = 10
	stuckTime   = 30 * time.Minute
)

// An unsettledSummary says how the batches that are neither confirmed nor void stand, as of one tip of the chain.
type unsettledSummary struct {
	// spent is the piconero that the mined batches and sweeps have taken from the wallet.
	spent uint64
	// unmined are the batches that are in no block. The wallet knows nothing of them, and would spend their inputs
	// again.
	unmined []batchLocation
	// contested is set while a batch whose inputs another transaction has spent waits to be made void. Until then, that
	// batch holds its payees' money.
	contested bool
}

// A batchLocation says where the daemon has a batch, its sweeps and its inputs: in a block, in the pool, or nowhere.
type batchLocation struct {
	batch *replicapb.Batch
	// txids has the batch's own txid, and then the txids of its sweeps. The last is the transaction to send.
	txids  []string
	at     map[string]monero.Location
	inputs monero.Place
}

// minedSweep returns the batch's sweep that is in a block, or nil.
func (s batchLocation) minedSweep() *replicapb.Sweep {
	for _, sweep := range s.batch.GetSweeps() {
		if s.at[sweep.GetTxid()].Place == monero.InBlock {
			return sweep
		}
	}
	return nil
}

// locateBatch asks the daemon where a batch is. It returns errMoved if the chain's tip has changed meanwhile.
func (t *Treasurer) locateBatch(ctx context.Context, b *replicapb.Batch, tip monero.Tip) (batchLocation, error) {
	s := batchLocation{batch: b, txids: []string{b.GetTxid()}}
	for _, sweep := range b.GetSweeps() {
		s.txids = append(s.txids, sweep.GetTxid())
	}
	var locateErr, spentErr error
	s.at, locateErr = t.Daemon.Locate(ctx, s.txids...)
	s.inputs, spentErr = t.Daemon.Spent(ctx, b.GetKeyImages())
	// Both answers must describe the same chain, or the batch itself could be mistaken for a rival that spent its
	// inputs.
	after, err := t.Daemon.Tip(ctx)
	if err == nil && after.Hash != tip.Hash {
		err = errMoved
	}
	return s, cmp.Or(locateErr, spentErr, err)
}

// follow records the state that each unsettled batch has reached on the chain. It asks only the daemon, and not the
// wallet.
func (t *Treasurer) follow(ctx context.Context, tip monero.Tip) (f unsettledSummary, err error) {
	batches, err := read(t.State, (*state.Tx).Unsettled)
	if err != nil {
		return f, err
	}
	final := func(at monero.Location) bool { return confirmations(at.Height, tip.Height) >= t.terms.Confirmations }
	for _, b := range batches {
		s, err := t.locateBatch(ctx, b, tip)
		if err != nil {
			return f, err
		}
		next := &replicapb.MarkBatch{Number: b.GetNumber(), State: state.Sending}
		switch at, sweep := s.at[b.GetTxid()], s.minedSweep(); {
		case at.Place == monero.InBlock && final(at):
			next.State = state.Confirmed
		case at.Place == monero.InBlock:
			next.State = state.Mined
			f.spent += state.Outlay(b)
		case sweep != nil && final(s.at[sweep.GetTxid()]):
			next.State, next.Sweep = state.Void, sweep.GetTxid()
		case sweep != nil:
			f.spent += sweep.GetFee()
		case s.inputs == monero.InBlock:
			final, err := t.outwaitRival(ctx, b, tip)
			if err != nil {
				return f, err
			}
			if final {
				next.State = state.Void
			}
		}
		if err := t.mark(b, next); err != nil {
			return f, err
		}
		if next.GetState() == state.Sending {
			f.unmined = append(f.unmined, s)
			f.contested = f.contested || s.inputs == monero.InBlock
		}
	}
	return f, nil
}

// outwaitRival reports whether a rival, another transaction that has spent a batch's inputs, has enough confirmations.
// The daemon does not say which block the rival is in, so they are counted from the tip at which it was first seen.
func (t *Treasurer) outwaitRival(ctx context.Context, b *replicapb.Batch, tip monero.Tip) (bool, error) {
	seen, known := t.rivals[b.GetNumber()]
	known = known && seen.Height <= tip.Height
	if known {
		var err error
		known, err = t.Daemon.Extends(ctx, seen)
		if err != nil {
			return false, err
		}
	}
	if !known {
		t.rivals[b.GetNumber()] = tip
		return false, nil
	}
	return tip.Height >= seen.Height+t.terms.Confirmations, nil
}

// mark commits a batch's next state, unless the batch is in that state already.
func (t *Treasurer) mark(b *replicapb.Batch, next *replicapb.MarkBatch) error {
	if next.GetState() == b.GetState() {
		return nil
	}
	err := t.apply(&replicapb.Command{Kind: &replicapb.Command_MarkBatch{MarkBatch: next}})
	if err == nil {
		t.Log.Info("payout has moved on", "batch", b.GetNumber(), "state", next.GetState(), "txid", b.GetTxid())
	}
	if next.GetState() == state.Void { // its payees are due again
		t.locked(func() { t.run = payoutRun{} })
	}
	return err
}

// A stuckError says why a payout has not been mined, and names the command that resolves that.
type stuckError struct {
	batch *replicapb.Batch
	why   string
}

func (e stuckError) Error() string {
	return fmt.Sprintf("payout %d is stuck, and holds up all others: %s; make it anew with assay payouts replace %s",
		e.batch.GetNumber(), e.why, e.batch.GetTxid())
}

// A poolStay records when this leader first saw a transaction in the daemon's pool.
type poolStay struct {
	height uint64
	time   time.Time
}

// push sends the unmined batches that the daemon lacks. It returns an error for the first batch that is stuck, or that
// is waiting to be made anew.
func (t *Treasurer) push(ctx context.Context, tip monero.Tip, unmined []batchLocation) (trouble error) {
	stays := map[string]poolStay{}
	for _, s := range unmined {
		var err error
		last := s.txids[len(s.txids)-1]
		isOwn := func(txid string) bool { return s.at[txid].Place == monero.InPool }
		switch {
		case s.minedSweep() != nil:
			err = fmt.Errorf("payout %d has been replaced, and is made anew once that is confirmed",
				s.batch.GetNumber())
		case s.inputs == monero.InBlock || s.inputs == monero.InPool && !slices.ContainsFunc(s.txids, isOwn):
			err = fmt.Errorf("another transaction spends the inputs of payout %d, which is made anew once that is "+
				"confirmed", s.batch.GetNumber())
		case s.at[last].Place == monero.Nowhere:
			err = t.send(ctx, s)
		default:
			stay := cmp.Or(t.poolStays[last], poolStay{tip.Height, time.Now()})
			stays[last] = stay
			if tip.Height >= stay.height+stuckBlocks || time.Since(stay.time) >= stuckTime {
				since := stay.time.UTC().Format(time.RFC3339)
				err = stuckError{s.batch, "no block has taken it from the pool since " + since}
			}
		}
		trouble = cmp.Or(trouble, err)
	}
	t.poolStays = stays
	return trouble
}

// send broadcasts a batch, or the batch's last sweep in its place. It does nothing while payouts are paused.
func (t *Treasurer) send(ctx context.Context, s batchLocation) error {
	record, err := read(t.State, (*state.Tx).Treasury)
	if err != nil || record.GetPaused() || record.GetReconciling() {
		return err
	}
	blob, sweeps := s.batch.GetBlob(), s.batch.GetSweeps()
	if len(sweeps) > 0 {
		blob = sweeps[len(sweeps)-1].GetBlob()
		// The daemon takes no second spend of an input into its pool.
		err = t.Daemon.Forget(ctx, s.txids[0], s.txids[1:len(sweeps)]...)
	}
	if len(blob) == 0 {
		return stuckError{s.batch, "a reorg has dropped it, and the journal that it was booked from cannot send it"}
	}
	if err == nil {
		err = t.Daemon.Send(ctx, blob)
	}
	if _, refused := errors.AsType[*monero.Error](err); refused {
		return stuckError{s.batch, err.Error()}
	} else if err != nil {
		return fmt.Errorf("payout %d cannot be sent: %w", s.batch.GetNumber(), err)
	}
	return nil
}
