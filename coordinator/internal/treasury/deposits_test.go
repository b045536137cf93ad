package treasury

import (
	"fmt"
	"testing"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestADepositIsCreditedOnceItIsFinal(t *testing.T) {
	o, stake, locked := newOffice(t), state.Stake("w"), state.Funds("locked")
	incoming := func(holder ledger.Account) []*assayv1.IncomingDeposit {
		return view(o, func(tx *state.Tx) []*assayv1.IncomingDeposit { return o.Incoming(tx, holder) })
	}
	// One of these deposits is lost with its block.
	o.Send(monero.Destination{Address: o.addressOf(owner), Amount: 7})
	o.Blocks(9)
	o.pass("")
	if len(incoming(owner)) != 1 || incoming(owner)[0].GetConfirmations() != 9 {
		t.Errorf("on its way: %v", incoming(owner))
	}
	o.Reorganize(9)
	o.pass("the wallet has")
	o.Blocks(10)

	o.Send(monero.Destination{Address: o.addressOf(owner), Amount: xmr.One + 1},
		monero.Destination{Address: o.addressOf(stake), Amount: tenth})
	_, err := o.Miner.Pay(t.Context(), o.last.height+20,
		monero.Destination{Address: o.addressOf(locked), Amount: xmr.One})
	jobtest.Check(t, err)
	o.Blocks(9)
	o.pass("")
	if o.balance(ledger.Outside) != 0 {
		t.Errorf("%d is credited early", o.balance(ledger.Outside))
	}
	o.audit()
	for range 3 {
		o.Blocks(1)
		o.pass("")
		if o.balance(owner) != xmr.One+1 || o.balance(stake) != tenth || o.balance(locked) != 0 ||
			incoming(owner) != nil {
			t.Errorf("credited: %d, %d and %d", o.balance(owner), o.balance(stake), o.balance(locked))
		} else if refused := incoming(locked); len(refused) != 1 || refused[0].GetRefusal() == "" {
			t.Errorf("the one with an unlock time: %v", refused)
		}
		o.audit()
		o.newTerm(o.wallet)
	}
	o.Blocks(10)
	o.pass("")
	if o.balance(locked) != xmr.One || incoming(locked) != nil {
		t.Errorf("once it is unlocked, %d is credited, and %v is on its way", o.balance(locked), incoming(locked))
	}
	o.audit()
}

func TestAWalletRestoredFromItsSeedTakesOver(t *testing.T) {
	jobtest.OnlyLong(t)
	o := newOffice(t)
	// The address lies far beyond those that a wallet watches by itself.
	for i := range 500 {
		o.addressOf(state.Funds(fmt.Sprint(i)))
		if i%spareAddresses == 0 {
			o.pass("")
		}
	}
	o.deposit(xmr.One)
	o.earn(tenth, o.payees.At(1))
	o.send()
	o.Send(monero.Destination{Address: o.addressOf(owner), Amount: tenth})
	o.Blocks(10)

	o.newTerm(o.payees)
	o.pass("the wallet is not the cluster's")
	restored := o.Wallets(1, o.wallet.Words())[0]
	o.wallet.Kill()
	if seen := restored.Received(); len(seen[o.addressOf(owner)]) > 0 {
		t.Fatalf("the wallet needs no help: %v", seen)
	}
	o.newTerm(restored)
	o.pass("")
	if o.balance(owner) != xmr.One {
		t.Errorf("the owner has %d", o.balance(owner))
	}
	o.earn(5*tenth, o.payees.At(2))
	o.send()
	o.Blocks(10)
	o.pass("")
	o.wantBatches(state.Confirmed, state.Confirmed)
	o.audit()
}
