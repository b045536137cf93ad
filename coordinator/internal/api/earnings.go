package api

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/leader"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// earningsService serves the RPCs by which a peer manages its own pay and stake.
type earningsService struct {
	assayv1.UnimplementedEarningsServiceServer
	node *replica.Node
}

// GetEarnings returns the calling peer's balances, and one page of its payouts.
func (s earningsService) GetEarnings(
	ctx context.Context, r *assayv1.GetEarningsRequest,
) (*assayv1.GetEarningsResponse, error) {
	before, err := pageStart(r.GetPageToken())
	if err != nil {
		return nil, err
	}
	l, peer := leaderOf(ctx), gate.CallerOf(ctx).Key.ID()
	var reply *assayv1.GetEarningsResponse
	err = s.node.State.View(func(tx *state.Tx) {
		reply = balancesOf(l, tx, peer)
		reply.Treasury = l.Treasurer.Status(tx, false)
		reply.Payouts, reply.NextPageToken = payoutPage(tx, state.Earned(peer), before)
		if r.GetByJob() && reply.GetPaid()+reply.GetFees() > 0 {
			reply.VestedByJob = tx.VestedByJob(peer)
		}
	})
	return reply, err
}

// balancesOf returns a peer's money and standing, without the treasury and the payouts.
func balancesOf(l *leader.Leader, tx *state.Tx, peer string) *assayv1.GetEarningsResponse {
	record, account := tx.Peer(peer), state.Earned(peer)
	b := &assayv1.GetEarningsResponse{
		PeerId:         peer,
		PayoutAddress:  record.GetPayoutAddress(),
		Pending:        tx.Pending(peer),
		Vested:         tx.Book.Balance(account),
		Paid:           record.GetPaid(),
		Fees:           record.GetPayoutFees(),
		Forfeited:      tx.Forfeited(peer),
		WhyUnpaid:      l.Treasurer.WhyUnpaid(tx, account),
		Stake:          tx.Book.Balance(state.Stake(peer)),
		Unbonding:      tx.Book.Balance(state.Unbonding(peer)),
		Incoming:       l.Treasurer.Incoming(tx, state.Stake(peer)),
		Referee:        record.GetReferee(),
		Invited:        isInvited(record, l.Secured),
		ProbationTasks: probationTasks(record, l.Secured),
		WatchSeries:    record.GetWatchSeries(),
	}
	b.Earned, b.Returned = tx.LifetimeEarnings(peer)
	if b.GetUnbonding() > 0 {
		b.UnbondTime = record.GetUnbondTime()
	}
	return b
}

// ListEarnings returns one page of what the calling peer has earned, the newest day first.
func (s earningsService) ListEarnings(
	ctx context.Context, r *assayv1.ListEarningsRequest,
) (*assayv1.ListEarningsResponse, error) {
	page := new(assayv1.ListEarningsResponse)
	return page, s.node.State.View(func(tx *state.Tx) {
		page.Earnings, page.NextPageToken = earningsPage(tx, gate.CallerOf(ctx).Key.ID(), r.GetPageToken())
	})
}

// earningsPage returns one page of a peer's earnings, with the names of their jobs, and the next page's token.
func earningsPage(tx *state.Tx, peer, token string) (earnings []*assayv1.Earning, next string) {
	earnings, next = tx.Earnings(peer, token, maxPageSize)
	for _, e := range earnings {
		e.JobName = jobName(tx, e.GetJobId())
	}
	return earnings, next
}

// jobName returns a job's name in a form that is safe to print, since one stranger wrote it and another will read it.
func jobName(tx *state.Tx, id string) string {
	if id == "" {
		return ""
	}
	return fleet.Printable(tx.Job(id).GetStatus().GetSpec().GetName())
}

// GetStakeAddress returns the Monero address whose deposits add to the calling peer's stake.
func (earningsService) GetStakeAddress(
	ctx context.Context, _ *assayv1.GetStakeAddressRequest,
) (*assayv1.GetStakeAddressResponse, error) {
	address, err := depositAddress(ctx, state.Stake(gate.CallerOf(ctx).Key.ID()))
	return &assayv1.GetStakeAddressResponse{Address: address}, err
}

// Unstake begins to unbond some or all of the calling peer's stake, and returns the amount.
func (s earningsService) Unstake(ctx context.Context, r *assayv1.UnstakeRequest) (*assayv1.UnstakeResponse, error) {
	if err := checkAmount(r.GetAmount(), r.GetAll()); err != nil {
		return nil, err
	}
	l := leaderOf(ctx)
	unstake := &replicapb.Unstake{Peer: gate.CallerOf(ctx).Key.ID(), Amount: r.GetAmount()}
	err := s.node.State.View(func(tx *state.Tx) {
		unstake.UnbondTime = timestamppb.New(time.Now().Add(l.Treasurer.Terms(tx).UnbondingTime))
	})
	if err != nil {
		return nil, err
	}
	defer l.StakeChanged(unstake.GetPeer())
	amount, err := transferOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Unstake{Unstake: unstake}})
	return &assayv1.UnstakeResponse{Amount: amount}, err
}

// SetPayoutAddress changes the Monero address to which the calling peer's earnings are paid.
func (s earningsService) SetPayoutAddress(
	ctx context.Context, r *assayv1.SetPayoutAddressRequest,
) (*assayv1.SetPayoutAddressResponse, error) {
	l := leaderOf(ctx)
	r.Address = strings.TrimSpace(r.GetAddress())
	if err := l.CheckPayee(r.GetAddress()); err != nil {
		return nil, invalid("address", "%v", err)
	}
	// A coordinator of the older release would undo the change when the peer next connects.
	if err := l.RequireUpgrade("a change of address"); err != nil {
		return nil, err
	}
	set := &replicapb.SetPayout{Peer: gate.CallerOf(ctx).Key.ID(), Address: r.GetAddress()}
	if set.GetAddress() == l.PeerRecord(set.GetPeer()).GetPayoutAddress() {
		return &assayv1.SetPayoutAddressResponse{}, nil
	}
	_, err := s.node.Apply(&replicapb.Command{Kind: &replicapb.Command_SetPayout{SetPayout: set}})
	return &assayv1.SetPayoutAddressResponse{}, err
}

// RevokeWatchCodes ends the calling peer's watch codes of one series, and so begins the next series.
func (s earningsService) RevokeWatchCodes(
	ctx context.Context, r *assayv1.RevokeWatchCodesRequest,
) (*assayv1.RevokeWatchCodesResponse, error) {
	l, reply := leaderOf(ctx), new(assayv1.RevokeWatchCodesResponse)
	revoke := &replicapb.RevokeWatchCodes{Peer: gate.CallerOf(ctx).Key.ID(), Series: r.GetSeries()}
	if present := l.PeerRecord(revoke.GetPeer()).GetWatchSeries(); r.GetSeries() < present {
		return reply, nil
	} else if r.GetSeries() > present {
		return nil, invalid("series", "is %d, and the key's codes are of series %d", r.GetSeries(), present)
	} else if err := l.RequireUpgrade("revoking watch codes"); err != nil {
		return nil, err
	}
	_, err := s.node.Apply(&replicapb.Command{Kind: &replicapb.Command_RevokeWatchCodes{RevokeWatchCodes: revoke}})
	return reply, err
}
