package moneycmd

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// wallet holds the flags of assay wallet and its subcommands, which act on an account's money or on the operator's
// fees.
type wallet struct {
	*commands
	// operator is the value of --operator, which chooses the operator's fees.
	operator bool
	request  app.MoneyRequest
}

// walletCommand returns the command assay wallet, with its subcommands.
func (a *commands) walletCommand() *cobra.Command {
	w := &wallet{commands: a}
	cmd := a.ClientCommand("wallet", "Show your balance and deposit address, or withdraw", w.show)
	withdraw := a.ClientCommand("withdraw AMOUNT ADDRESS",
		"Have XMR, or all, sent to you with the next payout", w.withdraw)
	cancel := a.ClientCommand("cancel-withdrawal", "Take back a withdrawal that is in no payout yet",
		w.cancelWithdrawal)
	cmd.AddCommand(
		a.WithRequestID(withdraw, &w.request), a.WithRequestID(cancel, &w.request),
		a.withCSV(a.ClientCommand("history", "List every change to your balance", w.history)),
		a.withCSV(a.ClientCommand("payouts", "List what has been sent to you, with the proofs", w.payouts)))
	cmd.PersistentFlags().BoolVar(&w.operator, "operator", false,
		"for an admin: the operator's fees, in place of the account's money")
	return a.WithAccount(cmd)
}

// payouts runs assay wallet payouts.
func (w *wallet) payouts(ctx context.Context, cluster *client.Cluster, _ []string) error {
	return w.reportPayouts(func(token string) (payoutPage, error) { return w.get(ctx, cluster, token) })
}

// get asks the cluster for the wallet's balances, and for one page of its payouts.
func (w *wallet) get(ctx context.Context, cluster *client.Cluster, page string) (*assayv1.GetWalletResponse, error) {
	return client.Call(ctx, cluster, assayv1.NewWalletServiceClient, assayv1.WalletServiceClient.GetWallet,
		&assayv1.GetWalletRequest{Operator: w.operator, PageToken: page})
}

// show runs assay wallet.
func (w *wallet) show(ctx context.Context, cluster *client.Cluster, _ []string) error {
	r, err := w.get(ctx, cluster, "")
	if err != nil {
		return err
	}
	money, incoming := NewTreasuryJSON(r.GetTreasury()), app.Mapped(r.GetIncoming(), newIncomingJSON)
	balance, escrow := app.Piconero(r.GetBalance()), app.Piconero(r.GetEscrow())
	withdrawing, unit := app.Piconero(r.GetWithdrawing()), app.Currency(money.PlayMoney)
	return w.Report(map[string]any{
		"play_money": money.PlayMoney, "treasury": money, "balance": balance, "escrow": escrow,
		"deposit_address": r.GetDepositAddress(), "incoming": incoming,
		"withdrawing": withdrawing, "withdrawal_address": r.GetWithdrawalAddress(), "why_unpaid": r.GetWhyUnpaid(),
	}, func(t *app.Table) {
		t.Row("balance\t%s %s", balance, unit)
		if escrow > 0 {
			t.Row("in escrow\t%s %s", escrow, unit)
		}
		if withdrawing > 0 {
			t.Row("withdrawing\t%s %s to %s", withdrawing, unit, r.GetWithdrawalAddress())
			t.Row("\t%s", r.GetWhyUnpaid())
		}
		describeIncoming(t, incoming, money)
		if !money.PlayMoney {
			t.Row("deposit to\t%s", cmp.Or(r.GetDepositAddress(), "no address yet, until the cluster's wallet answers"))
		}
		t.Row("money\t%s", money)
	})
}

// withdraw runs assay wallet withdraw.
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
	r, err := app.CallOnce(ctx, cluster, &w.request, assayv1.NewWalletServiceClient,
		assayv1.WalletServiceClient.Withdraw, request)
	return w.reportAmount(err, r.GetAmount(),
		"%s XMR goes out with the next payout, less its share of the network's fee.")
}

// cancelWithdrawal runs assay wallet cancel-withdrawal.
func (w *wallet) cancelWithdrawal(ctx context.Context, cluster *client.Cluster, _ []string) error {
	r, err := app.CallOnce(ctx, cluster, &w.request, assayv1.NewWalletServiceClient,
		assayv1.WalletServiceClient.CancelWithdrawal,
		&assayv1.CancelWithdrawalRequest{Operator: w.operator, RequestId: w.request.ID})
	return w.reportAmount(err, r.GetAmount(), "%s XMR is back in the balance.")
}

// history runs assay wallet history.
func (w *wallet) history(ctx context.Context, cluster *client.Cluster, _ []string) error {
	play := false
	entries, err := app.AllPages(func(token string) ([]*assayv1.Entry, string, error) {
		page, err := client.Call(ctx, cluster, assayv1.NewWalletServiceClient, assayv1.WalletServiceClient.ListEntries,
			&assayv1.ListEntriesRequest{Operator: w.operator, PageToken: token})
		play = page.GetPlayMoney()
		return page.GetEntries(), page.GetNextPageToken(), err
	})
	if err != nil {
		return err
	}
	s := sheet{columns: "time,kind,credit,debit,currency,job_id,job_name,txid,address,fee"}
	list := app.Mapped(entries, func(e *assayv1.Entry) map[string]any {
		credit, debit := app.Piconero(e.GetCredit()), app.Piconero(e.GetDebit())
		address, fee := e.GetPayout().GetAddress(), app.Piconero(e.GetPayout().GetFee())
		s.add(app.TimeText(e.GetTime()), e.GetKind(), credit, debit, app.Currency(play), e.GetJobId(), e.GetJobName(),
			e.GetTxid(), address, fee)
		return map[string]any{
			"time": app.TimeText(e.GetTime()), "kind": e.GetKind(), "credit": credit, "debit": debit,
			"job_id": e.GetJobId(), "job_name": e.GetJobName(), "txid": e.GetTxid(), "address": address, "fee": fee,
		}
	})
	return w.reportSheet(map[string]any{"entries": list, "play_money": play}, s, s.write)
}
