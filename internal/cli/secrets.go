package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// lifeJSON is what tokens and invitations have in common.
type lifeJSON struct {
	ID         string `json:"id"`
	State      string `json:"state"`
	CreateTime string `json:"create_time"`
	ExpireTime string `json:"expire_time"`
}

func newLifeJSON(id string, made, expires *timestamppb.Timestamp, revoked bool) lifeJSON {
	l := lifeJSON{id, "valid", timeText(made), timeText(expires)}
	if revoked {
		l.State = "revoked"
	} else if expires != nil && expires.AsTime().Before(time.Now()) {
		l.State = "expired"
	}
	return l
}

// secretID takes an id, or the whole secret, which then goes no further.
func secretID(kind secret.Kind, text string) string {
	s, _ := secret.Parse(kind, text[strings.LastIndex(text, "/")+1:])
	return cmp.Or(s.ID, text)
}

type tokenJSON struct {
	lifeJSON
	Account string `json:"account"`
	Label   string `json:"label"`
}

func newTokenJSON(t *assayv1.Token) tokenJSON {
	return tokenJSON{newLifeJSON(t.GetId(), t.GetCreateTime(), t.GetExpireTime(), t.GetRevoked()), t.GetAccount(), t.GetLabel()}
}

func (a *app) tokenCommand() *cobra.Command {
	var (
		request assayv1.CreateTokenRequest
		life    span
	)
	create := a.clientCommand("create", "Make a token, and show it once", func(ctx context.Context, cluster *client.Cluster, _ []string) error {
		request.Lifetime, request.RequestId = life.message(), rand.Text()
		reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.CreateToken, &request)
		if err != nil {
			return err
		}
		token := newTokenJSON(reply.GetToken())
		return a.report(struct {
			tokenJSON
			Token string `json:"token"`
		}{token, reply.GetSecret()}, func(t *table) {
			t.row("token\t%s", reply.GetSecret())
			t.row("id\t%s", token.ID)
			t.row("account\t%s", token.Account)
			t.row("expires\t%s", cmp.Or(token.ExpireTime, "never"))
		})
	})
	create.Flags().StringVar(&request.Account, "account", "", "for an admin: the `name` of the account (default your own)")
	create.Flags().StringVar(&request.Label, "label", "", "a `note` on what it is for")
	create.Flags().Var(&life, "expires", "how long it lasts, such as 12h or 30d (default for ever)")
	return a.withAccount(group("token", "Keep an account's tokens", create,
		a.clientCommand("list", "List your tokens, or for an admin all", a.listTokens),
		a.clientCommand("revoke ID", "End a token and its sessions at once", a.revokeToken)))
}

func (a *app) revokeToken(ctx context.Context, cluster *client.Cluster, args []string) error {
	request := &assayv1.RevokeTokenRequest{Id: secretID(secret.Token, args[0]), RequestId: rand.Text()}
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.RevokeToken, request)
	if err != nil {
		return err
	}
	sessions, remaining := mapped(reply.GetEndedSessions(), newTokenJSON), mapped(reply.GetRemaining(), newTokenJSON)
	invitations := mapped(reply.GetInvitations(), newInvitationJSON)
	result := map[string]any{
		"id": request.GetId(), "ended_sessions": sessions, "remaining": remaining, "invitations": invitations,
	}
	return a.report(result, func(t *table) {
		t.row("%s is revoked.", request.GetId())
		if len(sessions) > 0 {
			t.row("Its sessions on the dashboard have ended: %d.", len(sessions))
		}
		if len(remaining) > 0 {
			t.row("It made these tokens, which are still good. If it was stolen, revoke them too.\n")
			tokenRows(t, remaining)
		}
		if len(invitations) > 0 {
			t.row("\nIt made these invitations. Those who have used one stay until they are banned.\n")
			invitationRows(t, invitations)
		}
	})
}

func tokenRows(t *table, tokens []tokenJSON) {
	t.row("ID\tACCOUNT\tSTATE\tEXPIRES\tLABEL")
	for _, token := range tokens {
		t.row("%s\t%s\t%s\t%s\t%s", token.ID, token.Account, token.State, cmp.Or(token.ExpireTime, "never"), token.Label)
	}
}

func (a *app) listTokens(ctx context.Context, cluster *client.Cluster, _ []string) error {
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.ListTokens, &assayv1.ListTokensRequest{})
	if err != nil {
		return err
	}
	tokens := mapped(reply.GetTokens(), newTokenJSON)
	return a.report(map[string]any{"tokens": tokens}, func(t *table) { tokenRows(t, tokens) })
}

type invitationJSON struct {
	lifeJSON
	Kind     string `json:"kind"`
	UsesLeft uint32 `json:"uses_left"`
}

func newInvitationJSON(i *assayv1.Invitation) invitationJSON {
	life := newLifeJSON(i.GetId(), i.GetCreateTime(), i.GetExpireTime(), i.GetRevoked())
	if i.GetUsesLeft() == 0 {
		life.State = "used"
	}
	return invitationJSON{life, strings.ToLower(strings.TrimPrefix(i.GetKind().String(), "INVITATION_KIND_")), i.GetUsesLeft()}
}

func (a *app) inviteCommand() *cobra.Command {
	create := func(kind assayv1.InvitationKind, use, short, redeem string) *cobra.Command {
		request, life := &assayv1.CreateInvitationRequest{Kind: kind}, span(7*day)
		cmd := a.clientCommand(use, short, func(ctx context.Context, cluster *client.Cluster, _ []string) error {
			if request.Lifetime, request.RequestId = life.message(), rand.Text(); request.GetUses() == 0 {
				return usererr.Errorf("--uses must be 1 or more")
			}
			return a.invite(ctx, cluster, request, redeem)
		})
		cmd.Flags().Uint32Var(&request.Uses, "uses", 1, "how many can use it")
		cmd.Flags().Var(&life, "expires", "how long it lasts")
		return cmd
	}
	return a.withAccount(group("invite", "Invite a worker, a verifier or an account's owner",
		create(assayv1.InvitationKind_INVITATION_KIND_WORKER, "worker", "Admit a worker, without a proof of work or a limit on its subnet", "assay worker --payout ADDRESS"),
		create(assayv1.InvitationKind_INVITATION_KIND_VERIFIER, "verifier", "Admit a verifier, whom you must have reason to trust", "assay verifier --payout ADDRESS"),
		create(assayv1.InvitationKind_INVITATION_KIND_ACCOUNT, "account", "Let someone make an account", "assay account create NAME"),
		a.clientCommand("list", "List the invitations", a.listInvitations),
		a.clientCommand("revoke ID", "End an invitation; those who have used it stay", func(ctx context.Context, cluster *client.Cluster, args []string) error {
			request := &assayv1.RevokeInvitationRequest{Id: secretID(secret.Invitation, args[0]), RequestId: rand.Text()}
			_, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.RevokeInvitation, request)
			return a.confirm(err, request.GetId(), "is revoked.")
		})))
}

func (a *app) invite(ctx context.Context, cluster *client.Cluster, request *assayv1.CreateInvitationRequest, redeem string) error {
	if !a.secured() {
		return usererr.Errorf("a cluster without TLS needs no invitation; to reach one with it, run assay login")
	}
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.CreateInvitation, request)
	if err != nil {
		return err
	}
	invitation := newInvitationJSON(reply.GetInvitation())
	return a.report(struct {
		invitationJSON
		Join string `json:"join"`
	}{invitation, reply.GetJoin()}, func(t *table) {
		t.row("Invitation %s admits %d, until %s. It is a secret, and is shown only this once:", invitation.ID, invitation.UsesLeft, invitation.ExpireTime)
		t.row("\n  %s --join %s", redeem, reply.GetJoin())
	})
}

func (a *app) listInvitations(ctx context.Context, cluster *client.Cluster, _ []string) error {
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.ListInvitations, &assayv1.ListInvitationsRequest{})
	if err != nil {
		return err
	}
	invitations := mapped(reply.GetInvitations(), newInvitationJSON)
	return a.report(map[string]any{"invitations": invitations}, func(t *table) { invitationRows(t, invitations) })
}

func invitationRows(t *table, invitations []invitationJSON) {
	t.row("ID\tFOR\tSTATE\tUSES LEFT\tEXPIRES")
	for _, i := range invitations {
		t.row("%s\t%s\t%s\t%d\t%s", i.ID, i.Kind, i.State, i.UsesLeft, i.ExpireTime)
	}
}
