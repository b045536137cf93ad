package treasury

import (
	"bytes"
	"errors"
	"testing"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/jobspec/jobtest"
	"github.com/assay/assay/internal/monero"
	"github.com/assay/assay/internal/xmr"
)

// backUp returns the way back to the present state.
func (o *office) backUp() (restore func()) {
	var saved bytes.Buffer
	snapshot, err := o.State.Snapshot()
	jobtest.Check(o.t, err)
	jobtest.Check(o.t, snapshot.Save(&saved))
	snapshot.Release()
	return func() {
		o.State = o.emptyState()
		jobtest.Check(o.t, o.State.Restore(&saved))
		o.newTerm(o.wallet)
		o.do(&replicapb.Command{Kind: &replicapb.Command_Restored{Restored: new(replicapb.Restored)}})
	}
}

func TestRestoredBooksPayNobodyTwice(t *testing.T) {
	o := newOffice(t)
	o.deposit(xmr.One)
	o.earn(tenth, o.payees.At(1), o.payees.At(2))
	restore := o.backUp()
	late := o.addressOf(state.Funds("late"))
	o.send()
	lost := o.batches()[0]

	// The payout is still in the pool, where the wallet does not see it.
	restore()
	o.pass("waits for a transaction of the wallet's to be mined")
	o.do(&replicapb.Command{Kind: &replicapb.Command_PausePayouts{PausePayouts: new(replicapb.PausePayouts)}})
	if err := o.apply(&replicapb.Command{Kind: &replicapb.Command_AssignAddress{AssignAddress: &replicapb.AssignAddress{Holder: "owner/new"}}}); !errors.Is(err, state.ErrNotYet) {
		t.Errorf("giving out an address: %v", err)
	}
	o.Send(monero.Destination{Address: late, Amount: tenth})
	o.Blocks(11)
	o.pass("assay payouts book " + lost.GetTxid())
	o.wantBatches()
	if got := o.Stray(lost.GetTxid()); got != state.Outlay(lost) {
		t.Errorf("the wallet says that it took %d, and it took %d", got, state.Outlay(lost))
	}

	book := func(charges ...*replicapb.Payment) error {
		c := &replicapb.BookPayout{Txid: lost.GetTxid(), Outlay: o.Stray(lost.GetTxid()), Charges: charges}
		return o.apply(&replicapb.Command{Kind: &replicapb.Command_BookPayout{BookPayout: c}})
	}
	first, second := &replicapb.Payment{Account: "earned/0", Amount: tenth}, &replicapb.Payment{Account: "earned/1", Amount: tenth}
	if book(first) == nil || book(first, &replicapb.Payment{Account: string(owner), Amount: tenth}) == nil || o.balance("earned/0") != tenth {
		t.Error("it was booked against an operator who has nothing, or against an owner")
	}
	if jobtest.Check(t, book(first, second)); book(first, second) == nil {
		t.Error("it was booked twice")
	}
	o.pass("")
	if h := o.last.holdings; h.Held != h.Owed || o.balance(state.Operator) != tenth || o.addressOf(state.Funds("new")) == late {
		t.Errorf("the holdings are %+v, and the operator has %d of what came to an address without a holder", h, o.balance(state.Operator))
	}

	o.earn(2*tenth, o.payees.At(3))
	o.send()
	o.Blocks(10)
	o.pass("")
	o.wantBatches(state.Confirmed)
	for address, amounts := range o.payees.Received() {
		if len(amounts) != 1 {
			t.Errorf("%s has got %v", address, amounts)
		}
	}

	o.backUp()()
	o.pass("waits until block")

	// Books that begin anew must not take the wallet over.
	o.State = o.emptyState()
	o.newTerm(o.wallet)
	o.do(&replicapb.Command{Kind: &replicapb.Command_Found{Found: &replicapb.Found{ClusterId: "new", Network: string(xmr.Regtest)}}})
	o.pass("the wallet has served another cluster")
}
