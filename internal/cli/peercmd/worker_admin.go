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

// WorkerCommands returns the commands list, show, pardon, ban, drain and unban. They stand under assay worker, and
// serve for verifiers and relays too.
func WorkerCommands(shared *app.App) []*cobra.Command {
	a := &commands{App: shared}
	return app.Mapped([]*cobra.Command{
		a.ClientCommand("list", "List workers, verifiers and relays, with their records", a.listPeers),
		a.ClientCommand("show ID", "Show one's record, and the evidence if it was convicted", a.showPeer),
		a.pardonCommand(), a.banCommand(), a.drainCommand(), a.unbanCommand(),
	}, a.WithAccount)
}

// banCommand returns the command assay worker ban.
func (a *commands) banCommand() *cobra.Command {
	request := new(assayv1.BanPeerRequest)
	ban := func(ctx context.Context, cluster *client.Cluster, id string) (string, error) {
		request.PeerId, request.RequestId = id, rand.Text()
		_, err := client.Call(ctx, cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.BanPeer,
			request)
		return "is banned.", err
	}
	cmd := a.actionCommand("ban", "Shut a key out; its earnings and its work stand", ban)
	cmd.Flags().StringVar(&request.Reason, "reason", "", "what its owner is told")
	return cmd
}

// unbanCommand returns the command assay worker unban.
func (a *commands) unbanCommand() *cobra.Command {
	unban := func(ctx context.Context, cluster *client.Cluster, id string) (string, error) {
		_, err := client.Call(ctx, cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.UnbanPeer,
			&assayv1.UnbanPeerRequest{PeerId: id, RequestId: rand.Text()})
		return "is free of that ban. Start it again to let it join.", err
	}
	return a.actionCommand("unban", "Lift an admin's ban", unban)
}

// drainCommand returns the command assay worker drain.
func (a *commands) drainCommand() *cobra.Command {
	request := new(assayv1.DrainPeerRequest)
	drain := func(ctx context.Context, cluster *client.Cluster, id string) (string, error) {
		request.PeerId, request.RequestId = id, rand.Text()
		_, err := client.Call(ctx, cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.DrainPeer,
			request)
		if request.GetUndo() {
			return "gets tasks again.", err
		}
		return "gets no more tasks, until drain --undo.", err
	}
	cmd := a.actionCommand("drain", "Let one finish its tasks, and give it no more", drain)
	cmd.Flags().BoolVar(&request.Undo, "undo", false, "give it tasks again")
	return cmd
}

// A peerAction is an admin's change to the peer with this id. It returns the words to print after the id.
type peerAction func(ctx context.Context, cluster *client.Cluster, id string) (outcome string, err error)

// actionCommand returns a command that applies an action to one peer. Its argument is the start of a known peer's id,
// or a whole id, which the cluster need not have seen yet.
func (a *commands) actionCommand(name, short string, action peerAction) *cobra.Command {
	return a.ClientCommand(name+" ID", short, func(ctx context.Context, cluster *client.Cluster, args []string) error {
		id := strings.ToLower(args[0])
		if len(id) != len(identity.PublicKey{}.ID()) {
			p, _, err := findPeer(ctx, cluster, id)
			if err != nil {
				return err
			}
			id = p.GetId()
		}
		outcome, err := action(ctx, cluster, id)
		return a.Confirm(err, id, outcome)
	})
}

// pardonCommand returns the command assay worker pardon.
func (a *commands) pardonCommand() *cobra.Command {
	once := new(app.MoneyRequest)
	run := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		return a.pardon(ctx, cluster, once, args[0])
	}
	const short = "Lift a conviction's ban, and give back what is left of the bond"
	return a.WithRequestID(a.ClientCommand("pardon ID", short, run), once)
}

// pardon lifts the ban of a convicted peer, and prints how much of its forfeited bond the peer has got back.
func (a *commands) pardon(ctx context.Context, cluster *client.Cluster, once *app.MoneyRequest, id string) error {
	p, play, err := findPeer(ctx, cluster, id)
	if err != nil {
		return err
	}
	reply,
		err := app.CallOnce(ctx, cluster, once, assayv1.NewClusterServiceClient,
		assayv1.ClusterServiceClient.PardonPeer,
		&assayv1.PardonPeerRequest{PeerId: p.GetId(), RequestId: once.ID})
	if err != nil {
		return err
	}
	result := map[string]any{"id": p.GetId(), "returned": app.Piconero(reply.GetReturned()), "play_money": play}
	return a.Report(result, func(t *app.Table) {
		t.Row("%s is pardoned, and has %s %s back. Start it again to let it join.",
			p.GetId(), app.Piconero(reply.GetReturned()), app.Currency(play))
		if p.GetForfeited() > reply.GetReturned() {
			t.Row("Running jobs hold %s more. As each ends, it gives back what compensation leaves.",
				xmr.Format(p.GetForfeited()-reply.GetReturned()))
		}
	})
}
