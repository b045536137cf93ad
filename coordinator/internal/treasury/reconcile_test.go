package treasury

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/monero/regtest"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/monerotest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// copyBooks copies the present state, and returns a function that goes back to that copy in an otherwise empty
// directory.
func (o *office) copyBooks() (rollBack func()) {
	var saved bytes.Buffer
	snapshot, err := o.State.Snapshot()
	jobtest.Check(o.t, err)
	jobtest.Check(o.t, snapshot.Save(&saved))
	snapshot.Release()
	return func() {
		o.State = o.emptyState()
		jobtest.Check(o.t, o.State.Restore(bytes.NewReader(saved.Bytes())))
		o.newTerm(o.wallet)
	}
}

// backUp is like copyBooks, but the copy knows that it has been restored.
func (o *office) backUp() (restore func()) {
	rollBack := o.copyBooks()
	return func() {
		rollBack()
		o.do(&replicapb.Command{Kind: &replicapb.Command_Restored{Restored: new(replicapb.Restored)}})
	}
}

func (o *office) book(r *assayv1.BookPayoutRequest) error {
	booking, err := ask(o, func() (*replicapb.BookPayout, error) { return o.Book(o.t.Context(), r) })
	if err != nil {
		return err
	}
	return o.apply(&replicapb.Command{Kind: &replicapb.Command_BookPayout{BookPayout: booking}})
}

func (o *office) withdraw(amount uint64, address string) {
	c := &replicapb.Withdraw{Holder: string(owner), Address: address, Amount: amount}
	o.do(&replicapb.Command{Kind: &replicapb.Command_Withdraw{Withdraw: c}})
}

func wantRefusal(t *testing.T, err error, why string) {
	t.Helper()
	if !errors.Is(err, state.ErrNotYet) || !strings.Contains(err.Error(), why) {
		t.Errorf("got %v, want a refusal with %q", err, why)
	}
}

const awaitsAdmin = "payouts wait for an admin since the restore"

func TestRestoredBooksPayNobodyTwice(t *testing.T) {
	o := newOffice(t)
	o.deposit(xmr.One)
	o.earn(tenth, o.payees.At(1), o.payees.At(2))
	restore := o.backUp()
	late := o.addressOf(state.Funds("late"))
	o.withdraw(tenth, o.payees.At(3))
	o.send()
	lost := o.batches()[0]

	// The payout is still in the pool, where the wallet does not see it.
	restore()
	o.pass("waits for a transaction of the wallet's to be mined")
	o.pause(false)
	assignNew := &replicapb.Command_AssignAddress{AssignAddress: &replicapb.AssignAddress{Holder: "owner/new"}}
	wantRefusal(t, o.apply(&replicapb.Command{Kind: assignNew}), "no deposit address")
	o.Send(monero.Destination{Address: late, Amount: tenth})
	o.Blocks(11)
	o.pass("enter it with assay payouts book " + lost.GetTxid())
	o.wantBatches()

	// The data directory is new, so the journal is the one in the wallet.
	byOperator := []*assayv1.Balance{{Account: "operator", Amount: state.Outlay(lost)}}
	wantRefusal(t, o.book(&assayv1.BookPayoutRequest{Txid: lost.GetTxid(), Charges: byOperator}), "leave out --charges")
	jobtest.Check(t, o.book(&assayv1.BookPayoutRequest{Txid: lost.GetTxid()}))
	wantRefusal(t, o.book(&assayv1.BookPayoutRequest{Txid: lost.GetTxid()}), "not known to have sent")
	o.pass(awaitsAdmin)
	if o.balance(owner) != xmr.One-3*tenth || view(o, (*state.Tx).Payable) != nil {
		t.Errorf("the owner has %d, and %v are due", o.balance(owner), view(o, (*state.Tx).Payable))
	}

	held := o.status().GetUnassignedDeposits()
	if len(held) != 1 || held[0].GetAddress() != late || held[0].GetAmount() != tenth ||
		o.balance(state.Operator) >= tenth {
		t.Errorf("%v is unassigned, and the operator has %d", held, o.balance(state.Operator))
	}
	if o.addressOf(state.Funds("new")) == late {
		t.Error("an address is given out twice")
	}

	// Nothing goes out until an admin has looked.
	o.earn(2*tenth, o.payees.At(4))
	o.withdraw(tenth, o.payees.At(5))
	o.pass(awaitsAdmin)
	o.wantUnpaid(state.Withdrawal(owner), "until an admin has looked")
	o.wantBatches(state.Confirmed)
	if held := o.status().GetHeldWithdrawals(); len(held) != 1 || held[0].GetAddress() != o.payees.At(5) {
		t.Errorf("the admin is shown %v", held)
	}
	o.pause(false)
	o.send()
	o.Blocks(10)
	o.pass("")
	o.wantEachPaidOnce(5)

	o.backUp()()
	o.pass("waits until block")

	// Books that begin anew must not take the wallet over.
	o.State = o.emptyState()
	o.newTerm(o.wallet)
	o.found()
	o.pass("the wallet has served another cluster")
}

func TestAnOldCopyOfTheBooksPaysNobodyTwice(t *testing.T) {
	o := newOffice(t)
	o.deposit(xmr.One)
	o.Send(monero.Destination{Address: o.addressOf(owner), Amount: xmr.One}) // for a second payout to spend
	o.Blocks(10)
	o.pass("")
	o.earn(tenth, o.payees.At(1), o.payees.At(2))
	rollBack := o.copyBooks()

	// All that this copy lacks is an address.
	o.addressOf(state.Funds("late"))
	o.pause(true)
	o.pass("paused")
	rollBackAgain := o.copyBooks()
	rollBack()
	o.pass("waits until block")
	rollBackAgain()
	o.pause(false)
	rollBack = o.copyBooks()

	o.Spread = time.Hour
	o.pass("still spreading")
	o.Spread = 0
	o.send()
	lost := o.batches()[0]
	line, err := os.ReadFile(o.journalPath())
	jobtest.Check(t, err)
	rollBack()
	o.pass("waits for a transaction of the wallet's to be mined")
	o.Blocks(1)
	o.pass("enter it with assay payouts book " + lost.GetTxid())
	if s := o.status(); !s.GetReconciling() || s.GetShortfall() != state.Outlay(lost) {
		t.Errorf("the status is %v", s)
	}

	// A wallet that is restored from its seed has no journal.
	jobtest.Check(t, o.Wallet.SetNote(t.Context(), journalNote+lost.GetTxid(), ""))
	o.pass("--journal FILE")
	request := &assayv1.BookPayoutRequest{Txid: lost.GetTxid()}
	wantRefusal(t, o.book(request), "they would be paid again")
	request.Charges = []*assayv1.Balance{{Account: "earned/0", Amount: tenth}}
	wantRefusal(t, o.book(request), "who is left out would be paid again")
	request.Charges, request.JournalLine = nil, string(line[:len(line)/2])
	wantRefusal(t, o.book(request), "is damaged")
	o.wantBatches()
	request.JournalLine = string(line)
	jobtest.Check(t, o.book(request))
	o.Blocks(10)
	o.pass(awaitsAdmin)
	o.pause(false)
	o.pass("")
	o.wantBatches(state.Confirmed)
	o.wantEachPaidOnce(2)
}

func TestAFollowerKeepsTheJournalPastATornLine(t *testing.T) {
	o := &office{t: t}
	config := Config{State: o.emptyState(), Log: slog.New(slog.DiscardHandler)}
	o.Treasurer = &Treasurer{Treasury: &Treasury{Config: config}}
	o.newTerm(monerotest.Wallet{Wallet: new(regtest.Wallet)})
	o.found()
	jobtest.Check(t, os.WriteFile(o.journalPath(), []byte(`{"batch":{"txid":"first"`), 0o600))
	for number, txid := range []string{"first", "second"} {
		b := &replicapb.Batch{Number: uint64(number + 1), Txid: txid}
		o.do(&replicapb.Command{Kind: &replicapb.Command_AddBatch{AddBatch: b}})
		jobtest.Check(t, o.mark(b, &replicapb.MarkBatch{Number: b.GetNumber(), State: state.Mined}))
		jobtest.Check(t, o.tend(t.Context()))
	}
	entries, err := o.readJournalFile()
	if err != nil || len(entries) != 2 || entries["first"].GetBatch().GetNumber() != 1 {
		t.Errorf("the journal has %v, %v", entries, err)
	}
}
