package coordinator

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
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
	// The others have as much to do, and may have to catch up first.
	s.compareReplicas(ctx, 5*time.Second+4*time.Since(began), &request, digest, reply)
	if !reply.GetPlayMoney() {
		checkWallet(ctx, reply)
	}
	reply.Balanced = len(reply.GetProblems()) == 0
	return reply, nil
}

func (s ledgerService) compareReplicas(ctx context.Context, patience time.Duration, request *replicapb.CheckBookRequest, digest []byte, reply *assayv1.CheckLedgerResponse) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	others := slices.DeleteFunc(s.node.Members(), s.node.Is)
	books := make([]*replicapb.CheckBookResponse, len(others))
	var asking sync.WaitGroup
	for i, m := range others {
		asking.Go(func() { books[i], _ = replicapb.NewReplicaServiceClient(m.Conn).CheckBook(ctx, request) })
	}
	asking.Wait()
	for i, book := range books {
		problems := book.GetProblems()
		switch {
		case book == nil:
			reply.Unchecked = append(reply.Unchecked, fmt.Sprintf("the books of %s, which is down or far behind", others[i].ID))
		case !bytes.Equal(book.GetDigest(), digest):
			problems = append(problems, "its postings are not the leader's")
		case problems == nil:
			reply.AgreeingReplicas++
		}
		for _, problem := range problems {
			reply.Problems = append(reply.Problems, others[i].ID+": "+problem)
		}
	}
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
