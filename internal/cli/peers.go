package cli

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// peerCommands stand under assay worker, and serve for verifiers and relays too.
func (a *app) peerCommands() []*cobra.Command {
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
	return mapped([]*cobra.Command{
		a.clientCommand("list", "List workers, verifiers and relays, with their records", a.listPeers),
		a.clientCommand("show ID", "Show one's record, and the evidence if it was convicted", a.showPeer),
		a.pardonCommand(),
		banCommand, drainCommand,
		a.steerCommand("unban", "Lift an admin's ban", func(ctx context.Context, cluster *client.Cluster, id string) (string, error) {
			_, err := client.Call(ctx, cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.UnbanPeer,
				&assayv1.UnbanPeerRequest{PeerId: id, RequestId: rand.Text()})
			return "is free of that ban. Start it again to let it join.", err
		}),
	}, a.withAccount)
}

// steerCommand returns an admin's command on one peer. A whole id need not be in the list.
func (a *app) steerCommand(name, short string, steer func(context.Context, *client.Cluster, string) (outcome string, err error)) *cobra.Command {
	return a.clientCommand(name+" ID", short, func(ctx context.Context, cluster *client.Cluster, args []string) error {
		id := strings.ToLower(args[0])
		if len(id) != len(identity.PublicKey{}.ID()) {
			p, _, err := findPeer(ctx, cluster, id)
			if err != nil {
				return err
			}
			id = p.GetId()
		}
		outcome, err := steer(ctx, cluster, id)
		return a.confirm(err, id, outcome)
	})
}

// findPeer takes an id, or as much of its start as tells it from the others.
func findPeer(ctx context.Context, cluster *client.Cluster, id string) (_ *assayv1.Peer, playMoney bool, err error) {
	s, err := cluster.Status(ctx)
	if err != nil {
		return nil, false, err
	}
	found := slices.DeleteFunc(s.GetPeers(), func(p *assayv1.Peer) bool { return id == "" || !strings.HasPrefix(p.GetId(), strings.ToLower(id)) })
	if len(found) != 1 {
		return nil, false, usererr.Errorf("%d ids start with %q, and it must be one; assay worker list shows them", len(found), id)
	}
	return found[0], s.GetTreasury().GetPlayMoney(), nil
}

func (a *app) listPeers(ctx context.Context, cluster *client.Cluster, _ []string) error {
	s, err := cluster.Status(ctx)
	if err != nil {
		return err
	}
	peers := map[string][]peerJSON{}
	for _, p := range s.GetPeers() {
		entry := newPeerJSON(p)
		peers[entry.Role] = append(peers[entry.Role], entry)
	}
	return a.report(map[string]any{
		"workers": orEmpty(peers["worker"]), "verifiers": orEmpty(peers["verifier"]), "relays": orEmpty(peers["relay"]), "play_money": s.GetTreasury().GetPlayMoney(),
	}, func(t *table) {
		t.row("ID\tNAME\tROLE\tTASKS\tAUDITS PASSED\tVERIFIED\tREPUTATION\t%s\tSTATUS", strings.ToUpper(currency(s.GetTreasury().GetPlayMoney())))
		for _, p := range slices.Concat(peers["worker"], peers["verifier"], peers["relay"]) {
			t.row("%s\t%s\t%s\t%d\t%d\t%d\t%.3f\t%s\t%s", p.ID, p.Name, p.Role, p.Tasks, p.AuditsPassed, p.Verified, p.Reputation, xmr.Format(p.Earned+p.Pending), p.Status)
		}
	})
}

func (a *app) showPeer(ctx context.Context, cluster *client.Cluster, args []string) error {
	found, play, err := findPeer(ctx, cluster, args[0])
	var evidence *assayv1.Evidence
	if found.GetConvictions() > 0 {
		evidence, err = getEvidence(ctx, cluster, found.GetId())
	}
	if err != nil && (found == nil || status.Code(err) != codes.PermissionDenied) { // evidence from another's job
		return err
	}
	p, e := newPeerJSON(found), newEvidenceJSON(evidence)
	return a.report(struct {
		peerJSON
		Evidence  *evidenceJSON `json:"evidence"`
		PlayMoney bool          `json:"play_money"`
	}{p, e, play}, func(t *table) {
		t.row("%s\t%s", p.Role, strings.TrimSpace(p.ID+" "+p.Name))
		t.row("status\t%s", p.Status)
		if p.Hardware != "" {
			t.row("hardware\t%s", p.Hardware)
		}
		for _, r := range p.GPUs {
			t.row("GPU %d\t%s", r.ID, strings.Join(describeGPU(r), ", "))
		}
		t.row("sealed work\t%d tasks, of which %d passed an audit; %d of others' verified", p.Tasks, p.AuditsPassed, p.Verified)
		t.row("reputation\t%.3f; reliability: %.2f; convictions: %d", p.Reputation, p.Reliability, p.Convictions)
		if p.Subnet != "" {
			t.row("subnet\t%s", p.Subnet)
		}
		if p.PayoutAddress != "" {
			t.row("payout address\t%s", p.PayoutAddress)
		}
		t.row("%s\t%s earned, %s pending, %s staked, %s forfeited", currency(play), piconero(p.Earned), piconero(p.Pending), piconero(p.Stake), piconero(p.Forfeited))
		if e != nil {
			e.describe(t)
			t.row("to check it\tassay evidence export %s --out DIR", p.ID)
		}
	})
}

func (a *app) pardonCommand() *cobra.Command {
	once := new(moneyRequest)
	run := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		return a.pardon(ctx, cluster, once, args[0])
	}
	const short = "Lift a conviction's ban, and give back what is left of the bond"
	return a.withRequestID(a.clientCommand("pardon ID", short, run), once)
}

func (a *app) pardon(ctx context.Context, cluster *client.Cluster, once *moneyRequest, id string) error {
	p, play, err := findPeer(ctx, cluster, id)
	if err != nil {
		return err
	}
	reply, err := callOnce(ctx, cluster, once, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.PardonPeer,
		&assayv1.PardonPeerRequest{PeerId: p.GetId(), RequestId: once.ID})
	if err != nil {
		return err
	}
	return a.report(map[string]any{"id": p.GetId(), "returned": piconero(reply.GetReturned()), "play_money": play}, func(t *table) {
		t.row("%s is pardoned, and has %s %s back. Start it again to let it join.", p.GetId(), piconero(reply.GetReturned()), currency(play))
		if p.GetForfeited() > reply.GetReturned() {
			t.row("Running jobs hold %s more. As each ends, it gives back what compensation leaves.", xmr.Format(p.GetForfeited()-reply.GetReturned()))
		}
	})
}
