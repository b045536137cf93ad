package api

import (
	"context"
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type ledgerService struct {
	assayv1.UnimplementedLedgerServiceServer
	node *replica.Node
}

func (s ledgerService) CheckLedger(ctx context.Context, _ *assayv1.CheckLedgerRequest) (*assayv1.CheckLedgerResponse, error) {
	var (
		reply   = new(assayv1.CheckLedgerResponse)
		request replicapb.CheckBookRequest
		digest  []byte
		began   = time.Now()
	)
	if err := s.node.State.View(func(tx *state.Tx) {
		reply.Postings, reply.Problems = tx.Book.Check()
		reply.PlayMoney, digest = tx.Treasury() == nil, tx.Book.Digest(reply.GetPostings())
		request.Postings, request.Applied = reply.GetPostings(), tx.Applied()
	}); err != nil {
		return nil, err
	}
	if reply.Problems == nil {
		reply.AgreeingReplicas++
	}
	if err := s.compareReplicas(ctx, began, &request, digest, reply); err != nil {
		return nil, err
	}
	if !reply.GetPlayMoney() {
		checkWallet(ctx, reply)
	}
	reply.Balanced = len(reply.GetProblems()) == 0
	return reply, nil
}

func (s ledgerService) ListBalances(ctx context.Context, _ *assayv1.ListBalancesRequest) (*assayv1.ListBalancesResponse, error) {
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
