package treasury

import (
	"cmp"
	"testing"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestFortyPayeesWaitForLockedChange(t *testing.T) {
	o := newOffice(t)
	o.deposit(5 * xmr.One)
	addresses := []string{o.payees.Primary, o.payees.Primary}
	for i := 2; i < 40; i++ {
		addresses = append(addresses, o.payees.At(i))
	}
	o.earn(tenth, addresses...)
	for batch := range 3 {
		o.send()
		o.pass("")
		o.Blocks(1)
		if batch < 2 {
			o.pass("the wallet's change is locked")
			o.wantUnpaid(state.Earned("9"), "change is locked")
			o.audit()
		}
		o.Blocks(9)
	}
	o.pass("")
	o.wantBatches(state.Confirmed, state.Confirmed, state.Confirmed)
	if left := view(o, (*state.Tx).Payable); left != nil || len(o.payees.Received()) != 39 {
		t.Errorf("%v are left, and %d addresses were paid", left, len(o.payees.Received()))
	}
	o.audit()
}

// stagenetAddress is a valid address of another network, made by monero-wallet-rpc.
const stagenetAddress = "55pmc8kPbm4dsMmATtV4XFBi3eJWd6KarJXbNs1sVyYQQVLRdpTbLKdRQ5" +
	"Ssngd3AqHd1pf6UvALGZvVLz58nHd6G97XKm8"

func TestABadAddressHoldsUpNobodyElse(t *testing.T) {
	o := newOffice(t)
	o.deposit(xmr.One)
	o.earn(tenth, o.payees.At(1), stagenetAddress, o.payees.At(2), "", o.addressOf(owner))
	o.send()
	o.Blocks(10)
	o.pass("")
	o.wantBatches(state.Confirmed)
	reasons := map[string]string{
		"1": "this is an address of stagenet", "3": "no payout address", "4": "the cluster's own",
	}
	for peer, why := range reasons {
		o.wantUnpaid(state.Earned(peer), why)
		if o.balance(state.Earned(peer)) != tenth {
			t.Errorf("worker %s has %d", peer, o.balance(state.Earned(peer)))
		}
	}
	o.audit()
	if len(o.payees.Received()) != 2 {
		t.Errorf("paid: %v", o.payees.Received())
	}
}

func TestAPayoutThatAReorgDropsIsSentAgain(t *testing.T) {
	o := newOffice(t)
	o.deposit(xmr.One)
	o.Blocks(10) // so that none of its decoys goes with the blocks
	o.earn(tenth, o.payees.At(1), o.payees.At(2))
	o.send()
	o.Blocks(9)
	o.pass("")
	o.wantBatches(state.Mined)

	o.Reorganize(9)
	o.Blocks(12)
	o.earn(tenth, o.payees.At(1))
	o.newTerm(o.wallet)
	o.send()
	o.wantBatches(state.Sending)
	o.Blocks(10)
	o.send()
	o.Blocks(10)
	o.pass("")
	o.wantBatches(state.Confirmed, state.Confirmed)
	o.audit()
}

func TestAPayoutIsMadeAnewOnlyOnceARivalSpendIsFinal(t *testing.T) {
	o := newOffice(t)
	o.deposit(xmr.One)
	o.earn(tenth, o.payees.At(1))
	o.pass("")
	// The operator spends from the wallet by hand.
	rival, err := o.wallet.Build(t.Context(), []monero.Destination{{Address: o.Miner.Primary, Amount: tenth}})
	jobtest.Check(t, err)
	const waits = "wait for a payout in them to be void"
	inPool := "another transaction spends the inputs of payout 1"
	mineRival := func() {
		jobtest.Check(t, o.Daemon.Send(t.Context(), rival.Blob))
		o.pass(inPool)
		o.Blocks(1)
		o.pass(waits)
	}
	mineRival()
	o.Blocks(8)
	o.pass(waits)

	// The rival transaction moves to a later block, so its confirmations are counted anew.
	inPool = "waits until block"
	o.Reorganize(9)
	o.Blocks(10)
	mineRival()
	o.Blocks(9)
	o.pass(waits)
	o.wantBatches(state.Sending)

	// Nobody is paid until the operator has borne what the spend by hand took.
	o.Send(monero.Destination{Address: o.wallet.Primary, Amount: 2 * tenth})
	o.Blocks(1)
	o.pass("--charges operator=" + xmr.Format(tenth+rival.Fee))
	o.wantBatches(state.Void)
	o.Blocks(9)
	byOperator := []*assayv1.Balance{{Account: "operator", Amount: tenth + rival.Fee}}
	jobtest.Check(t, o.book(&assayv1.BookPayoutRequest{Txid: rival.ID, Charges: byOperator}))
	o.pass(awaitsAdmin)
	o.pause(false)
	o.send()
	o.Blocks(10)
	o.pass("")
	o.wantBatches(state.Void, state.Confirmed, state.Confirmed)
	o.wantEachPaidOnce(1)
}

func (o *office) pause(paused bool) {
	pause := &replicapb.PausePayouts{Paused: paused}
	o.do(&replicapb.Command{Kind: &replicapb.Command_PausePayouts{PausePayouts: pause}})
}

func TestPayoutsKeepToTheOperatorsTerms(t *testing.T) {
	jobtest.OnlyLong(t)
	o, worker := newOffice(t), state.Earned("0")
	o.deposit(xmr.One)
	o.earn(o.MinPayout-1, o.payees.At(1))
	o.pass("")
	o.wantUnpaid(worker, "under the smallest payout")

	o.earn(1, o.payees.At(1))
	o.pause(true)
	o.pass("paused")
	o.wantBatches()
	o.pause(false)
	o.pass("")
	o.pause(true)
	o.pass("paused")
	o.Blocks(1)
	if len(o.payees.Received()) > 0 {
		t.Error("a batch was sent during a pause")
	}
	o.pause(false)
	o.pass("")
	o.Blocks(10)

	o.PayoutInterval = 100 * 365 * 24 * time.Hour
	o.earn(3*tenth, o.payees.At(1))
	o.pass("")
	o.wantUnpaid(worker, "waits for the next payout")

	o.PayoutInterval, o.DailyCap = 1, 2*(o.MinPayout+2*tenth)
	o.send()
	o.Blocks(10)
	o.pass("")
	o.wantUnpaid(worker, "one payee gets at most 0.21 XMR")
	if o.balance(worker) != tenth {
		t.Errorf("%d is left", o.balance(worker))
	}
	o.DailyCap /= 2
	withdraw := &replicapb.Withdraw{Holder: string(owner), Address: o.payees.At(2)}
	o.do(&replicapb.Command{Kind: &replicapb.Command_Withdraw{Withdraw: withdraw}})
	o.pass("the cap of 0.21 XMR")

	// The wallet can be emptied, though the fee must come from it too.
	o.DailyCap = 10 * xmr.One
	o.send()
	o.Blocks(10)
	o.pass("")
	o.wantBatches(state.Confirmed, state.Confirmed, state.Confirmed)
	o.audit()
	if o.balance(ledger.Outside) != o.balance(state.Operator) {
		t.Errorf("%d is left, beyond the rounding", o.balance(ledger.Outside)-o.balance(state.Operator))
	}
}

func TestDustAndAFicklePayeeHoldUpNobodyElse(t *testing.T) {
	jobtest.OnlyLong(t)
	o := newOffice(t)
	o.MinPayout, o.PayoutInterval = 1, 100*365*24*time.Hour
	o.deposit(xmr.One)
	o.earn(1000, o.payees.At(1), o.payees.At(2), o.payees.At(3))
	o.earn(tenth, o.payees.At(1), o.payees.At(2))
	o.newTerm(o.wallet)
	commit := o.apply
	o.apply = func(c *replicapb.Command) error {
		change := &replicapb.SetPayout{Peer: "1", Address: o.payees.At(int(o.index))}
		return cmp.Or(commit(&replicapb.Command{Kind: &replicapb.Command_SetPayout{SetPayout: change}}), commit(c))
	}
	o.send()
	o.Blocks(10)
	o.pass("")
	o.wantUnpaid(state.Earned("1"), "it changed while its payout was being made")
	o.wantUnpaid(state.Earned("2"), "fee would take more than half")
	o.wantBatches(state.Confirmed)
	o.audit()
}
