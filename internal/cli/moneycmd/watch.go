package moneycmd

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// watchCommand returns the command assay worker watch.
func (a *commands) watchCommand() *cobra.Command {
	const usualLife = 90 * 24 * time.Hour
	life, revoke := app.Span(usualLife), false
	run := func(ctx context.Context, link *peer.Link, _ []string) error {
		e, err := getEarnings(ctx, link.Cluster, "")
		if err != nil {
			return err
		} else if revoke {
			return a.revokeWatchCodes(ctx, link.Cluster, e)
		}
		found, err := client.Call(ctx, link.Cluster, assayv1.NewClusterServiceClient,
			assayv1.ClusterServiceClient.FindLeader, new(assayv1.FindLeaderRequest))
		if err != nil {
			return err
		}
		expires := time.Now().Add(time.Duration(life)).UTC()
		code := link.NewWatchCode(found.GetClusterId(), e.GetWatchSeries(), expires)
		until := expires.Format(time.RFC3339)
		a.Progress.Note("paste this into Machines on the cluster's dashboard; until %s it shows this machine's "+
			"status and earnings to whoever has it, and can change nothing", until)
		return a.Report(map[string]string{"id": e.GetPeerId(), "code": code, "expire_time": until},
			func(t *app.Table) { t.Row("%s", code) })
	}
	cmd := a.keyCommand("watch", "Print a read-only code that shows this machine on the dashboard", run)
	cmd.Flags().Var(&life, "expires", "how long the code lasts, such as 12h or 30d")
	cmd.Flags().BoolVar(&revoke, "revoke", false, "end all the codes that this key has made so far, and print none")
	return cmd
}

// revokeWatchCodes ends the watch codes of the peer that e describes.
func (a *commands) revokeWatchCodes(ctx context.Context, cluster *client.Cluster, e *assayv1.GetEarningsResponse,
) error {
	_, err := client.Call(ctx, cluster, assayv1.NewEarningsServiceClient,
		assayv1.EarningsServiceClient.RevokeWatchCodes, &assayv1.RevokeWatchCodesRequest{Series: e.GetWatchSeries()})
	if err != nil {
		return err
	}
	return a.Report(map[string]string{"id": e.GetPeerId()},
		func(t *app.Table) { t.Row("The codes that this key has made so far now show nothing.") })
}
