package state

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// upgraded gives a machine the version of this release.
func (m *machine) upgraded() *machine {
	raise := &replicapb.RaiseVersion{Version: Version}
	m.do(&replicapb.Command{Kind: &replicapb.Command_RaiseVersion{RaiseVersion: raise}})
	return m
}

func (m *machine) restore() {
	m.do(&replicapb.Command{Kind: &replicapb.Command_Restored{Restored: new(replicapb.Restored)}})
}

func (m *machine) book(entry *replicapb.JournalEntry) error {
	c := &replicapb.BookPayout{Txid: entry.GetBatch().GetTxid(), Outlay: Outlay(entry.GetBatch()), Entry: entry}
	return m.try(&replicapb.Command{Kind: &replicapb.Command_BookPayout{BookPayout: c}})
}

func (m *machine) repayAll() {
	for _, account := range view(m, func(tx *Tx) []ledger.Account { return slices.Collect(tx.Repayable()) }) {
		m.do(&replicapb.Command{Kind: &replicapb.Command_Repay{Repay: &replicapb.Repay{Account: string(account)}}})
	}
}

// After the backup the job ended, and everybody took everything out. The backup still has that money in escrow, as
// pending pay and as a stake, from where it must not reach them again.
func TestMoneyThatWasNotYetFreeAtTheBackupIsNotPaidTwice(t *testing.T) {
	m := newBank(t, 8).upgraded()
	jobtest.Check(t, m.deposit(Funds(FirstAdmin), budget))
	jobtest.Check(t, errors.Join(m.deposit(Stake("a"), 50), m.deposit(Stake("b"), 50)))
	m.submit("j", 20, 500)
	m.seal("j", unchecked("a", 100))
	m.restore()
	entry := &replicapb.JournalEntry{Returned: map[string]uint64{"a": 50, "b": 0}, Batch: &replicapb.Batch{
		Txid: "lost", Payments: []*replicapb.Payment{
			{Account: "withdrawal/owner", Amount: 890},
			{Account: "earned/a", Amount: 150},
			{Account: "earned/b", Amount: 10},
		},
	}}
	if err := m.book(entry); err == nil || !strings.Contains(err.Error(), "first send 0.000000001 XMR to address0") {
		t.Errorf("with an operator who has nothing: %v", err)
	}
	jobtest.Check(t, m.deposit(Operator, 1000))
	jobtest.Check(t, m.book(entry))
	if m.book(entry) == nil {
		t.Error("the payout was booked twice")
	}
	confirm := &replicapb.MarkBatch{Number: 1, State: Confirmed}
	m.do(&replicapb.Command{Kind: &replicapb.Command_MarkBatch{MarkBatch: confirm}})
	jobtest.Check(t, m.Close())
	reopened, err := Open(m.path) // which checks every record
	jobtest.Check(t, err)
	t.Cleanup(func() { jobtest.Check(t, reopened.Close()) })
	m.Store = reopened
	m.wantBalances(balances{"escrow/j": 900, "pending/a/j": 100, "stake/b": 50})

	// Only b's work is done twice, so the operator loses only its pay.
	m.seal("j", unchecked("b", 10))
	m.repayAll()
	m.wantBalances(balances{"operator": 990, "earned/b": 10, "stake/b": 50})
	m.checkEarnings()
}

func (m *machine) checkEarnings() {
	jobtest.Check(m.t, m.View((&simulation{machine: m}).checkEarnings))
}

func TestADepositToALostAddressWaitsForAnAdmin(t *testing.T) {
	m := newBank(t, 8).upgraded()
	deposit := func(txid string, index uint32) {
		c := &replicapb.Deposit{Txid: txid, Index: index, Amount: 5}
		m.do(&replicapb.Command{Kind: &replicapb.Command_Deposit{Deposit: c}})
	}
	assign := func(address, holder string) error {
		c := &replicapb.AssignDeposits{Address: address, Holder: holder}
		return m.try(&replicapb.Command{Kind: &replicapb.Command_AssignDeposits{AssignDeposits: c}})
	}
	m.restore()
	deposit("early", 2)
	jobtest.Check(t, assign("address2", "owner"))
	m.do(&replicapb.Command{Kind: &replicapb.Command_Reconciled{Reconciled: new(replicapb.Reconciled)}})
	deposit("late", 2)
	deposit("late", 3)
	m.wantBalances(balances{"owner": 10, "unassigned/3": 5})
	for _, bad := range [][2]string{
		{"address2", "operator"}, {"address3", "owner/nobody"}, {"address3", "outside"}, {"x", "owner"},
	} {
		if err := assign(bad[0], bad[1]); !errors.Is(err, ErrNotFound) {
			t.Errorf("%v: %v", bad, err)
		}
	}
	jobtest.Check(t, assign("address3", "owner"))
	m.wantBalances(balances{"owner": 15})
	if shown := view(m, func(tx *Tx) string { return tx.AddressOf("owner").GetText() }); shown != "address2" {
		t.Errorf("the owner is now shown %s", shown)
	}
}

func TestAReversedDepositThatWasSpentIsAnAdvance(t *testing.T) {
	m := newBank(t, 8).upgraded()
	jobtest.Check(t, errors.Join(m.deposit(Operator, budget), m.deposit(Funds(FirstAdmin), 0)))
	deposit := &replicapb.Deposit{Txid: "gone", Index: 1, Amount: budget + 1}
	m.do(&replicapb.Command{Kind: &replicapb.Command_Deposit{Deposit: deposit}})
	m.submit("j", 10, 500)
	reverse := &replicapb.Command{Kind: &replicapb.Command_Reverse{Reverse: &replicapb.Reverse{Txid: "gone"}}}
	m.do(reverse)
	if m.try(reverse) == nil {
		t.Error("the deposit was reversed twice")
	}
	m.wantBalances(balances{"escrow/j": budget})
	m.seal("j", unchecked("a", 100))
	m.repayAll()
	m.wantBalances(balances{"operator": 900, "earned/a": 100})
}

func TestARerunPaysHonestWorkBothTimes(t *testing.T) {
	m := newMachine(t).upgraded()
	m.submit("j", 100, 500)
	for range 2 {
		m.seal("j", unchecked("a", 50), unchecked("b", 20))
	}
	m.do(&replicapb.Command{Kind: &replicapb.Command_Rerun{Rerun: &replicapb.Rerun{JobId: "j", Round: 20}}})
	m.wantBalances(balances{"pending/a/j": 100, "pending/b/j": 40, "escrow/j": 860})
	m.seal("j", checked("a", 70))
	m.convict("b")
	last := m.nextSeal("j", checked("a", 70))
	last.GetSeal().Outcome = &assayv1.Outcome{State: assayv1.JobState_JOB_STATE_FAILED}
	m.do(last)
	m.wantBalances(balances{"earned/a": 240, "forfeited/b": 40, "owner": 720})
	m.checkEarnings()
}
