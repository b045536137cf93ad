package treasury

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// The exported methods in this file turn an admin's request into a command, after checking the request against the
// chain. Their caller commits the command.

// A refusal is an error that says why an admin's request cannot be carried out at present.
type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) Unwrap() error   { return state.ErrNotYet }

func refuse(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

// Book returns the command that enters into the ledger a transaction which the wallet has sent and the ledger lacks.
func (t *Treasurer) Book(ctx context.Context, r *assayv1.BookPayoutRequest) (*replicapb.BookPayout, error) {
	if _, err := t.Weigh(ctx); err != nil {
		return nil, refuse("nothing can be booked, since %v", err)
	}
	var unbooked []monero.Spend
	t.locked(func() { unbooked = t.unbooked })
	i := slices.IndexFunc(unbooked, func(s monero.Spend) bool { return s.TxID == r.GetTxid() })
	if i < 0 {
		return nil, refuse("the wallet is not known to have sent a transaction %.64q that the books lack; "+
			"see assay payouts status", r.GetTxid())
	}
	entry, err := t.entryFor(ctx, unbooked[i], r)
	return &replicapb.BookPayout{Txid: r.GetTxid(), Outlay: unbooked[i].Outlay(), Entry: entry}, err
}

// entryFor returns the journal entry that says whom an unbooked transaction paid. A journal overrides the charges that
// an admin gives.
func (t *Treasurer) entryFor(ctx context.Context, spend monero.Spend, r *assayv1.BookPayoutRequest,
) (*replicapb.JournalEntry, error) {
	entry, err := t.knownEntry(ctx, spend)
	if err != nil {
		return nil, refuse("the journal cannot be read: %v", err)
	}
	if line := r.GetJournalLine(); entry == nil && line != "" {
		entry = new(replicapb.JournalEntry)
		if parseEntry([]byte(line), entry) != nil || !describes(entry, spend) {
			return nil, refuse("the journal's line for that transaction is damaged; try another coordinator's")
		}
	}
	if len(r.GetCharges()) == 0 {
		if entry == nil {
			return nil, refuse("%s", unknownCharges(spend))
		}
		return entry, nil
	}
	given, err := entryOfCharges(spend, r.GetCharges())
	switch {
	case entry == nil:
		return given, err
	case err != nil || charges(given.GetBatch()) != charges(entry.GetBatch()):
		return nil, refuse("its charges are known to be %s; leave out --charges", charges(entry.GetBatch()))
	}
	return entry, nil
}

// knownEntry returns the journal entry for an unbooked transaction, or nil if this coordinator cannot tell whom the
// transaction paid.
func (t *Treasurer) knownEntry(ctx context.Context, spend monero.Spend) (*replicapb.JournalEntry, error) {
	if spend.Amount == 0 { // a sweep has paid nobody
		return entryOfCharges(spend, []*assayv1.Balance{{Account: string(state.Operator), Amount: spend.Fee}})
	}
	entry, err := t.journalEntry(ctx, spend.TxID)
	if err != nil || !describes(entry, spend) {
		return nil, err
	}
	return entry, nil
}

// describes reports whether a journal entry has the txid and the total of a transaction that the wallet has sent.
func describes(entry *replicapb.JournalEntry, spend monero.Spend) bool {
	return entry.GetBatch().GetTxid() == spend.TxID && state.Outlay(entry.GetBatch()) == spend.Outlay()
}

// unknownCharges returns the advice to an admin on an unbooked transaction that this coordinator's journal lacks.
func unknownCharges(spend monero.Spend) string {
	return fmt.Sprintf("the leader's journal does not say whom it paid, and they would be paid again; "+
		"find the %s of any data directory from that time, and run assay payouts book %s --journal FILE; "+
		"only if no coordinator sent it, give --charges operator=%s instead",
		journalFile, spend.TxID, xmr.Format(spend.Outlay()))
}

// entryOfCharges makes a journal entry from the charges that an admin has given. The entry has no addresses and no
// proof.
func entryOfCharges(spend monero.Spend, given []*assayv1.Balance) (*replicapb.JournalEntry, error) {
	b := &replicapb.Batch{Txid: spend.TxID, Fee: spend.Fee, Time: timestamppb.New(time.Unix(spend.Timestamp, 0))}
	most := spend.Outlay() + spend.Fee/20 + maxPayments // the payees' shares of the fee are rounded up
	var sum uint64
	charged := map[string]bool{}
	for _, c := range given {
		if charged[c.GetAccount()] {
			return nil, refuse("%.64q is charged twice", c.GetAccount())
		}
		if c.GetAmount() > most-sum {
			return nil, refuse("the charges come to more than the %s XMR that it took", xmr.Format(spend.Outlay()))
		}
		charged[c.GetAccount()] = true
		sum += c.GetAmount()
		b.Payments = append(b.Payments, &replicapb.Payment{Account: c.GetAccount(), Amount: c.GetAmount()})
	}
	if sum < spend.Outlay() {
		return nil, refuse("the charges come to %s XMR, and it took %s; a payee who is left out would be paid again",
			xmr.Format(sum), xmr.Format(spend.Outlay()))
	}
	for i, share := range state.ShareEqually(sum-spend.Amount, b.GetPayments()) {
		b.Payments[i].Amount -= share
		b.Payments[i].Fee = share
	}
	return &replicapb.JournalEntry{Batch: b}, nil
}

// Replace returns the command that makes an unmined payout void. A signed transaction can be mined for as long as its
// inputs are unspent, even if this cluster forgets it. So the command carries a sweep: a transaction that sends one of
// those inputs back to the wallet.
func (t *Treasurer) Replace(ctx context.Context, txid string) (*replicapb.ReplaceBatch, error) {
	if _, err := t.Weigh(ctx); err != nil {
		return nil, refuse("no payout can be replaced, since %v", err)
	}
	var (
		unsettled []*replicapb.Batch
		own       string
	)
	err := t.State.View(func(tx *state.Tx) { unsettled, own = tx.Unsettled(), tx.Address(0).GetText() })
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(unsettled, func(b *replicapb.Batch) bool { return b.GetTxid() == txid })
	if i < 0 || unsettled[i].GetState() != state.Sending {
		return nil, refuse("no payout %.64q waits for a block; see assay payouts status", txid)
	}
	b := unsettled[i]
	input, err := t.inputToSweep(ctx, b)
	if err != nil {
		return nil, refuse("the payout cannot be replaced, since %v", err)
	}
	if input == "" {
		return &replicapb.ReplaceBatch{Number: b.GetNumber()}, t.checkOrphaned(ctx, b, i == 0)
	}
	const normalPriority, highestPriority = 2, 4
	sweep, err := t.Wallet.BuildSweep(ctx, input, own, min(normalPriority+len(b.GetSweeps()), highestPriority))
	if err != nil {
		return nil, refuse("the payout cannot be replaced, since %v", err)
	}
	return &replicapb.ReplaceBatch{
		Number: b.GetNumber(),
		Sweep:  &replicapb.Sweep{Txid: sweep.ID, Blob: sweep.Blob, KeyImage: input, Fee: sweep.Fee},
	}, nil
}

// inputToSweep returns the key image of the input that a sweep of this batch should spend: the input that earlier
// sweeps spend, or else the largest. It returns "" if the wallet has none of the batch's inputs.
func (t *Treasurer) inputToSweep(ctx context.Context, b *replicapb.Batch) (input string, _ error) {
	unspent, err := t.Wallet.Unspent(ctx)
	for _, image := range b.GetKeyImages() {
		if unspent[image] > unspent[input] {
			input = image
		}
	}
	if input != "" && len(b.GetSweeps()) > 0 {
		input = b.GetSweeps()[0].GetKeyImage()
	}
	return input, err
}

// checkOrphaned fails unless a reorg has removed a batch's inputs for good, so that the batch can never be mined.
func (t *Treasurer) checkOrphaned(ctx context.Context, b *replicapb.Batch, oldest bool) error {
	at, locateErr := t.Daemon.Locate(ctx, b.GetTxid())
	inputs, err := t.Daemon.Spent(ctx, b.GetKeyImages())
	var reversed int
	t.locked(func() { reversed = len(t.reversed) })
	switch {
	case locateErr != nil || err != nil:
		return refuse("the payout cannot be replaced, since %v", cmp.Or(locateErr, err))
	case inputs != monero.Nowhere:
		return refuse("the inputs of payout %d are spent already, so it is soon settled or made anew", b.GetNumber())
	case at[b.GetTxid()].Place != monero.Nowhere || !oldest || reversed > 0:
		return refuse("the wallet lacks the inputs of payout %d, which an earlier transaction may yet bring back; "+
			"see to that one first", b.GetNumber())
	}
	return nil
}

// Reverse returns the command that takes a settled transaction out of the ledger, because a reorg has removed it from
// the chain.
func (t *Treasurer) Reverse(ctx context.Context, txid string) (*replicapb.Reverse, error) {
	if _, err := t.Weigh(ctx); err != nil {
		return nil, refuse("nothing can be reversed, since %v", err)
	}
	var reversed []state.Settlement
	t.locked(func() { reversed = t.reversed })
	i := slices.IndexFunc(reversed, func(s state.Settlement) bool { return s.TxID == txid })
	if i < 0 {
		return nil, refuse("no reorg is known to have reversed %.64q; see assay payouts status", txid)
	}
	return &replicapb.Reverse{Txid: txid, Batch: reversed[i].Batch}, nil
}

// Cover returns the command by which the operator bears an unexplained shortfall in the wallet.
func (t *Treasurer) Cover(ctx context.Context) (*replicapb.Cover, error) {
	holdings, err := t.Weigh(ctx)
	switch {
	case err != nil:
		return nil, refuse("the wallet cannot be weighed, since %v", err)
	case holdings.Mismatch != nil:
		return nil, refuse("first see to this: %v", holdings.Mismatch)
	case holdings.shortfall() == 0:
		return nil, refuse("the wallet holds all that is owed")
	}
	return &replicapb.Cover{Amount: holdings.shortfall(), Outside: holdings.outside}, nil
}
