package treasury

import (
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func (o *office) replace(txid string) error {
	replace, err := ask(o, func() (*replicapb.ReplaceBatch, error) { return o.Replace(o.t.Context(), txid) })
	if err != nil {
		return err
	}
	return o.apply(&replicapb.Command{Kind: &replicapb.Command_ReplaceBatch{ReplaceBatch: replace}})
}

func (o *office) reverse(txid string) error {
	reverse, err := ask(o, func() (*replicapb.Reverse, error) { return o.Reverse(o.t.Context(), txid) })
	if err != nil {
		return err
	}
	return o.apply(&replicapb.Command{Kind: &replicapb.Command_Reverse{Reverse: reverse}})
}

func (o *office) cover() error {
	cover, err := ask(o, func() (*replicapb.Cover, error) { return o.Cover(o.t.Context()) })
	if err != nil {
		return err
	}
	return o.apply(&replicapb.Command{Kind: &replicapb.Command_Cover{Cover: cover}})
}

func TestAPayoutThatStaysInThePoolIsReplaced(t *testing.T) {
	o := newOffice(t)
	o.deposit(xmr.One)
	o.earn(tenth, o.payees.At(1), o.payees.At(2))
	o.send()
	o.pass("")
	stuck := o.batches()[0]
	stay := o.poolStays[stuck.GetTxid()]
	o.poolStays[stuck.GetTxid()] = poolStay{stay.height, stay.time.Add(-stuckTime)}
	o.pass("assay payouts replace " + stuck.GetTxid())
	if !o.status().GetPayoutStuck() {
		t.Error("the status does not mark it for the alert")
	}

	jobtest.Check(t, o.replace(stuck.GetTxid()))
	o.pass("")
	jobtest.Check(t, o.replace(stuck.GetTxid())) // as if the first sweep were stuck too
	o.newTerm(o.wallet)
	o.pass("")
	o.Blocks(1)
	o.pass("payout 1 has been replaced")
	if o.status().GetShortfall() != 0 || o.Daemon.Send(t.Context(), stuck.GetBlob()) == nil {
		t.Errorf("it can still be mined, or the wallet is short: %v", o.status())
	}
	o.Blocks(9)
	o.send()
	o.Blocks(10)
	o.pass("")
	o.wantBatches(state.Void, state.Confirmed)
	wantRefusal(t, o.replace(stuck.GetTxid()), "no payout")
	o.wantEachPaidOnce(2)
}

func TestADeepReorgPausesPayoutsAndNamesWhatItReversed(t *testing.T) {
	o := newOffice(t)
	o.deposit(xmr.One)
	o.Blocks(10) // so that none of the payout's decoys goes with the blocks
	o.earn(tenth, o.payees.At(1))
	o.send()
	_, err := o.Miner.Refresh(t.Context())
	jobtest.Check(t, err)
	deposit, err := o.Miner.Build(t.Context(), []monero.Destination{{Address: o.addressOf(owner), Amount: 3 * tenth}})
	jobtest.Check(t, err)
	jobtest.Check(t, o.Daemon.Send(t.Context(), deposit.Blob))
	o.Blocks(10)
	o.pass("")
	o.wantBatches(state.Confirmed)
	payout := o.batches()[0].GetTxid()

	o.Reorganize(10)
	o.pass("a reorg has reversed the deposit " + deposit.ID + ", of 0.3 XMR, and the payout " + payout)
	o.Blocks(18)
	o.earn(tenth, o.payees.At(2))
	o.newTerm(o.wallet)
	o.pass("assay payouts reverse " + deposit.ID)
	if got := o.status().GetReversedTxids(); !slices.Equal(got, []string{deposit.ID, payout}) {
		t.Errorf("the status names %v", got)
	}
	wantRefusal(t, o.cover(), "first see to this")
	o.wantBatches(state.Confirmed)

	jobtest.Check(t, o.reverse(deposit.ID))
	wantRefusal(t, o.reverse(deposit.ID), "no reorg is known")
	if o.balance(owner) != xmr.One-2*tenth {
		t.Errorf("the owner has %d", o.balance(owner))
	}
	jobtest.Check(t, o.reverse(payout))
	o.pass("")
	// The deposit comes back after all.
	jobtest.Check(t, o.Daemon.Send(t.Context(), deposit.Blob))
	o.Blocks(10)
	o.send()
	o.Blocks(10)
	o.pass("")
	o.wantBatches(state.Confirmed, state.Confirmed)
	if o.balance(owner) != xmr.One+tenth {
		t.Errorf("the owner has %d", o.balance(owner))
	}
	o.wantEachPaidOnce(2)

	// A shortfall that nothing explains stops payouts too, until the operator has borne it.
	unreal := &replicapb.Deposit{Txid: strings.Repeat("0", 64), Index: 1, Amount: tenth}
	o.do(&replicapb.Command{Kind: &replicapb.Command_Deposit{Deposit: unreal}})
	o.earn(tenth, o.payees.At(3))
	o.pass("the wallet holds 0.1 XMR less than is owed")
	wantRefusal(t, o.cover(), "XMR to "+o.wallet.Primary)
	o.Send(monero.Destination{Address: o.wallet.Primary, Amount: tenth})
	o.Blocks(10)
	o.pass("assay payouts cover")
	o.wantBatches(state.Confirmed, state.Confirmed)
	jobtest.Check(t, o.cover())
	o.send()
	o.Blocks(1)
	o.pass("")
	o.wantEachPaidOnce(3)
}
