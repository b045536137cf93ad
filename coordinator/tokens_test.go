package coordinator

import (
	"fmt"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestRevokingATokenEndsItsSessionsAndListsWhatItMade(t *testing.T) {
	v, option := withPage(t, func(*Dashboard) {})
	c := newSecuredCluster(t, 1, option)
	alice, accounts := c.account("alice"), assayv1.NewAccountServiceClient
	makeToken := func(by owner) owner {
		made := ask(t, by.Cluster, accounts, assayv1.AccountServiceClient.CreateToken, new(assayv1.CreateTokenRequest))
		return c.as(c.bearer(made.GetSecret()))
	}
	signIn := func(by owner) string {
		reply, _ := v.ask("POST /api/session", fmt.Sprintf(`{"token": %q}`, by.credentials.Token.Reveal()),
			200, "alice")
		return reply.Cookies()[0].Value
	}
	stolen := makeToken(alice)
	thiefsSession, alicesSession := signIn(stolen), signIn(alice)
	spare := makeToken(c.as(c.bearer(thiefsSession)))

	reply := ask(t, alice.Cluster, accounts, assayv1.AccountServiceClient.RevokeToken,
		&assayv1.RevokeTokenRequest{Id: stolen.credentials.Token.ID})
	v.with("Cookie", "assay="+thiefsSession).ask(listJobs, "", 401, "revoked")
	v.with("Cookie", "assay="+alicesSession).ask(listJobs, "", 200, "jobs")
	remaining := reply.GetRemaining()
	if len(reply.GetEndedSessions()) != 1 || len(remaining) != 1 || remaining[0].GetId() != spare.credentials.Token.ID {
		t.Errorf("want one session, and the token %s, in %v", spare.credentials.Token.ID, reply)
	}
}

func TestOnlyItsOwnClusterRecognizesAToken(t *testing.T) {
	own, other := newSecuredCluster(t, 1), newSecuredCluster(t, 1)
	token := own.admin.Token
	// Knowing the id of a token is not enough.
	sameID := other.admin.Token
	sameID.ID = token.ID
	for _, c := range []struct {
		cluster *cluster
		token   secret.Secret
		want    bool
	}{{own, token, true}, {other, token, false}, {own, sameID, false}} {
		got, err := client.RecognizesToken(t.Context(), c.cluster.addrs, c.cluster.way.Authority, c.token)
		jobtest.Check(t, err)
		if got != c.want {
			t.Errorf("%s is recognized: %t", c.token, got)
		}
	}
}

func TestRevokingAnAdminsTokenListsItsInvitations(t *testing.T) {
	c, accounts := newSecuredCluster(t, 1), assayv1.NewAccountServiceClient
	made := ask(t, c.Cluster, accounts, assayv1.AccountServiceClient.CreateToken, new(assayv1.CreateTokenRequest))
	c.invite(assayv1.InvitationKind_INVITATION_KIND_WORKER)
	thiefs := ask(t, c.as(c.bearer(made.GetSecret())).Cluster, accounts, assayv1.AccountServiceClient.CreateInvitation,
		&assayv1.CreateInvitationRequest{Kind: assayv1.InvitationKind_INVITATION_KIND_WORKER})
	listed := ask(t, c.Cluster, accounts, assayv1.AccountServiceClient.RevokeToken,
		&assayv1.RevokeTokenRequest{Id: made.GetToken().GetId()}).GetInvitations()
	if len(listed) != 1 || listed[0].GetId() != thiefs.GetInvitation().GetId() {
		t.Errorf("the revocation lists %v, want %v", listed, thiefs.GetInvitation())
	}
}
