package api

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type walletService struct {
	assayv1.UnimplementedWalletServiceServer
	state *state.Store
}

// holder returns the ledger account that a request is about.
func holder(ctx context.Context, r interface{ GetOperator() bool }) (ledger.Account, error) {
	switch caller := gate.CallerOf(ctx); {
	case !r.GetOperator():
		return state.Funds(caller.Account), nil
	case caller.Admin:
		return state.Operator, nil
	}
	return "", status.Error(codes.PermissionDenied, "only an admin may reach the operator's money")
}

func payoutPage(tx *state.Tx, account ledger.Account, before uint64) (payouts []*assayv1.Payout, next string) {
	for p := range tx.PayoutsBefore(account, before) {
		if len(payouts) == maxPageSize {
			return payouts, strconv.FormatUint(p.GetBatch()+1, 10)
		}
		payouts = append(payouts, p)
	}
	return payouts, ""
}

func (s walletService) GetWallet(ctx context.Context, r *assayv1.GetWalletRequest) (*assayv1.GetWalletResponse, error) {
	own, err := holder(ctx, r)
	before, pageErr := pageStart(r.GetPageToken())
	if err = cmp.Or(err, pageErr); err != nil {
		return nil, err
	}
	l, caller, aside := leaderOf(ctx), gate.CallerOf(ctx), state.Withdrawal(own)
	address, err := l.DepositAddress(own)
	if err != nil && !errors.Is(err, state.ErrNotYet) {
		return nil, err
	}
	w := &assayv1.GetWalletResponse{DepositAddress: address}
	return w, s.state.View(func(tx *state.Tx) {
		w.Treasury, w.Balance, w.Incoming = l.Treasurer.Status(tx, caller.Admin), tx.Book.Balance(own), l.Treasurer.Incoming(tx, own)
		w.Payouts, w.NextPageToken = payoutPage(tx, aside, before)
		if w.Withdrawing = tx.Book.Balance(aside); w.GetWithdrawing() > 0 {
			w.WithdrawalAddress, w.WhyUnpaid = tx.PayeeAddress(aside), l.Treasurer.WhyUnpaid(tx, aside)
		}
		if own != state.Operator {
			for _, job := range tx.ActiveJobsOf(caller.Account) {
				w.Escrow += tx.Escrow(job)
			}
		}
	})
}

func (walletService) Withdraw(ctx context.Context, r *assayv1.WithdrawRequest) (*assayv1.WithdrawResponse, error) {
	own, err := holder(ctx, r)
	if err != nil {
		return nil, err
	}
	amount, err := leaderOf(ctx).Withdraw(ctx, own, r)
	return &assayv1.WithdrawResponse{Amount: amount}, err
}

func (walletService) CancelWithdrawal(ctx context.Context, r *assayv1.CancelWithdrawalRequest) (*assayv1.CancelWithdrawalResponse, error) {
	own, err := holder(ctx, r)
	if err != nil {
		return nil, err
	}
	amount, err := leaderOf(ctx).CancelWithdrawal(ctx, own, r)
	return &assayv1.CancelWithdrawalResponse{Amount: amount}, err
}

func (s walletService) ListEntries(ctx context.Context, r *assayv1.ListEntriesRequest) (*assayv1.ListEntriesResponse, error) {
	own, err := holder(ctx, r)
	before, pageErr := pageStart(r.GetPageToken())
	if err = cmp.Or(err, pageErr); err != nil {
		return nil, err
	}
	page := new(assayv1.ListEntriesResponse)
	failure := s.state.View(func(tx *state.Tx) {
		var postings []ledger.Entry
		if postings, err = tx.Book.History(own, before, maxPageSize); len(postings) == maxPageSize {
			page.NextPageToken = strconv.FormatUint(postings[maxPageSize-1].Number, 10)
		}
		page.PlayMoney = tx.Treasury() == nil
		for _, p := range postings {
			page.Entries = append(page.Entries, entryOf(tx, own, p.Posting))
		}
	})
	return page, errors.Join(failure, err)
}

// entryOf reads a posting's key, which is KIND/..., or JOB/KIND/... for a job's.
func entryOf(tx *state.Tx, own ledger.Account, p ledger.Posting) *assayv1.Entry {
	words := append(strings.Split(p.Key, "/"), "")
	e := &assayv1.Entry{Time: timestamppb.New(p.Time), Kind: words[0], Credit: p.Amount}
	if p.From == own {
		e.Credit, e.Debit = 0, p.Amount
	}
	if job := tx.Job(words[0]); job != nil {
		e.Kind, e.JobId, e.JobName = words[1], words[0], jobName(tx, words[0])
	} else if words[0] == "deposit" {
		e.Txid = words[1]
	}
	return e
}

// moveOnce is applyOnce for a command whose answer is an amount.
func (l leading) moveOnce(ctx context.Context, r request, c *replicapb.Command) (uint64, error) {
	amount, err := l.applyOnce(ctx, r, c)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(amount, 10, 64)
}

// DepositAddress returns a ledger account's, and gives it one if it has none.
func (l leading) DepositAddress(holder ledger.Account) (string, error) {
	for {
		var (
			address *replicapb.Address
			record  *replicapb.Treasury
		)
		if err := l.Node.State.View(func(tx *state.Tx) { address, record = tx.AddressOf(holder), tx.Treasury() }); err != nil || address != nil {
			return address.GetText(), err
		} else if record == nil {
			return "", state.ErrPlayMoney
		} else if record.GetAssigned() == record.GetAddresses() || record.GetReconciling() { // seen here, so that asking does not fill the log
			return "", state.ErrNoAddress
		}
		l.Treasurer.Hurry()
		if _, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_AssignAddress{AssignAddress: &replicapb.AssignAddress{Holder: string(holder)}}}); err != nil {
			return "", err
		}
	}
}

// someOrAll is a request for an amount.
type someOrAll interface {
	GetAmount() uint64
	GetAll() bool
}

func checkAmount(r someOrAll) error {
	if r.GetAmount() == 0 && !r.GetAll() {
		return invalid("amount", "must be above 0, unless all is asked for")
	}
	return nil
}

// Withdraw sets some of a holder's money aside, and returns how much.
func (l leading) Withdraw(ctx context.Context, holder ledger.Account, r *assayv1.WithdrawRequest) (uint64, error) {
	if err := checkAmount(r); err != nil {
		return 0, err
	} else if err := l.CheckPayee(r.GetAddress()); err != nil {
		return 0, invalid("address", "%v", err)
	}
	c := &replicapb.Withdraw{Holder: string(holder), Address: r.GetAddress(), Amount: r.GetAmount()}
	if err := l.Node.State.View(func(tx *state.Tx) { c.Least = l.Treasurer.Terms(tx).MinPayout }); err != nil {
		return 0, err
	}
	return l.moveOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Withdraw{Withdraw: c}})
}

// CancelWithdrawal returns how much it has taken back.
func (l leading) CancelWithdrawal(ctx context.Context, holder ledger.Account, r *assayv1.CancelWithdrawalRequest) (uint64, error) {
	return l.moveOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_CancelWithdrawal{CancelWithdrawal: &replicapb.CancelWithdrawal{Holder: string(holder)}}})
}

// Unstake begins to unbond some of the caller's stake, and returns how much.
func (l leading) Unstake(ctx context.Context, r *assayv1.UnstakeRequest) (uint64, error) {
	if err := checkAmount(r); err != nil {
		return 0, err
	}
	c := &replicapb.Unstake{Peer: gate.CallerOf(ctx).Key.ID(), Amount: r.GetAmount()}
	err := l.Node.State.View(func(tx *state.Tx) {
		c.UnbondTime = timestamppb.New(time.Now().Add(l.Treasurer.Terms(tx).UnbondingTime))
	})
	if err != nil {
		return 0, err
	}
	defer l.StakeChanged(c.GetPeer())
	return l.moveOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Unstake{Unstake: c}})
}

// SetPayoutAddress changes the caller's.
func (l leading) SetPayoutAddress(ctx context.Context, address string) error {
	if err := l.CheckPayee(address); err != nil {
		return invalid("address", "%v", err)
	}
	// The older release would undo the change as the peer connects again.
	if err := l.RequireUpgrade("a change of address"); err != nil {
		return err
	}
	c := &replicapb.SetPayout{Peer: gate.CallerOf(ctx).Key.ID(), Address: address}
	if address == l.PeerRecord(c.GetPeer()).GetPayoutAddress() {
		return nil
	}
	_, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_SetPayout{SetPayout: c}})
	return err
}

// PausePayouts stops them, or lets them go on.
func (l leading) PausePayouts(ctx context.Context, r *assayv1.PausePayoutsRequest) error {
	_, err := l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_PausePayouts{PausePayouts: &replicapb.PausePayouts{Paused: !r.GetUndo()}}})
	if l.Treasurer.Hurry(); err == nil {
		l.Log.Warn("payouts switched", "paused", !r.GetUndo(), "by", gate.CallerOf(ctx).Name())
	}
	return err
}
