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

// A payout is stuck once it has been in the pool for so many blocks, or for so long.
const (
	stuckBlocks = 10
	stuckTime   = 30 * time.Minute
)

// A flight is how the unsettled batches stand, as of one tip.
type flight struct {
	// spent is what those in blocks, and their sweeps, have taken from the wallet.
	spent uint64
	// unmined are in no block. The wallet knows nothing of them, and would spend their inputs again.
	unmined []sighting
	// contested is set while one waits to be made void, and so holds its payees' money.
	contested bool
}

// A sighting is where the daemon has a batch.
type sighting struct {
	batch *replicapb.Batch
	// txids are the batch's own and then its sweeps'. The last is the one to send.
	txids  []string
	at     map[string]monero.Location
	inputs monero.Place
}

// minedSweep returns the batch's sweep that is in a block, or nil.
func (s sighting) minedSweep() *replicapb.Sweep {
	for _, sweep := range s.batch.GetSweeps() {
		if s.at[sweep.GetTxid()].Place == monero.InBlock {
			return sweep
		}
	}
	return nil
}

func (t *Treasurer) sight(ctx context.Context, b *replicapb.Batch, tip monero.Tip) (sighting, error) {
	s := sighting{batch: b, txids: []string{b.GetTxid()}}
	for _, sweep := range b.GetSweeps() {
		s.txids = append(s.txids, sweep.GetTxid())
	}
	var locateErr, spentErr error
	s.at, locateErr = t.Daemon.Locate(ctx, s.txids...)
	s.inputs, spentErr = t.Daemon.Spent(ctx, b.GetKeyImages())
	// Both answers must be of one chain, or the batch itself could pass for its rival.
	after, err := t.Daemon.Tip(ctx)
	if err == nil && after.Hash != tip.Hash {
		err = errMoved
	}
	return s, cmp.Or(locateErr, spentErr, err)
}

// follow records what the chain has made of each unsettled batch. It asks only the daemon.
func (t *Treasurer) follow(ctx context.Context, tip monero.Tip) (f flight, err error) {
	batches, err := read(t.State, (*state.Tx).Unsettled)
	if err != nil {
		return f, err
	}
	final := func(at monero.Location) bool { return confirmations(at.Height, tip.Height) >= t.terms.Confirmations }
	for _, b := range batches {
		s, err := t.sight(ctx, b, tip)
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

// outwaitRival reports whether the chain that had a batch's rival has grown by enough blocks.
// The daemon does not say which block the rival is in.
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

func (t *Treasurer) mark(b *replicapb.Batch, next *replicapb.MarkBatch) error {
	if next.GetState() == b.GetState() {
		return nil
	}
	err := t.apply(&replicapb.Command{Kind: &replicapb.Command_MarkBatch{MarkBatch: next}})
	if err == nil {
		t.Log.Info("payout has moved on", "batch", b.GetNumber(), "state", next.GetState(), "txid", b.GetTxid())
	}
	if next.GetState() == state.Void { // its payees are due again
		t.locked(func() { t.run = run{} })
	}
	return err
}

// A stuckError says why a payout is in no block, and what resolves that.
type stuckError struct {
	batch *replicapb.Batch
	why   string
}

func (e stuckError) Error() string {
	return fmt.Sprintf("payout %d is stuck, and holds up all others: %s; make it anew with assay payouts replace %s",
		e.batch.GetNumber(), e.why, e.batch.GetTxid())
}

// A poolStay is since when a term has seen a transaction in the pool.
type poolStay struct {
	height uint64
	time   time.Time
}

// push sends the batches that the daemon lacks, and says why the first that is on no way to a block is not.
func (t *Treasurer) push(ctx context.Context, tip monero.Tip, unmined []sighting) (trouble error) {
	stays := map[string]poolStay{}
	for _, s := range unmined {
		var err error
		last := s.txids[len(s.txids)-1]
		isOwn := func(txid string) bool { return s.at[txid].Place == monero.InPool }
		switch {
		case s.minedSweep() != nil:
			err = fmt.Errorf("payout %d has been replaced, and is made anew once that is confirmed", s.batch.GetNumber())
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

// send broadcasts a batch, or its last sweep in its place.
func (t *Treasurer) send(ctx context.Context, s sighting) error {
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
