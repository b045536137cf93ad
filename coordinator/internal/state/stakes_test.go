package state

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/ledger"
)

// newBank returns a machine that has real money and the given number of deposit addresses.
func newBank(t *testing.T, addresses int) *machine {
	m, stock := newMachine(t), new(replicapb.AddAddresses)
	found := &replicapb.Found{ClusterId: "test", Network: "regtest"}
	m.do(&replicapb.Command{Kind: &replicapb.Command_Found{Found: found}})
	for i := range addresses {
		stock.Addresses = append(stock.Addresses, fmt.Sprint("address", i))
	}
	m.do(&replicapb.Command{Kind: &replicapb.Command_AddAddresses{AddAddresses: stock}})
	return m
}

func (m *machine) deposit(holder ledger.Account, amount uint64) error {
	assign := &replicapb.AssignAddress{Holder: string(holder)}
	m.do(&replicapb.Command{Kind: &replicapb.Command_AssignAddress{AssignAddress: assign}})
	index := view(m, func(tx *Tx) uint32 { return tx.AddressOf(holder).GetIndex() })
	deposit := &replicapb.Deposit{Txid: fmt.Sprint(len(m.log)), Index: index, Amount: amount}
	return m.try(&replicapb.Command{Kind: &replicapb.Command_Deposit{Deposit: deposit}})
}

func (m *machine) unstake(peer string, amount uint64, until time.Time) {
	unstake := &replicapb.Unstake{Peer: peer, Amount: amount, UnbondTime: timestamppb.New(until)}
	m.do(&replicapb.Command{Kind: &replicapb.Command_Unstake{Unstake: unstake}})
}

func TestAStakeMakesUpForAbandonedRounds(t *testing.T) {
	for stake, want := range map[uint64]balances{
		100: {"earned/a": 30 + 10, "owner": 2 * budget, "forfeited/cheat": 70},
		15:  {"earned/a": (5 + 12) + (5 + 2), "owner": 2 * budget, "forfeited/cheat": 1}, // 15 is shared as 25 to 5
	} {
		m := newBank(t, 4)
		jobtest.Check(t, errors.Join(m.deposit(Funds(FirstAdmin), 2*budget), m.deposit(Stake("cheat"), stake)))
		m.unstake("cheat", 10, time.Unix(1, 0))
		for id, loss := range map[string]uint64{"x": 30, "y": 10} {
			m.submit(id, 30, 500)
			m.seal(id, checked("cheat", 5))
			m.seal(id, unchecked("a", loss), unchecked("cheat", 1))
		}
		if bond := view(m, func(tx *Tx) uint64 { return tx.Bond("cheat") }); bond != stake-10+12 {
			t.Errorf("the bond is %d", bond)
		}
		m.convict("cheat")
		for _, id := range []string{"x", "x", "y", "y"} {
			m.seal(id)
		}
		want["owner"] -= 10
		m.wantBalances(want)
	}
}

func TestUnbondingOutlastsTheHealWindow(t *testing.T) {
	m, end := newBank(t, 4), time.Unix(100, 0)
	jobtest.Check(t, errors.Join(m.deposit(Funds(FirstAdmin), budget), m.deposit(Stake("w"), 50)))
	m.submit("j", 100, 20)
	m.seal("j", unchecked("w", 1))
	m.unstake("w", 0, end)
	unbond := func(now time.Time) error {
		kind := &replicapb.Command_Unbond{Unbond: &replicapb.Unbond{Peer: "w"}}
		return m.try(&replicapb.Command{Time: timestamppb.New(now), Kind: kind})
	}
	for range 2 {
		if err := unbond(end.AddDate(1, 0, 0)); !errors.Is(err, ErrStale) {
			t.Errorf("within the window: %v", err)
		}
		later := m.nextSeal("j", unchecked("w", 1)) // work that the stake never stood for
		later.Time = timestamppb.New(end)
		m.do(later)
	}
	if err := unbond(end.Add(-1)); !errors.Is(err, ErrStale) {
		t.Errorf("before its time: %v", err)
	}
	jobtest.Check(t, unbond(end))
	m.wantBalances(balances{"earned/w": 51, "pending/w/j": 2, "escrow/j": budget - 3})
}

func TestRealMoneyIsNeverMadeAndNeverOverflows(t *testing.T) {
	m := newBank(t, 4)
	jobtest.Check(t, m.deposit(Funds(FirstAdmin), budget))
	m.submit("j", 30, 500)
	submit := &replicapb.Submit{JobId: "k", Spec: []byte{}, Budget: 1}
	topUp := &replicapb.TopUp{JobId: "j", Amount: math.MaxUint64}
	withdraw := &replicapb.Withdraw{Holder: "owner", Amount: math.MaxUint64}
	for name, err := range map[string]error{
		"a deposit":    m.deposit(Stake("w"), math.MaxUint64),
		"a job":        m.try(&replicapb.Command{Kind: &replicapb.Command_Submit{Submit: submit}}),
		"a top-up":     m.try(&replicapb.Command{Kind: &replicapb.Command_TopUp{TopUp: topUp}}),
		"a withdrawal": m.try(&replicapb.Command{Kind: &replicapb.Command_Withdraw{Withdraw: withdraw}}),
		"a payout": m.try(&replicapb.Command{Kind: &replicapb.Command_AddBatch{AddBatch: &replicapb.Batch{
			Number: 1, Payments: []*replicapb.Payment{{Account: "escrow/j", Amount: math.MaxUint64, Fee: 2}},
		}}}),
	} {
		if _, rejected := errors.AsType[*Rejection](err); !rejected {
			t.Errorf("%s: %v", name, err)
		}
	}
	m.wantBalances(balances{"escrow/j": budget})
}
