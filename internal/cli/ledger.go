package cli

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (a *app) ledgerCommand() *cobra.Command {
	return a.withAccount(group("ledger", "Look at the books",
		a.clientCommand("check", "Recompute every balance, compare the replicas and the wallet, and exit 0 if the books balance", a.checkLedger),
		a.clientCommand("balances", "List the accounts that hold anything", a.listBalances)))
}

func checkLedger(ctx context.Context, cluster *client.Cluster) (*assayv1.CheckLedgerResponse, error) {
	return client.Call(ctx, cluster, assayv1.NewLedgerServiceClient, assayv1.LedgerServiceClient.CheckLedger, &assayv1.CheckLedgerRequest{})
}

func (a *app) checkLedger(ctx context.Context, cluster *client.Cluster, _ []string) error {
	r, err := checkLedger(ctx, cluster)
	if err != nil {
		return err
	}
	owed, held := piconero(r.GetOwed()), piconero(r.GetHeld())
	err = a.report(map[string]any{
		"balanced": r.GetBalanced(), "postings": r.GetPostings(), "problems": orEmpty(r.GetProblems()), "unchecked": orEmpty(r.GetUnchecked()),
		"agreeing_replicas": r.GetAgreeingReplicas(), "play_money": r.GetPlayMoney(), "wallet_checked": r.Held != nil, "owed": owed, "held": held,
	}, func(t *table) {
		if r.GetBalanced() {
			t.row("The books balance, over %d postings. Coordinators that agree on them: %d.", r.GetPostings(), r.GetAgreeingReplicas())
		}
		if r.GetPlayMoney() {
			t.row("They hold play money.")
		} else if r.Held != nil {
			t.row("%s XMR is owed, and the wallet holds %s.", owed, held)
		}
		for _, problem := range r.GetProblems() {
			t.row("Problem: %s.", problem)
		}
		for _, part := range r.GetUnchecked() {
			t.row("Not checked: %s.", part)
		}
	})
	if !r.GetBalanced() {
		return errors.New("the books do not balance")
	}
	return err
}

func (a *app) listBalances(ctx context.Context, cluster *client.Cluster, _ []string) error {
	r, err := client.Call(ctx, cluster, assayv1.NewLedgerServiceClient, assayv1.LedgerServiceClient.ListBalances, &assayv1.ListBalancesRequest{})
	if err != nil {
		return err
	}
	balances := map[string]string{}
	for _, b := range r.GetBalances() {
		balances[b.GetAccount()] = strconv.FormatUint(b.GetAmount(), 10)
	}
	return a.report(map[string]any{"balances": balances, "play_money": r.GetPlayMoney()}, func(t *table) {
		t.row("ACCOUNT\t%s", strings.ToUpper(currency(r.GetPlayMoney())))
		for _, b := range r.GetBalances() {
			t.row("%s\t%s", b.GetAccount(), xmr.Format(b.GetAmount()))
		}
	})
}
