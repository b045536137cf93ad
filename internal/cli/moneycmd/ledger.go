package moneycmd

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// ledgerCommand returns the command assay ledger, with its subcommands.
func (a *commands) ledgerCommand() *cobra.Command {
	return a.WithAccount(app.Group("ledger", "Look at the books",
		a.ClientCommand("check", "Recompute every balance, compare the replicas and the wallet, "+
			"and exit 0 if the books balance", a.checkLedger),
		a.ClientCommand("balances", "List the accounts that hold anything", a.listBalances)))
}

// CheckLedger has the cluster recompute its ledger, and compare it with the other coordinators and with the wallet.
func CheckLedger(ctx context.Context, cluster *client.Cluster) (*assayv1.CheckLedgerResponse, error) {
	return client.Call(ctx, cluster, assayv1.NewLedgerServiceClient, assayv1.LedgerServiceClient.CheckLedger,
		&assayv1.CheckLedgerRequest{})
}

// checkLedger runs assay ledger check, which fails if the ledger does not balance.
func (a *commands) checkLedger(ctx context.Context, cluster *client.Cluster, _ []string) error {
	r, err := CheckLedger(ctx, cluster)
	if err != nil {
		return err
	}
	owed, held := app.Piconero(r.GetOwed()), app.Piconero(r.GetHeld())
	err = a.Report(map[string]any{
		"balanced": r.GetBalanced(), "postings": r.GetPostings(), "problems": app.OrEmpty(r.GetProblems()),
		"unchecked":         app.OrEmpty(r.GetUnchecked()),
		"agreeing_replicas": r.GetAgreeingReplicas(), "play_money": r.GetPlayMoney(), "wallet_checked": r.Held != nil,
		"owed": owed, "held": held,
	}, func(t *app.Table) {
		if r.GetBalanced() {
			t.Row("The books balance, over %d postings. Coordinators that agree on them: %d.",
				r.GetPostings(), r.GetAgreeingReplicas())
		}
		if r.GetPlayMoney() {
			t.Row("They hold play money.")
		} else if r.Held != nil {
			t.Row("%s XMR is owed, and the wallet holds %s.", owed, held)
		}
		for _, problem := range r.GetProblems() {
			t.Row("Problem: %s.", problem)
		}
		for _, part := range r.GetUnchecked() {
			t.Row("Not checked: %s.", part)
		}
	})
	if !r.GetBalanced() {
		return errors.New("the books do not balance")
	}
	return err
}

// listBalances runs assay ledger balances.
func (a *commands) listBalances(ctx context.Context, cluster *client.Cluster, _ []string) error {
	r, err := client.Call(ctx, cluster, assayv1.NewLedgerServiceClient, assayv1.LedgerServiceClient.ListBalances,
		&assayv1.ListBalancesRequest{})
	if err != nil {
		return err
	}
	balances := map[string]string{}
	for _, b := range r.GetBalances() {
		balances[b.GetAccount()] = strconv.FormatUint(b.GetAmount(), 10)
	}
	return a.Report(map[string]any{"balances": balances, "play_money": r.GetPlayMoney()}, func(t *app.Table) {
		t.Row("ACCOUNT\t%s", strings.ToUpper(app.Currency(r.GetPlayMoney())))
		for _, b := range r.GetBalances() {
			t.Row("%s\t%s", b.GetAccount(), xmr.Format(b.GetAmount()))
		}
	})
}
