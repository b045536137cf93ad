package coordinator

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/xmr"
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
		switch h, err := leaderOf(ctx).Treasurer.Weigh(ctx); {
		case err != nil:
			reply.Unchecked = append(reply.Unchecked, fmt.Sprintf("the wallet's holdings, since %v", err))
		case h.Held < h.Owed:
			reply.Problems = append(reply.Problems, fmt.Sprintf("the wallet holds %s XMR less than is owed", xmr.Format(h.Owed-h.Held)))
			fallthrough
		default:
			reply.Owed, reply.Held = &h.Owed, &h.Held
		}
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

func (s ledgerService) ListPayouts(_ context.Context, r *assayv1.ListPayoutsRequest) (*assayv1.ListPayoutsResponse, error) {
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

func (ledgerService) PausePayouts(ctx context.Context, r *assayv1.PausePayoutsRequest) (*assayv1.PausePayoutsResponse, error) {
	return &assayv1.PausePayoutsResponse{}, leaderOf(ctx).PausePayouts(ctx, r)
}

func (ledgerService) BookPayout(ctx context.Context, r *assayv1.BookPayoutRequest) (*assayv1.BookPayoutResponse, error) {
	loss, err := leaderOf(ctx).BookPayout(ctx, r)
	return &assayv1.BookPayoutResponse{Loss: loss}, err
}
