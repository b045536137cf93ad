package api

import (
	"context"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// This file has the RPCs by which an admin brings the ledger and the wallet into agreement again.

// repair commits an admin's change to the ledger, and returns the amount that the change moved. prepare fills in the
// command, and change names it in errors and in the log. A retry gets the first answer, whatever the chain now says.
func repair(ctx context.Context, r request, change string, prepare func(*replicapb.Command) error) (uint64, error) {
	const maxRequestBytes = 128 << 10
	if proto.Size(r) > maxRequestBytes {
		return 0, invalid("request", "is larger than any payout")
	}
	l := leaderOf(ctx)
	var retry, playMoney bool
	err := l.Node.State.View(func(tx *state.Tx) {
		retry, playMoney = tx.Answered(requestKey(ctx, r)), tx.Treasury() == nil
	})
	if err != nil {
		return 0, err
	}
	if playMoney {
		return 0, state.ErrPlayMoney
	}
	if err := l.RequireUpgrade(change); err != nil {
		return 0, err
	}
	// The command of a retry is never carried out, so any kind of command will do for it.
	c := &replicapb.Command{Kind: &replicapb.Command_Tick{Tick: new(replicapb.Tick)}}
	if !retry {
		if err := prepare(c); err != nil {
			return 0, err
		}
	}
	amount, err := transferOnce(ctx, r, c)
	if err == nil && !retry {
		l.Log.Warn("an admin has changed the books", "change", change, "by", gate.CallerOf(ctx).Name())
		l.Treasurer.Await(ctx) // so that the treasury's status asks for the next step, and not for this step again
	}
	return amount, err
}

// BookPayout enters a transaction that the wallet has sent and the ledger lacks. It returns the operator's loss.
func (ledgerService) BookPayout(
	ctx context.Context, r *assayv1.BookPayoutRequest,
) (*assayv1.BookPayoutResponse, error) {
	loss, err := repair(ctx, r, "booking a payout", func(c *replicapb.Command) error {
		booking, err := leaderOf(ctx).Treasurer.Book(ctx, r)
		c.Kind = &replicapb.Command_BookPayout{BookPayout: booking}
		return err
	})
	return &assayv1.BookPayoutResponse{Loss: loss}, err
}

// AssignDeposits gives a ledger account a deposit address whose holder the cluster no longer knows. It returns the
// amount that had been deposited to the address.
func (ledgerService) AssignDeposits(
	ctx context.Context, r *assayv1.AssignDepositsRequest,
) (*assayv1.AssignDepositsResponse, error) {
	if peer, isStake := strings.CutPrefix(r.GetAccount(), string(state.Stake(""))); isStake {
		defer leaderOf(ctx).StakeChanged(peer)
	}
	amount, err := repair(ctx, r, "assigning deposits", func(c *replicapb.Command) error {
		assign := &replicapb.AssignDeposits{Address: r.GetAddress(), Holder: r.GetAccount()}
		c.Kind = &replicapb.Command_AssignDeposits{AssignDeposits: assign}
		return nil
	})
	return &assayv1.AssignDepositsResponse{Amount: amount}, err
}

// RefuseWithdrawal moves a waiting withdrawal back to the balance that it came from, and returns the amount.
func (ledgerService) RefuseWithdrawal(
	ctx context.Context, r *assayv1.RefuseWithdrawalRequest,
) (*assayv1.RefuseWithdrawalResponse, error) {
	amount, err := repair(ctx, r, "refusing a withdrawal", func(c *replicapb.Command) error {
		holder, isWithdrawal := strings.CutPrefix(r.GetAccount(), string(state.Withdrawal("")))
		if !isWithdrawal {
			return invalid("account", "must start with withdrawal/, as assay payouts status shows it")
		}
		c.Kind = &replicapb.Command_CancelWithdrawal{CancelWithdrawal: &replicapb.CancelWithdrawal{Holder: holder}}
		return nil
	})
	return &assayv1.RefuseWithdrawalResponse{Amount: amount}, err
}

// ReplacePayout voids a payout that no block has taken, so that it can be made anew. It returns the network's fee for
// doing so.
func (ledgerService) ReplacePayout(
	ctx context.Context, r *assayv1.ReplacePayoutRequest,
) (*assayv1.ReplacePayoutResponse, error) {
	fee, err := repair(ctx, r, "replacing a payout", func(c *replicapb.Command) error {
		replace, err := leaderOf(ctx).Treasurer.Replace(ctx, r.GetTxid())
		c.Kind = &replicapb.Command_ReplaceBatch{ReplaceBatch: replace}
		return err
	})
	return &assayv1.ReplacePayoutResponse{Fee: fee}, err
}

// ReverseTransaction takes a transaction out of the ledger after a reorg has taken it out of the chain. It returns the
// operator's loss.
func (ledgerService) ReverseTransaction(
	ctx context.Context, r *assayv1.ReverseTransactionRequest,
) (*assayv1.ReverseTransactionResponse, error) {
	loss, err := repair(ctx, r, "reversing a transaction", func(c *replicapb.Command) error {
		reverse, err := leaderOf(ctx).Treasurer.Reverse(ctx, r.GetTxid())
		c.Kind = &replicapb.Command_Reverse{Reverse: reverse}
		return err
	})
	return &assayv1.ReverseTransactionResponse{Loss: loss}, err
}

// CoverShortfall charges the operator with what the wallet lacks of the money that is owed, and returns the amount.
func (ledgerService) CoverShortfall(
	ctx context.Context, r *assayv1.CoverShortfallRequest,
) (*assayv1.CoverShortfallResponse, error) {
	amount, err := repair(ctx, r, "covering a shortfall", func(c *replicapb.Command) error {
		cover, err := leaderOf(ctx).Treasurer.Cover(ctx)
		c.Kind = &replicapb.Command_Cover{Cover: cover}
		return err
	})
	return &assayv1.CoverShortfallResponse{Amount: amount}, err
}
