package peercmd

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// WorkerCommands stand under assay worker, and serve for verifiers and relays too.
func WorkerCommands(shared *app.App) []*cobra.Command {
	a := &commands{App: shared}
	var (
		ban   assayv1.BanPeerRequest
		drain assayv1.DrainPeerRequest
	)
	banCommand := a.steerCommand("ban", "Shut a key out; its earnings and its work stand", func(ctx context.Context, cluster *client.Cluster, id string) (string, error) {
		ban.PeerId, ban.RequestId = id, rand.Text()
		_, err := client.Call(ctx, cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.BanPeer, &ban)
		return "is banned.", err
	})
	banCommand.Flags().StringVar(&ban.Reason, "reason", "", "what its owner is told")
	drainCommand := a.steerCommand("drain", "Let one finish its tasks, and give it no more", func(ctx context.Context, cluster *client.Cluster, id string) (string, error) {
		drain.PeerId, drain.RequestId = id, rand.Text()
		_, err := client.Call(ctx, cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.DrainPeer, &drain)
		if drain.GetUndo() {
			return "gets tasks again.", err
		}
		return "gets no more tasks, until drain --undo.", err
	})
	drainCommand.Flags().BoolVar(&drain.Undo, "undo", false, "give it tasks again")
	return app.Mapped([]*cobra.Command{
		a.ClientCommand("list", "List workers, verifiers and relays, with their records", a.listPeers),
		a.ClientCommand("show ID", "Show one's record, and the evidence if it was convicted", a.showPeer),
		a.pardonCommand(),
		banCommand, drainCommand,
		a.steerCommand("unban", "Lift an admin's ban", func(ctx context.Context, cluster *client.Cluster, id string) (string, error) {
			_, err := client.Call(ctx, cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.UnbanPeer,
				&assayv1.UnbanPeerRequest{PeerId: id, RequestId: rand.Text()})
			return "is free of that ban. Start it again to let it join.", err
		}),
	}, a.WithAccount)
}

// steerCommand returns an admin's command on one peer. A whole id need not be in the list.
func (a *commands) steerCommand(name, short string, steer func(context.Context, *client.Cluster, string) (outcome string, err error)) *cobra.Command {
	return a.ClientCommand(name+" ID", short, func(ctx context.Context, cluster *client.Cluster, args []string) error {
		id := strings.ToLower(args[0])
		if len(id) != len(identity.PublicKey{}.ID()) {
			p, _, err := findPeer(ctx, cluster, id)
			if err != nil {
				return err
			}
			id = p.GetId()
		}
		outcome, err := steer(ctx, cluster, id)
		return a.Confirm(err, id, outcome)
	})
}

func (a *commands) pardonCommand() *cobra.Command {
	once := new(app.MoneyRequest)
	run := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		return a.pardon(ctx, cluster, once, args[0])
	}
	const short = "Lift a conviction's ban, and give back what is left of the bond"
	return a.WithRequestID(a.ClientCommand("pardon ID", short, run), once)
}

func (a *commands) pardon(ctx context.Context, cluster *client.Cluster, once *app.MoneyRequest, id string) error {
	p, play, err := findPeer(ctx, cluster, id)
	if err != nil {
		return err
	}
	reply, err := app.CallOnce(ctx, cluster, once, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.PardonPeer,
		&assayv1.PardonPeerRequest{PeerId: p.GetId(), RequestId: once.ID})
	if err != nil {
		return err
	}
	return a.Report(map[string]any{"id": p.GetId(), "returned": app.Piconero(reply.GetReturned()), "play_money": play}, func(t *app.Table) {
		t.Row("%s is pardoned, and has %s %s back. Start it again to let it join.", p.GetId(), app.Piconero(reply.GetReturned()), app.Currency(play))
		if p.GetForfeited() > reply.GetReturned() {
			t.Row("Running jobs hold %s more. As each ends, it gives back what compensation leaves.", xmr.Format(p.GetForfeited()-reply.GetReturned()))
		}
	})
}
