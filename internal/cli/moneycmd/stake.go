package moneycmd

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// payeeCommand returns a command that calls the cluster with the key in a worker's or verifier's --data-dir. That
// worker or verifier may be running at the same time.
func (a *commands) payeeCommand(use, short string, run app.ClientFunc) *cobra.Command {
	return a.keyCommand(use, short, func(ctx context.Context, link *peer.Link, args []string) error {
		return run(ctx, link.Cluster, args)
	})
}

// keyCommand is like payeeCommand, for a command that also signs with the key.
func (a *commands) keyCommand(use, short string, run func(context.Context, *peer.Link, []string) error) *cobra.Command {
	var dir string
	cmd := a.Command(use, short, func(ctx context.Context, args []string) (err error) {
		if dir == "" {
			dir, err = app.InHome("worker")
			if err != nil {
				return usererr.Errorf("give a --data-dir: %w", err)
			}
		}
		link, err := peer.OpenShared(peer.Config{
			DataDir: dir, Join: a.Target.Join, Coordinators: a.Target.Coordinators,
		})
		if err != nil {
			return err
		}
		defer link.Close()
		return run(ctx, link, args)
	})
	cmd.Flags().StringVar(&dir, "data-dir", "",
		"the `directory` with the worker's or verifier's key (default ~/.assay/worker)")
	return cmd
}

// StakeCommands returns the commands stake, unstake, payout and watch, which stand under assay worker.
func StakeCommands(shared *app.App) []*cobra.Command {
	a := &commands{App: shared}
	return []*cobra.Command{
		a.payeeCommand("stake", "Show your stake, and where to deposit more", a.showStake),
		a.unstakeCommand(),
		a.payeeCommand("payout ADDRESS", "Change the address for your earnings", a.setPayoutAddress),
		a.watchCommand(),
	}
}

// setPayoutAddress runs assay worker payout.
func (a *commands) setPayoutAddress(ctx context.Context, cluster *client.Cluster, args []string) error {
	_, err := client.Call(ctx, cluster, assayv1.NewEarningsServiceClient,
		assayv1.EarningsServiceClient.SetPayoutAddress, &assayv1.SetPayoutAddressRequest{Address: args[0]})
	if err != nil {
		return err
	}
	return a.Report(map[string]string{"payout_address": args[0]}, func(t *app.Table) {
		t.Row("Payouts now go there, until this command, or a --payout other than the last, changes that.")
	})
}

// showStake runs assay worker stake.
func (a *commands) showStake(ctx context.Context, cluster *client.Cluster, _ []string) error {
	address, err := client.Call(ctx, cluster, assayv1.NewEarningsServiceClient,
		assayv1.EarningsServiceClient.GetStakeAddress, &assayv1.GetStakeAddressRequest{})
	if err != nil {
		return err
	}
	e, err := getEarnings(ctx, cluster, "")
	if err != nil {
		return err
	}
	money, incoming := NewTreasuryJSON(e.GetTreasury()), app.Mapped(e.GetIncoming(), newIncomingJSON)
	return a.Report(map[string]any{
		"id": e.GetPeerId(), "stake": app.Piconero(e.GetStake()), "unbonding": app.Piconero(e.GetUnbonding()),
		"unbond_time":     app.TimeText(e.GetUnbondTime()),
		"deposit_address": address.GetAddress(), "incoming": incoming, "treasury": money,
	}, func(t *app.Table) {
		t.Row("stake\t%s", stakeText(e))
		describeIncoming(t, incoming, money)
		t.Row("deposit to\t%s", address.GetAddress())
		t.Row("money\t%s", money)
		t.Row("\nA stake lowers how often you are audited. A conviction takes all of it, " +
			"and faulty hardware can bring one about.")
	})
}

// stakeText describes a peer's stake, the least stake that the cluster requires, and any part that is unbonding.
func stakeText(e *assayv1.GetEarningsResponse) string {
	text := fmt.Sprintf("%s XMR", app.Piconero(e.GetStake()))
	if least := e.GetTreasury().GetMinStake(); least > 0 {
		text += fmt.Sprintf(", and a worker needs %s", app.Piconero(least))
	}
	if e.GetUnbonding() > 0 {
		text += fmt.Sprintf("; %s more is unbonding until %s, and until its work has left every heal window",
			app.Piconero(e.GetUnbonding()), app.TimeText(e.GetUnbondTime()))
	}
	return text
}

// unstakeCommand returns the command assay worker unstake.
func (a *commands) unstakeCommand() *cobra.Command {
	once := new(app.MoneyRequest)
	run := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		return a.unstake(ctx, cluster, once, args[0])
	}
	const short = "Have XMR of your stake, or all, paid out once it has unbonded"
	return a.WithRequestID(a.payeeCommand("unstake AMOUNT", short, run), once)
}

// unstake asks the cluster to unbond an amount of the calling peer's stake, or all of it.
func (a *commands) unstake(ctx context.Context, cluster *client.Cluster, once *app.MoneyRequest, howMuch string) error {
	amount, all, err := someOrAll(howMuch)
	if err != nil {
		return err
	}
	request := &assayv1.UnstakeRequest{HowMuch: &assayv1.UnstakeRequest_Amount{Amount: amount}, RequestId: once.ID}
	if all {
		request.HowMuch = &assayv1.UnstakeRequest_All{All: true}
	}
	r, err := app.CallOnce(ctx, cluster, once, assayv1.NewEarningsServiceClient,
		assayv1.EarningsServiceClient.Unstake, request)
	return a.reportAmount(err, r.GetAmount(),
		"%s XMR is unbonding, and is then paid out with your earnings. assay earnings says when.")
}
