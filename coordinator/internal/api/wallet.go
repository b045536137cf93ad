package api

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// walletService serves the RPCs on an account's money, and for an admin on the operator's money too.
type walletService struct {
	assayv1.UnimplementedWalletServiceServer
	node *replica.Node
}

// fundsOf returns the ledger account that a wallet request is about: the caller's, or the operator's if the request
// asks for that.
func fundsOf(ctx context.Context, operator bool) (ledger.Account, error) {
	switch caller := gate.CallerOf(ctx); {
	case !operator:
		return state.Funds(caller.Account), nil
	case caller.Admin:
		return state.Operator, nil
	}
	return "", status.Error(codes.PermissionDenied, "only an admin may reach the operator's money")
}

// GetWallet returns an account's balances, its deposit address if it can have one yet, and one page of its payouts.
func (s walletService) GetWallet(ctx context.Context, r *assayv1.GetWalletRequest) (*assayv1.GetWalletResponse, error) {
	funds, err := fundsOf(ctx, r.GetOperator())
	if err != nil {
		return nil, err
	}
	before, err := pageStart(r.GetPageToken())
	if err != nil {
		return nil, err
	}
	address, err := depositAddress(ctx, funds)
	if err != nil && !errors.Is(err, state.ErrNotYet) {
		return nil, err
	}
	treasurer, caller, withdrawal := leaderOf(ctx).Treasurer, gate.CallerOf(ctx), state.Withdrawal(funds)
	reply := &assayv1.GetWalletResponse{DepositAddress: address}
	return reply, s.node.State.View(func(tx *state.Tx) {
		reply.Treasury = treasurer.Status(tx, caller.Admin)
		reply.Balance, reply.Incoming = tx.Book.Balance(funds), treasurer.Incoming(tx, funds)
		reply.Payouts, reply.NextPageToken = payoutPage(tx, withdrawal, before)
		reply.Withdrawing = tx.Book.Balance(withdrawal)
		if reply.GetWithdrawing() > 0 {
			reply.WithdrawalAddress, reply.WhyUnpaid = tx.PayeeAddress(withdrawal), treasurer.WhyUnpaid(tx, withdrawal)
		}
		if funds != state.Operator {
			for _, job := range tx.ActiveJobsOf(caller.Account) {
				reply.Escrow += tx.Escrow(job)
			}
		}
	})
}

// depositAddress returns the Monero address whose deposits go to a ledger account. If the account has no address, it is
// given one.
func depositAddress(ctx context.Context, holder ledger.Account) (string, error) {
	l := leaderOf(ctx)
	for {
		var (
			address *replicapb.Address
			record  *replicapb.Treasury
		)
		err := l.Node.State.View(func(tx *state.Tx) { address, record = tx.AddressOf(holder), tx.Treasury() })
		switch {
		case err != nil || address != nil:
			return address.GetText(), err
		case record == nil:
			return "", state.ErrPlayMoney
		case record.GetAssigned() == record.GetAddresses() || record.GetReconciling():
			// This is checked before a command is committed, so that asking again and again cannot fill the Raft log.
			return "", state.ErrNoAddress
		}
		l.Treasurer.Hurry()
		assign := &replicapb.AssignAddress{Holder: string(holder)}
		_, err = l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_AssignAddress{AssignAddress: assign}})
		if err != nil {
			return "", err
		}
	}
}

// payoutPage returns one page of a ledger account's payouts, from the batches whose numbers are below before. It also
// returns the next page's token.
func payoutPage(tx *state.Tx, account ledger.Account, before uint64) (payouts []*assayv1.Payout, next string) {
	for p := range tx.PayoutsBefore(account, before) {
		if len(payouts) == maxPageSize {
			return payouts, strconv.FormatUint(p.GetBatch()+1, 10)
		}
		payouts = append(payouts, p)
	}
	return payouts, ""
}

// checkAmount refuses a request that asks neither for an amount of money nor for all of it.
func checkAmount(amount uint64, all bool) error {
	if amount == 0 && !all {
		return invalid("amount", "must be above 0, unless all is asked for")
	}
	return nil
}

// Withdraw sets some or all of an account's money aside for a payout, and returns the amount.
func (s walletService) Withdraw(ctx context.Context, r *assayv1.WithdrawRequest) (*assayv1.WithdrawResponse, error) {
	funds, err := fundsOf(ctx, r.GetOperator())
	if err != nil {
		return nil, err
	}
	if err := checkAmount(r.GetAmount(), r.GetAll()); err != nil {
		return nil, err
	}
	l := leaderOf(ctx)
	r.Address = strings.TrimSpace(r.GetAddress())
	if err := l.CheckPayee(r.GetAddress()); err != nil {
		return nil, invalid("address", "%v", err)
	}
	withdraw := &replicapb.Withdraw{Holder: string(funds), Address: r.GetAddress(), Amount: r.GetAmount()}
	err = s.node.State.View(func(tx *state.Tx) { withdraw.Least = l.Treasurer.Terms(tx).MinPayout })
	if err != nil {
		return nil, err
	}
	amount, err := transferOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Withdraw{Withdraw: withdraw}})
	return &assayv1.WithdrawResponse{Amount: amount}, err
}

// CancelWithdrawal moves the money of a waiting withdrawal back to the account's balance, and returns the amount.
func (walletService) CancelWithdrawal(
	ctx context.Context, r *assayv1.CancelWithdrawalRequest,
) (*assayv1.CancelWithdrawalResponse, error) {
	funds, err := fundsOf(ctx, r.GetOperator())
	if err != nil {
		return nil, err
	}
	cancel := &replicapb.CancelWithdrawal{Holder: string(funds)}
	command := &replicapb.Command{Kind: &replicapb.Command_CancelWithdrawal{CancelWithdrawal: cancel}}
	amount, err := transferOnce(ctx, r, command)
	return &assayv1.CancelWithdrawalResponse{Amount: amount}, err
}

// ListEntries returns one page of the ledger's postings to and from an account, newest first.
func (s walletService) ListEntries(
	ctx context.Context, r *assayv1.ListEntriesRequest,
) (*assayv1.ListEntriesResponse, error) {
	funds, err := fundsOf(ctx, r.GetOperator())
	if err != nil {
		return nil, err
	}
	before, err := pageStart(r.GetPageToken())
	if err != nil {
		return nil, err
	}
	page := new(assayv1.ListEntriesResponse)
	viewErr := s.node.State.View(func(tx *state.Tx) {
		var postings []ledger.Entry
		postings, err = tx.Book.History(funds, before, maxPageSize)
		if len(postings) == maxPageSize {
			page.NextPageToken = strconv.FormatUint(postings[maxPageSize-1].Number, 10)
		}
		page.PlayMoney = tx.Treasury() == nil
		var carried map[uint64]*assayv1.Payout
		if len(postings) > 0 {
			carried = tx.WithdrawalPayouts(funds, postings[len(postings)-1].Number)
		}
		for _, p := range postings {
			e := entryOf(tx, funds, p.Posting)
			if payout := carried[p.Number]; payout != nil {
				e.Payout, e.Txid = payout, payout.GetTxid()
			}
			page.Entries = append(page.Entries, e)
		}
	})
	return page, errors.Join(viewErr, err)
}

// entryOf shows a posting as a line of one ledger account's statement. The line's kind comes from the posting's key,
// which has the form KIND/..., or JOB/KIND/... for a posting of a job.
func entryOf(tx *state.Tx, account ledger.Account, p ledger.Posting) *assayv1.Entry {
	parts := append(strings.Split(p.Key, "/"), "")
	e := &assayv1.Entry{Time: timestamppb.New(p.Time), Kind: parts[0], Credit: p.Amount}
	if p.From == account {
		e.Credit, e.Debit = 0, p.Amount
	}
	if tx.Job(parts[0]) != nil {
		e.Kind, e.JobId, e.JobName = parts[1], parts[0], jobName(tx, parts[0])
	} else if parts[0] == "deposit" {
		e.Txid = parts[1]
	}
	kindName := "ENTRY_KIND_" + strings.ToUpper(strings.ReplaceAll(e.GetKind(), "-", "_"))
	e.KindCode = assayv1.EntryKind(assayv1.EntryKind_value[kindName])
	return e
}
