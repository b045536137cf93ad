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

// These are an admin's requests that bring the books and the wallet together again. Each returns an amount.

// repair commits the command that prepare fills in. A retry gets the first answer, whatever the chain says by then.
func (l leading) repair(ctx context.Context, r request, what string, prepare func(c *replicapb.Command) error,
) (uint64, error) {
	const maxRequestBytes = 128 << 10
	if proto.Size(r) > maxRequestBytes {
		return 0, invalid("request", "is larger than any payout")
	}
	var answered, playMoney bool
	err := l.Node.State.View(func(tx *state.Tx) {
		answered, playMoney = tx.Answered(requestKey(ctx, r)), tx.Treasury() == nil
	})
	if err != nil {
		return 0, err
	}
	if playMoney {
		return 0, state.ErrPlayMoney
	}
	if err := l.RequireUpgrade(what); err != nil {
		return 0, err
	}
	c := &replicapb.Command{Kind: &replicapb.Command_Tick{Tick: new(replicapb.Tick)}} // a retry's is not applied
	if !answered {
		if err := prepare(c); err != nil {
			return 0, err
		}
	}
	amount, err := l.moveOnce(ctx, r, c)
	if err == nil && !answered {
		l.Log.Warn("an admin has changed the books", "change", what, "by", gate.CallerOf(ctx).Name())
		l.Treasurer.Await(ctx) // so that the status gives the next step, and not this one again
	}
	return amount, err
}

// BookPayout enters a transaction that the wallet has sent and the books lack. It returns the operator's loss.
func (l leading) BookPayout(ctx context.Context, r *assayv1.BookPayoutRequest) (uint64, error) {
	return l.repair(ctx, r, "booking a payout", func(c *replicapb.Command) error {
		booking, err := l.Treasurer.Book(ctx, r)
		c.Kind = &replicapb.Command_BookPayout{BookPayout: booking}
		return err
	})
}

// AssignDeposits gives an account an address whose holder the books have lost. It returns what has come to it.
func (l leading) AssignDeposits(ctx context.Context, r *assayv1.AssignDepositsRequest) (uint64, error) {
	if peer, isStake := strings.CutPrefix(r.GetAccount(), string(state.Stake(""))); isStake {
		defer l.StakeChanged(peer)
	}
	return l.repair(ctx, r, "assigning deposits", func(c *replicapb.Command) error {
		assign := &replicapb.AssignDeposits{Address: r.GetAddress(), Holder: r.GetAccount()}
		c.Kind = &replicapb.Command_AssignDeposits{AssignDeposits: assign}
		return nil
	})
}

// RefuseWithdrawal returns a waiting withdrawal to the balance that it came from.
func (l leading) RefuseWithdrawal(ctx context.Context, r *assayv1.RefuseWithdrawalRequest) (uint64, error) {
	return l.repair(ctx, r, "refusing a withdrawal", func(c *replicapb.Command) error {
		holder, isWithdrawal := strings.CutPrefix(r.GetAccount(), string(state.Withdrawal("")))
		if !isWithdrawal {
			return invalid("account", "must start with withdrawal/, as assay payouts status shows it")
		}
		c.Kind = &replicapb.Command_CancelWithdrawal{CancelWithdrawal: &replicapb.CancelWithdrawal{Holder: holder}}
		return nil
	})
}

// ReplacePayout has a payout that is in no block made anew. It returns the network's fee for that.
func (l leading) ReplacePayout(ctx context.Context, r *assayv1.ReplacePayoutRequest) (uint64, error) {
	return l.repair(ctx, r, "replacing a payout", func(c *replicapb.Command) error {
		replace, err := l.Treasurer.Replace(ctx, r.GetTxid())
		c.Kind = &replicapb.Command_ReplaceBatch{ReplaceBatch: replace}
		return err
	})
}

// ReverseTransaction takes out of the books what a reorg has taken out of the chain. It returns the operator's loss.
func (l leading) ReverseTransaction(ctx context.Context, r *assayv1.ReverseTransactionRequest) (uint64, error) {
	return l.repair(ctx, r, "reversing a transaction", func(c *replicapb.Command) error {
		reverse, err := l.Treasurer.Reverse(ctx, r.GetTxid())
		c.Kind = &replicapb.Command_Reverse{Reverse: reverse}
		return err
	})
}

// CoverShortfall has the operator bear what the wallet lacks, and returns how much that is.
func (l leading) CoverShortfall(ctx context.Context, r *assayv1.CoverShortfallRequest) (uint64, error) {
	return l.repair(ctx, r, "covering a shortfall", func(c *replicapb.Command) error {
		cover, err := l.Treasurer.Cover(ctx)
		c.Kind = &replicapb.Command_Cover{Cover: cover}
		return err
	})
}
