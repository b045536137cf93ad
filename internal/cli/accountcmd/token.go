package accountcmd

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// lifeJSON holds the fields that --json prints for both tokens and invitations: the id, the state and the times.
type lifeJSON struct {
	ID         string `json:"id"`
	State      string `json:"state"`
	CreateTime string `json:"create_time"`
	ExpireTime string `json:"expire_time"`
}

// newLifeJSON describes a token or an invitation, whose state it gives as valid, revoked or expired.
func newLifeJSON(id string, made, expires *timestamppb.Timestamp, revoked bool) lifeJSON {
	l := lifeJSON{ID: id, State: "valid", CreateTime: app.TimeText(made), ExpireTime: app.TimeText(expires)}
	if revoked {
		l.State = "revoked"
	} else if expires != nil && expires.AsTime().Before(time.Now()) {
		l.State = "expired"
	}
	return l
}

// secretID returns the id of a token or an invitation. text may be that id, the whole secret, or a join string that
// ends in the secret. Only the id is then sent to the cluster.
func secretID(kind secret.Kind, text string) string {
	s, _ := secret.Parse(kind, text[strings.LastIndex(text, "/")+1:])
	return cmp.Or(s.ID, text)
}

// tokenJSON is a token as --json prints it, without its secret.
type tokenJSON struct {
	lifeJSON
	Account string `json:"account"`
	Label   string `json:"label"`
}

// newTokenJSON converts a token from the API for printing.
func newTokenJSON(t *assayv1.Token) tokenJSON {
	life := newLifeJSON(t.GetId(), t.GetCreateTime(), t.GetExpireTime(), t.GetRevoked())
	return tokenJSON{lifeJSON: life, Account: t.GetAccount(), Label: t.GetLabel()}
}

// tokenCommand returns the command assay token, with its subcommands.
func (a *commands) tokenCommand() *cobra.Command {
	var (
		request assayv1.CreateTokenRequest
		life    app.Span
	)
	run := func(ctx context.Context, cluster *client.Cluster, _ []string) error {
		request.Lifetime, request.RequestId = life.Message(), rand.Text()
		reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient,
			assayv1.AccountServiceClient.CreateToken, &request)
		if err != nil {
			return err
		}
		token := newTokenJSON(reply.GetToken())
		return a.Report(struct {
			tokenJSON
			Token string `json:"token"`
		}{token, reply.GetSecret()}, func(t *app.Table) {
			t.Row("token\t%s", reply.GetSecret())
			t.Row("id\t%s", token.ID)
			t.Row("account\t%s", token.Account)
			t.Row("expires\t%s", cmp.Or(token.ExpireTime, "never"))
		})
	}
	create := a.ClientCommand("create", "Make a token, and show it once", run)
	create.Flags().StringVar(&request.Account, "account", "",
		"for an admin: the `name` of the account (default your own)")
	create.Flags().StringVar(&request.Label, "label", "", "a `note` on what it is for")
	create.Flags().Var(&life, "expires", "how long it lasts, such as 12h or 30d (default for ever)")
	return a.WithAccount(app.Group("token", "Keep an account's tokens", create,
		a.ClientCommand("list", "List your tokens, or for an admin all", a.listTokens),
		a.ClientCommand("revoke ID", "End a token and its sessions at once", a.revokeToken)))
}

// revokeToken runs assay token revoke. It also lists the tokens and invitations that the revoked token had made.
func (a *commands) revokeToken(ctx context.Context, cluster *client.Cluster, args []string) error {
	request := &assayv1.RevokeTokenRequest{Id: secretID(secret.Token, args[0]), RequestId: rand.Text()}
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.RevokeToken,
		request)
	if err != nil {
		return err
	}
	sessions, remaining := app.Mapped(reply.GetEndedSessions(), newTokenJSON), app.Mapped(reply.GetRemaining(),
		newTokenJSON)
	invitations := app.Mapped(reply.GetInvitations(), newInvitationJSON)
	result := map[string]any{
		"id": request.GetId(), "ended_sessions": sessions, "remaining": remaining, "invitations": invitations,
	}
	return a.Report(result, func(t *app.Table) {
		t.Row("%s is revoked.", request.GetId())
		if len(sessions) > 0 {
			t.Row("Its sessions on the dashboard have ended: %d.", len(sessions))
		}
		if len(remaining) > 0 {
			t.Row("It made these tokens, which are still good. If it was stolen, revoke them too.\n")
			tokenRows(t, remaining)
		}
		if len(invitations) > 0 {
			t.Row("\nIt made these invitations. Those who have used one stay until they are banned.\n")
			invitationRows(t, invitations)
		}
	})
}

// tokenRows writes a table of tokens.
func tokenRows(t *app.Table, tokens []tokenJSON) {
	t.Row("ID\tACCOUNT\tSTATE\tEXPIRES\tLABEL")
	for _, token := range tokens {
		t.Row("%s\t%s\t%s\t%s\t%s",
			token.ID, token.Account, token.State, cmp.Or(token.ExpireTime, "never"), token.Label)
	}
}

// listTokens runs assay token list.
func (a *commands) listTokens(ctx context.Context, cluster *client.Cluster, _ []string) error {
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.ListTokens,
		&assayv1.ListTokensRequest{})
	if err != nil {
		return err
	}
	tokens := app.Mapped(reply.GetTokens(), newTokenJSON)
	return a.Report(map[string]any{"tokens": tokens}, func(t *app.Table) { tokenRows(t, tokens) })
}
