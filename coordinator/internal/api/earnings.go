package api

import (
	"context"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type earningsService struct {
	assayv1.UnimplementedEarningsServiceServer
	state *state.Store
}

func (s earningsService) GetEarnings(ctx context.Context, r *assayv1.GetEarningsRequest) (e *assayv1.GetEarningsResponse, err error) {
	before, err := pageStart(r.GetPageToken())
	if err != nil {
		return nil, err
	}
	t, id := leaderOf(ctx).Treasurer, gate.CallerOf(ctx).Key.ID()
	err = s.state.View(func(tx *state.Tx) {
		record, earned := tx.Peer(id), state.Earned(id)
		e = &assayv1.GetEarningsResponse{
			Treasury: t.Status(tx, false), PeerId: id, PayoutAddress: record.GetPayoutAddress(),
			Pending: tx.Pending(id), Vested: tx.Book.Balance(earned), Paid: record.GetPaid(), Fees: record.GetPayoutFees(), Forfeited: tx.Forfeited(id),
			WhyUnpaid: t.WhyUnpaid(tx, earned),
			Stake:     tx.Book.Balance(state.Stake(id)), Unbonding: tx.Book.Balance(state.Unbonding(id)), Incoming: t.Incoming(tx, state.Stake(id)),
		}
		if e.Payouts, e.NextPageToken = payoutPage(tx, earned, before); e.GetUnbonding() > 0 {
			e.UnbondTime = record.GetUnbondTime()
		}
	})
	return e, err
}

// jobName is one stranger's text, on its way to another's terminal.
func jobName(tx *state.Tx, id string) string {
	if id == "" {
		return ""
	}
	return fleet.Printable(tx.Job(id).GetStatus().GetSpec().GetName())
}

func (s earningsService) ListEarnings(ctx context.Context, r *assayv1.ListEarningsRequest) (*assayv1.ListEarningsResponse, error) {
	page := new(assayv1.ListEarningsResponse)
	return page, s.state.View(func(tx *state.Tx) {
		page.Earnings, page.NextPageToken = earningsPage(tx, gate.CallerOf(ctx).Key.ID(), r.GetPageToken())
	})
}

func earningsPage(tx *state.Tx, peer, token string) (earnings []*assayv1.Earning, next string) {
	earnings, next = tx.Earnings(peer, token, maxPageSize)
	for _, e := range earnings {
		e.JobName = jobName(tx, e.GetJobId())
	}
	return earnings, next
}

func (earningsService) GetStakeAddress(ctx context.Context, _ *assayv1.GetStakeAddressRequest) (*assayv1.GetStakeAddressResponse, error) {
	address, err := leaderOf(ctx).DepositAddress(state.Stake(gate.CallerOf(ctx).Key.ID()))
	return &assayv1.GetStakeAddressResponse{Address: address}, err
}

func (earningsService) Unstake(ctx context.Context, r *assayv1.UnstakeRequest) (*assayv1.UnstakeResponse, error) {
	amount, err := leaderOf(ctx).Unstake(ctx, r)
	return &assayv1.UnstakeResponse{Amount: amount}, err
}

func (earningsService) SetPayoutAddress(ctx context.Context, r *assayv1.SetPayoutAddressRequest) (*assayv1.SetPayoutAddressResponse, error) {
	return &assayv1.SetPayoutAddressResponse{}, leaderOf(ctx).SetPayoutAddress(ctx, r.GetAddress())
}
