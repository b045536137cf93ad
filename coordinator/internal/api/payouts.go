package api

import (
	"context"
	"fmt"
	"strconv"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/xmr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// checkWallet adds to a check of the ledger how the books compare with the wallet.
func checkWallet(ctx context.Context, reply *assayv1.CheckLedgerResponse) {
	holdings, err := leaderOf(ctx).Treasurer.Weigh(ctx)
	if err != nil {
		reply.Unchecked = append(reply.Unchecked, fmt.Sprintf("the wallet's holdings, since %v", err))
		reply.Problems = append(reply.Problems, "nothing shows that the wallet holds what is owed")
		return
	}
	reply.Owed, reply.Held = &holdings.Owed, &holdings.Held
	if holdings.Mismatch != nil {
		reply.Problems = append(reply.Problems, holdings.Mismatch.Error())
	}
	if holdings.Held < holdings.Owed {
		lack := xmr.Format(holdings.Owed - holdings.Held)
		reply.Problems = append(reply.Problems, fmt.Sprintf("the wallet holds %s XMR less than is owed", lack))
	}
}

func (s ledgerService) ListPayouts(_ context.Context, r *assayv1.ListPayoutsRequest,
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

func (ledgerService) PausePayouts(ctx context.Context, r *assayv1.PausePayoutsRequest,
) (*assayv1.PausePayoutsResponse, error) {
	return &assayv1.PausePayoutsResponse{}, leaderOf(ctx).PausePayouts(ctx, r)
}

func (ledgerService) BookPayout(ctx context.Context, r *assayv1.BookPayoutRequest,
) (*assayv1.BookPayoutResponse, error) {
	loss, err := leaderOf(ctx).BookPayout(ctx, r)
	return &assayv1.BookPayoutResponse{Loss: loss}, err
}

func (ledgerService) AssignDeposits(ctx context.Context, r *assayv1.AssignDepositsRequest,
) (*assayv1.AssignDepositsResponse, error) {
	amount, err := leaderOf(ctx).AssignDeposits(ctx, r)
	return &assayv1.AssignDepositsResponse{Amount: amount}, err
}

func (ledgerService) RefuseWithdrawal(ctx context.Context, r *assayv1.RefuseWithdrawalRequest,
) (*assayv1.RefuseWithdrawalResponse, error) {
	amount, err := leaderOf(ctx).RefuseWithdrawal(ctx, r)
	return &assayv1.RefuseWithdrawalResponse{Amount: amount}, err
}

func (ledgerService) ReplacePayout(ctx context.Context, r *assayv1.ReplacePayoutRequest,
) (*assayv1.ReplacePayoutResponse, error) {
	fee, err := leaderOf(ctx).ReplacePayout(ctx, r)
	return &assayv1.ReplacePayoutResponse{Fee: fee}, err
}

func (ledgerService) ReverseTransaction(ctx context.Context, r *assayv1.ReverseTransactionRequest,
) (*assayv1.ReverseTransactionResponse, error) {
	loss, err := leaderOf(ctx).ReverseTransaction(ctx, r)
	return &assayv1.ReverseTransactionResponse{Loss: loss}, err
}

func (ledgerService) CoverShortfall(ctx context.Context, r *assayv1.CoverShortfallRequest,
) (*assayv1.CoverShortfallResponse, error) {
	amount, err := leaderOf(ctx).CoverShortfall(ctx, r)
	return &assayv1.CoverShortfallResponse{Amount: amount}, err
}
