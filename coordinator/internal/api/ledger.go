package api

import (
	"context"
	"slices"
	"strconv"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// ledgerService serves the RPCs on the cluster's ledger as a whole, and on its payouts.
type ledgerService struct {
	assayv1.UnimplementedLedgerServiceServer
	node *replica.Node
}

// ListBalances returns the balances of the caller's ledger accounts, or for an admin every balance in the ledger.
func (s ledgerService) ListBalances(
	ctx context.Context, _ *assayv1.ListBalancesRequest,
) (*assayv1.ListBalancesResponse, error) {
	reply, caller := new(assayv1.ListBalancesResponse), gate.CallerOf(ctx)
	return reply, s.node.State.View(func(tx *state.Tx) {
		own := tx.LedgerAccounts(caller.Account)
		reply.PlayMoney = tx.Treasury() == nil
		for account, amount := range tx.Book.Balances() {
			if caller.Admin || slices.Contains(own, account) {
				reply.Balances = append(reply.Balances, &assayv1.Balance{Account: string(account), Amount: amount})
			}
		}
	})
}

// ListPayouts returns one page of the cluster's payouts, newest first. A batch of payouts is never split between pages.
func (s ledgerService) ListPayouts(
	_ context.Context, r *assayv1.ListPayoutsRequest,
) (*assayv1.ListPayoutsResponse, error) {
	before, err := pageStart(r.GetPageToken())
	if err != nil {
		return nil, err
	}
	page := new(assayv1.ListPayoutsResponse)
	return page, s.node.State.View(func(tx *state.Tx) {
		for before = min(before, tx.Treasury().GetBatches()+1); before > 1; before-- {
			if len(page.GetPayouts()) >= maxPageSize {
				page.NextPageToken = strconv.FormatUint(before, 10)
				return
			}
			page.Payouts = append(page.Payouts, state.PayoutsIn(tx.Batch(before-1))...)
		}
	})
}

// PausePayouts stops all payouts. If the request says undo, payouts go on again.
func (ledgerService) PausePayouts(
	ctx context.Context, r *assayv1.PausePayoutsRequest,
) (*assayv1.PausePayoutsResponse, error) {
	l, pause := leaderOf(ctx), &replicapb.PausePayouts{Paused: !r.GetUndo()}
	_, err := applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_PausePayouts{PausePayouts: pause}})
	l.Treasurer.Hurry()
	if err == nil {
		l.Log.Warn("payouts switched", "paused", pause.GetPaused(), "by", gate.CallerOf(ctx).Name())
	}
	return &assayv1.PausePayoutsResponse{}, err
}
