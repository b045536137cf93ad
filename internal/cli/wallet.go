package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A wallet is the commands on an account's money, or on the operator's.
type wallet struct {
	*app
	operator bool
	request  moneyRequest
}

func (a *app) walletCommand() *cobra.Command {
	w := &wallet{app: a}
	cmd := a.clientCommand("wallet", "Show your balance and deposit address, or withdraw", w.show)
	withdraw := a.clientCommand("withdraw AMOUNT ADDRESS",
		"Have XMR, or all, sent to you with the next payout", w.withdraw)
	cancel := a.clientCommand("cancel-withdrawal", "Take back a withdrawal that is in no payout yet", w.cancelWithdrawal)
	cmd.AddCommand(
		a.withRequestID(withdraw, &w.request), a.withRequestID(cancel, &w.request),
		a.withCSV(a.clientCommand("history", "List every change to your balance", w.history)),
		a.withCSV(a.clientCommand("payouts", "List what has been sent to you, with the proofs", func(ctx context.Context, cluster *client.Cluster, _ []string) error {
			return a.reportPayouts(func(token string) (payoutPage, error) { return w.get(ctx, cluster, token) })
		})))
	cmd.PersistentFlags().BoolVar(&w.operator, "operator", false, "for an admin: the operator's fees, in place of the account's money")
	return a.withAccount(cmd)
}

func (w *wallet) get(ctx context.Context, cluster *client.Cluster, page string) (*assayv1.GetWalletResponse, error) {
	return client.Call(ctx, cluster, assayv1.NewWalletServiceClient, assayv1.WalletServiceClient.GetWallet, &assayv1.GetWalletRequest{Operator: w.operator, PageToken: page})
}

func (w *wallet) show(ctx context.Context, cluster *client.Cluster, _ []string) error {
	r, err := w.get(ctx, cluster, "")
	if err != nil {
		return err
	}
	money, incoming, unit := newTreasuryJSON(r.GetTreasury()), mapped(r.GetIncoming(), newIncomingJSON), currency(r.GetTreasury().GetPlayMoney())
	balance, escrow, withdrawing := piconero(r.GetBalance()), piconero(r.GetEscrow()), piconero(r.GetWithdrawing())
	return w.report(map[string]any{
		"play_money": money.PlayMoney, "treasury": money, "balance": balance, "escrow": escrow, "deposit_address": r.GetDepositAddress(), "incoming": incoming,
		"withdrawing": withdrawing, "withdrawal_address": r.GetWithdrawalAddress(), "why_unpaid": r.GetWhyUnpaid(),
	}, func(t *table) {
		t.row("balance\t%s %s", balance, unit)
		if escrow > 0 {
			t.row("in escrow\t%s %s", escrow, unit)
		}
		if withdrawing > 0 {
			t.row("withdrawing\t%s %s to %s", withdrawing, unit, r.GetWithdrawalAddress())
			t.row("\t%s", r.GetWhyUnpaid())
		}
		describeIncoming(t, incoming, money)
		if !money.PlayMoney {
			t.row("deposit to\t%s", cmp.Or(r.GetDepositAddress(), "no address yet, until the cluster's wallet answers"))
		}
		t.row("money\t%s", money)
	})
}

func (w *wallet) withdraw(ctx context.Context, cluster *client.Cluster, args []string) error {
	amount, all, err := someOrAll(args[0])
	if err != nil {
		return err
	}
	request := &assayv1.WithdrawRequest{
		Operator: w.operator, Address: args[1], RequestId: w.request.ID,
		HowMuch: &assayv1.WithdrawRequest_Amount{Amount: amount},
	}
	if all {
		request.HowMuch = &assayv1.WithdrawRequest_All{All: true}
	}
	r, err := callOnce(ctx, cluster, &w.request, assayv1.NewWalletServiceClient,
		assayv1.WalletServiceClient.Withdraw, request)
	return w.reportAmount(err, r.GetAmount(), "%s XMR goes out with the next payout, less its share of the network's fee.")
}

func (w *wallet) cancelWithdrawal(ctx context.Context, cluster *client.Cluster, _ []string) error {
	r, err := callOnce(ctx, cluster, &w.request, assayv1.NewWalletServiceClient,
		assayv1.WalletServiceClient.CancelWithdrawal,
		&assayv1.CancelWithdrawalRequest{Operator: w.operator, RequestId: w.request.ID})
	return w.reportAmount(err, r.GetAmount(), "%s XMR is back in the balance.")
}

// reportAmount says what a call has moved, unless it has failed.
func (a *app) reportAmount(err error, amount uint64, format string) error {
	if err != nil {
		return err
	}
	return a.report(map[string]any{"amount": piconero(amount)}, func(t *table) { t.row(format, piconero(amount)) })
}

func (w *wallet) history(ctx context.Context, cluster *client.Cluster, _ []string) error {
	play := false
	entries, err := allPages(func(token string) ([]*assayv1.Entry, string, error) {
		page, err := client.Call(ctx, cluster, assayv1.NewWalletServiceClient, assayv1.WalletServiceClient.ListEntries,
			&assayv1.ListEntriesRequest{Operator: w.operator, PageToken: token})
		play = page.GetPlayMoney()
		return page.GetEntries(), page.GetNextPageToken(), err
	})
	if err != nil {
		return err
	}
	s := sheet{columns: "time,kind,credit,debit,currency,job_id,job_name,txid"}
	list := mapped(entries, func(e *assayv1.Entry) map[string]any {
		credit, debit := piconero(e.GetCredit()), piconero(e.GetDebit())
		s.add(timeText(e.GetTime()), e.GetKind(), credit, debit, currency(play), e.GetJobId(), e.GetJobName(), e.GetTxid())
		return map[string]any{
			"time": timeText(e.GetTime()), "kind": e.GetKind(), "credit": credit, "debit": debit, "job_id": e.GetJobId(), "job_name": e.GetJobName(), "txid": e.GetTxid(),
		}
	})
	return w.reportSheet(map[string]any{"entries": list, "play_money": play}, s, s.write)
}
