package leader

import (
	"context"
	"errors"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// moveOnce is applyOnce for a command whose answer is an amount.
func (l *Leader) moveOnce(ctx context.Context, r request, c *replicapb.Command) (uint64, error) {
	amount, err := l.applyOnce(ctx, r, c)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(amount, 10, 64)
}

// DepositAddress returns a ledger account's, and gives it one if it has none.
func (l *Leader) DepositAddress(holder ledger.Account) (string, error) {
	for {
		var (
			address *replicapb.Address
			record  *replicapb.Treasury
		)
		if err := l.Node.State.View(func(tx *state.Tx) { address, record = tx.AddressOf(holder), tx.Treasury() }); err != nil || address != nil {
			return address.GetText(), err
		} else if record == nil {
			return "", state.ErrPlayMoney
		} else if record.GetAssigned() == record.GetAddresses() || record.GetReconciling() { // seen here, so that asking does not fill the log
			return "", state.ErrNoAddress
		}
		l.Treasurer.Hurry()
		if _, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_AssignAddress{AssignAddress: &replicapb.AssignAddress{Holder: string(holder)}}}); err != nil {
			return "", err
		}
	}
}

func (l *Leader) checkPayee(address string) (err error) {
	failure := l.Node.State.View(func(tx *state.Tx) { err = tx.CheckPayee(address) })
	return errors.Join(failure, err)
}

// someOrAll is a request for an amount.
type someOrAll interface {
	GetAmount() uint64
	GetAll() bool
}

func checkAmount(r someOrAll) error {
	if r.GetAmount() == 0 && !r.GetAll() {
		return invalid("amount", "must be above 0, unless all is asked for")
	}
	return nil
}

// Withdraw sets some of a holder's money aside, and returns how much.
func (l *Leader) Withdraw(ctx context.Context, holder ledger.Account, r *assayv1.WithdrawRequest) (uint64, error) {
	if err := checkAmount(r); err != nil {
		return 0, err
	} else if err := l.checkPayee(r.GetAddress()); err != nil {
		return 0, invalid("address", "%v", err)
	}
	c := &replicapb.Withdraw{Holder: string(holder), Address: r.GetAddress(), Amount: r.GetAmount()}
	if err := l.Node.State.View(func(tx *state.Tx) { c.Least = l.Treasurer.Terms(tx).MinPayout }); err != nil {
		return 0, err
	}
	return l.moveOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Withdraw{Withdraw: c}})
}

// CancelWithdrawal returns how much it has taken back.
func (l *Leader) CancelWithdrawal(ctx context.Context, holder ledger.Account, r *assayv1.CancelWithdrawalRequest) (uint64, error) {
	return l.moveOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_CancelWithdrawal{CancelWithdrawal: &replicapb.CancelWithdrawal{Holder: string(holder)}}})
}

// Unstake begins to unbond some of the caller's stake, and returns how much.
func (l *Leader) Unstake(ctx context.Context, r *assayv1.UnstakeRequest) (uint64, error) {
	if err := checkAmount(r); err != nil {
		return 0, err
	}
	c := &replicapb.Unstake{Peer: gate.CallerOf(ctx).Key.ID(), Amount: r.GetAmount()}
	err := l.Node.State.View(func(tx *state.Tx) {
		c.UnbondTime = timestamppb.New(time.Now().Add(l.Treasurer.Terms(tx).UnbondingTime))
	})
	if err != nil {
		return 0, err
	}
	defer l.stakeChanged(c.GetPeer())
	return l.moveOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Unstake{Unstake: c}})
}

func (l *Leader) stakeChanged(peer string) {
	l.Fleet.Refresh(peer)
	l.eachRun(func(r *run) { delete(r.bonds, peer) })
}

// missingStake returns what a worker has yet to stake.
func (l *Leader) missingStake(peer string) (missing uint64) {
	if err := l.Node.State.View(func(tx *state.Tx) {
		if least := l.Treasurer.Terms(tx).MinStake; tx.Treasury() != nil {
			missing = least - min(least, tx.Book.Balance(state.Stake(peer)))
		}
	}); err != nil {
		l.Log.Error("cannot read a peer's stake", "peer", peer, "error", err)
	}
	return missing
}

// SetPayoutAddress changes the caller's.
func (l *Leader) SetPayoutAddress(ctx context.Context, address string) error {
	if err := l.checkPayee(address); err != nil {
		return invalid("address", "%v", err)
	}
	// The older release would undo the change as the peer connects again.
	if err := l.requireUpgrade("a change of address"); err != nil {
		return err
	}
	c := &replicapb.SetPayout{Peer: gate.CallerOf(ctx).Key.ID(), Address: address}
	if address == l.record(c.GetPeer()).GetPayoutAddress() {
		return nil
	}
	_, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_SetPayout{SetPayout: c}})
	return err
}

// PausePayouts stops them, or lets them go on.
func (l *Leader) PausePayouts(ctx context.Context, r *assayv1.PausePayoutsRequest) error {
	_, err := l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_PausePayouts{PausePayouts: &replicapb.PausePayouts{Paused: !r.GetUndo()}}})
	if l.Treasurer.Hurry(); err == nil {
		l.Log.Warn("payouts switched", "paused", !r.GetUndo(), "by", gate.CallerOf(ctx).Name())
	}
	return err
}
