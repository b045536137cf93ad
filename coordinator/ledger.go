package coordinator

import (
	"context"
	"slices"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type ledgerService struct {
	assayv1.UnimplementedLedgerServiceServer
	state *state.Store
}

func (s ledgerService) CheckLedger(context.Context, *assayv1.CheckLedgerRequest) (*assayv1.CheckLedgerResponse, error) {
	reply := new(assayv1.CheckLedgerResponse)
	err := s.state.View(func(tx *state.Tx) { reply.Postings, reply.Problems = tx.Book.Check() })
	reply.Balanced = len(reply.GetProblems()) == 0
	return reply, err
}

func (s ledgerService) ListBalances(ctx context.Context, _ *assayv1.ListBalancesRequest) (*assayv1.ListBalancesResponse, error) {
	reply, caller := &assayv1.ListBalancesResponse{PlayMoney: true}, gate.CallerOf(ctx)
	return reply, s.state.View(func(tx *state.Tx) {
		own := tx.LedgerAccounts(caller.Account)
		for account, amount := range tx.Book.Balances() {
			if caller.Admin || slices.Contains(own, account) {
				reply.Balances = append(reply.Balances, &assayv1.Balance{Account: string(account), Amount: amount})
			}
		}
	})
}
