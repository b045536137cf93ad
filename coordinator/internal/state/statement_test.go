package state

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/ledger"
)

// payOut makes a payout of an amount and a fee of 1 from a ledger account, and marks it with a state.
func (m *machine) payOut(account ledger.Account, amount uint64, txid string, void bool) {
	b := &replicapb.Batch{
		Number: 1 + view(m, func(tx *Tx) uint64 { return tx.Treasury().GetBatches() }), Txid: txid, Fee: 1,
		Payments: []*replicapb.Payment{{
			Account: string(account), Amount: amount, Fee: 1,
			Address: view(m, func(tx *Tx) string { return tx.PayeeAddress(account) }),
		}},
	}
	mark := &replicapb.MarkBatch{Number: b.GetNumber(), State: Confirmed}
	if void {
		mark.State = Void
	}
	m.do(&replicapb.Command{Kind: &replicapb.Command_AddBatch{AddBatch: b}})
	m.do(&replicapb.Command{Kind: &replicapb.Command_MarkBatch{MarkBatch: mark}})
}

func TestAPayoutTakesTheMoneyThatVestedFirstAndReturnedStakeIsNotEarned(t *testing.T) {
	m, end := newBank(t, 4), time.Unix(100, 0)
	jobtest.Check(t, errors.Join(m.deposit(Funds(FirstAdmin), 2*budget), m.deposit(Stake("w"), 50)))
	for _, id := range []string{"z", "a"} { // One day's earnings are stored in the order of their jobs' ids.
		m.submit(id, 10, 500)
		m.seal(id, checked("w", 10))
	}
	m.unstake("w", 20, end)
	unbond := &replicapb.Command_Unbond{Unbond: &replicapb.Unbond{Peer: "w"}}
	m.do(&replicapb.Command{Time: timestamppb.New(end), Kind: unbond})
	m.payOut(Earned("w"), 11, "sent", false)
	m.payOut(Earned("w"), 27, "lost", true)
	got := view(m, func(tx *Tx) map[string]uint64 { return tx.VestedByJob("w") })
	if want := (map[string]uint64{"a": 8, "": 20}); !maps.Equal(got, want) {
		t.Errorf("the vested money is of %v, want %v", got, want)
	}
	if got := view(m, func(tx *Tx) [2]uint64 {
		earned, returned := tx.LifetimeEarnings("w")
		return [2]uint64{earned, returned}
	}); got != [2]uint64{20, 20} {
		t.Errorf("earned and returned are %v", got)
	}
}

func TestAWithdrawalNamesThePayoutThatCarriedIt(t *testing.T) {
	m, owner := newBank(t, 4), Funds(FirstAdmin)
	jobtest.Check(t, m.deposit(owner, 100))
	withdraw := func() {
		c := &replicapb.Withdraw{Holder: string(owner), Address: "home", Amount: 10}
		m.do(&replicapb.Command{Kind: &replicapb.Command_Withdraw{Withdraw: c}})
	}
	withdraw()
	cancel := &replicapb.CancelWithdrawal{Holder: string(owner)}
	m.do(&replicapb.Command{Kind: &replicapb.Command_CancelWithdrawal{CancelWithdrawal: cancel}})
	withdraw()
	withdraw()
	m.payOut(Withdrawal(owner), 19, "lost", true)
	m.payOut(Withdrawal(owner), 19, "sent", false)
	withdraw()
	got := view(m, func(tx *Tx) (txids []string) {
		carried := tx.WithdrawalPayouts(owner, 0)
		for _, number := range slices.Sorted(maps.Keys(carried)) {
			txids = append(txids, carried[number].GetTxid())
		}
		return txids
	})
	if !slices.Equal(got, []string{"", "sent", "sent", ""}) {
		t.Errorf("the four withdrawals went out in %q", got)
	}
}
