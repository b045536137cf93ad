package machinecmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/node/outlook"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// marketCommand returns the command assay market.
func (a *commands) marketCommand() *cobra.Command {
	var compute ComputeFlags
	run := func(ctx context.Context, _ []string) error {
		machine, err := compute.Open()
		if err != nil {
			return err
		}
		defer compute.Close()
		market, invited, err := a.getMarket(ctx)
		if err != nil {
			return err
		}
		a.Progress.Status("timing " + outlook.Sample)
		speed, err := outlook.Speed(ctx, machine)
		if err != nil {
			return err
		}
		o := outlook.New(market,
			outlook.Machine{OperationsPerSecond: speed, MeasuredOn: outlook.Sample, Invited: invited})
		return a.Report(struct {
			outlook.Outlook
			Machine string `json:"machine"`
		}{Outlook: o, Machine: machine.String()}, func(t *app.Table) { describeOutlook(t, o, machine.String()) })
	}
	cmd := a.Command("market", "Show what a cluster pays, and what this machine would earn as its worker", run)
	cmd.Long = cmd.Short + `.

It needs only the cluster's public join string. It makes no key and registers nothing.
A join string with an invitation counts this machine as invited; the invitation is neither sent nor used up.`
	return a.WithCoordinators(WithCompute(a.App, cmd, &compute))
}

// getMarket asks the cluster for its market. It also reports whether this machine would count as invited, which it does
// with an invitation in its join string, and on a cluster without TLS.
func (a *commands) getMarket(ctx context.Context) (_ *assayv1.GetMarketResponse, invited bool, err error) {
	cluster, join, err := a.Target.ConnectAsStranger()
	if err != nil {
		return nil, false, err
	}
	defer cluster.Close()
	market, err := client.Call(ctx, cluster, assayv1.NewMarketServiceClient, assayv1.MarketServiceClient.GetMarket,
		new(assayv1.GetMarketRequest))
	if status.Code(err) == codes.Unimplemented {
		err = errors.New("this cluster runs an older release, which does not publish its market; " +
			"ask its operator for the price, and give that to assay bench --at-price")
	}
	return market, join == nil || join.Invitation.ID != "", err
}

// describeOutlook writes a cluster's market, and what a machine would earn there.
func describeOutlook(t *app.Table, o outlook.Outlook, machine string) {
	unit := app.Currency(o.PlayMoney)
	workText := func(w outlook.Work) string {
		if w.Jobs == 0 {
			return "none"
		}
		return fmt.Sprintf("%s %s for %.2g operations; jobs: %d; slots: %d",
			app.Piconero(w.Pay), unit, w.Operations, w.Jobs, w.Slots)
	}
	t.Row("price\t%s %s for 10^12 operations", app.Piconero(o.Price), unit)
	t.Row("workers\t%d connected", o.Workers)
	t.Row("work open to this machine\t%s", workText(o.Open))
	t.Row("work that needs an invitation\t%s", workText(o.Closed))
	if o.NeedsInvitation {
		t.Row("to join\tthis cluster takes workers only by invitation; ask its operator for one")
	}
	if o.MinStake > 0 {
		t.Row("stake\t%s %s, before a worker gets tasks", app.Piconero(o.MinStake), unit)
	}
	if o.ProbationTasks > 0 {
		t.Row("probation\ta new key's first %d tasks are each computed twice, and paid in full", o.ProbationTasks)
	}
	e := o.Estimate
	if e == nil {
		return
	}
	t.Row("this machine\t%.2g operations a second, on %s", e.OperationsPerSecond, machine)
	t.Row("a busy day would pay\t%s %s", roughly(e.BusyDay), unit)
	t.Row("the next day would pay\t%s %s", roughly(e.NextDay), unit)
	t.Row("\nThese are estimates:")
	for _, assumption := range e.Assumptions {
		t.Row("  %s", assumption)
	}
}

// roughly rounds an amount down to three significant digits, since an estimate has no more.
func roughly(amount uint64) app.Piconero {
	return app.Piconero(xmr.RoundDown(amount, 3))
}
