package accountcmd

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// invitationJSON is an invitation as --json prints it, without its secret.
type invitationJSON struct {
	lifeJSON
	Kind     string `json:"kind"`
	UsesLeft uint32 `json:"uses_left"`
}

// newInvitationJSON converts an invitation from the API for printing.
func newInvitationJSON(i *assayv1.Invitation) invitationJSON {
	life := newLifeJSON(i.GetId(), i.GetCreateTime(), i.GetExpireTime(), i.GetRevoked())
	if i.GetUsesLeft() == 0 {
		life.State = "used"
	}
	kind := strings.ToLower(strings.TrimPrefix(i.GetKind().String(), "INVITATION_KIND_"))
	return invitationJSON{lifeJSON: life, Kind: kind, UsesLeft: i.GetUsesLeft()}
}

// inviteCommand returns the command assay invite, with a subcommand for each kind of invitation.
func (a *commands) inviteCommand() *cobra.Command {
	create := func(kind assayv1.InvitationKind, use, short, redeem string) *cobra.Command {
		request, life := &assayv1.CreateInvitationRequest{Kind: kind}, app.Span(7*app.Day)
		cmd := a.ClientCommand(use, short, func(ctx context.Context, cluster *client.Cluster, _ []string) error {
			request.Lifetime, request.RequestId = life.Message(), rand.Text()
			if request.GetUses() == 0 {
				return usererr.Errorf("--uses must be 1 or more")
			}
			return a.invite(ctx, cluster, request, redeem)
		})
		cmd.Flags().Uint32Var(&request.Uses, "uses", 1, "how many can use it")
		cmd.Flags().Var(&life, "expires", "how long it lasts")
		return cmd
	}
	return a.WithAccount(app.Group("invite", "Invite a worker, a verifier, a referee or an account's owner",
		create(assayv1.InvitationKind_INVITATION_KIND_WORKER, "worker",
			"Admit a worker, without a proof of work or a limit on its subnet", "assay worker --payout ADDRESS"),
		create(assayv1.InvitationKind_INVITATION_KIND_VERIFIER, "verifier",
			"Admit a verifier, whom you must have reason to trust", "assay verifier --payout ADDRESS"),
		create(assayv1.InvitationKind_INVITATION_KIND_REFEREE, "referee",
			"Admit a verifier on a machine of your own, whose results settle disputes",
			"assay verifier --payout ADDRESS"),
		create(assayv1.InvitationKind_INVITATION_KIND_ACCOUNT, "account", "Let someone make an account",
			"assay account create NAME"),
		a.ClientCommand("list", "List the invitations", a.listInvitations),
		a.ClientCommand("revoke ID", "End an invitation; those who have used it stay", a.revokeInvitation)))
}

// revokeInvitation runs assay invite revoke.
func (a *commands) revokeInvitation(ctx context.Context, cluster *client.Cluster, args []string) error {
	request := &assayv1.RevokeInvitationRequest{Id: secretID(secret.Invitation, args[0]), RequestId: rand.Text()}
	_, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.RevokeInvitation,
		request)
	return a.Confirm(err, request.GetId(), "is revoked.")
}

// invite creates an invitation, and prints it as the --join of redeem, which is the command that the invited person is
// to run.
func (a *commands) invite(
	ctx context.Context, cluster *client.Cluster, request *assayv1.CreateInvitationRequest, redeem string,
) error {
	if !a.Secured() {
		return usererr.Errorf("a cluster without TLS needs no invitation; to reach one with it, run assay login")
	}
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient,
		assayv1.AccountServiceClient.CreateInvitation, request)
	if err != nil {
		return err
	}
	invitation := newInvitationJSON(reply.GetInvitation())
	return a.Report(struct {
		invitationJSON
		Join string `json:"join"`
	}{invitation, reply.GetJoin()}, func(t *app.Table) {
		t.Row("Invitation %s admits %d, until %s. It is a secret, and is shown only this once:",
			invitation.ID, invitation.UsesLeft, invitation.ExpireTime)
		t.Row("\n  %s --join %s", redeem, reply.GetJoin())
	})
}

// listInvitations runs assay invite list.
func (a *commands) listInvitations(ctx context.Context, cluster *client.Cluster, _ []string) error {
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient,
		assayv1.AccountServiceClient.ListInvitations, &assayv1.ListInvitationsRequest{})
	if err != nil {
		return err
	}
	invitations := app.Mapped(reply.GetInvitations(), newInvitationJSON)
	return a.Report(map[string]any{"invitations": invitations}, func(t *app.Table) { invitationRows(t, invitations) })
}

// invitationRows writes a table of invitations.
func invitationRows(t *app.Table, invitations []invitationJSON) {
	t.Row("ID\tFOR\tSTATE\tUSES LEFT\tEXPIRES")
	for _, i := range invitations {
		t.Row("%s\t%s\t%s\t%d\t%s", i.ID, i.Kind, i.State, i.UsesLeft, i.ExpireTime)
	}
}
