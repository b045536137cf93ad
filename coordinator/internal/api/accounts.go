package api

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type accountService struct {
	assayv1.UnimplementedAccountServiceServer
	node        *replica.Node
	credentials *pki.Credentials // nil without TLS
}

// join returns the cluster's join string, or nothing without TLS.
func (s accountService) join(invitation secret.Secret) string {
	if s.credentials == nil {
		return ""
	}
	return client.Join{Addrs: s.node.Addrs(), Authority: s.credentials.Authority, Invitation: invitation}.Reveal()
}

func (accountService) CreateAccount(ctx context.Context, r *assayv1.CreateAccountRequest) (*assayv1.CreateAccountResponse, error) {
	return leaderOf(ctx).CreateAccount(ctx, r)
}

func (s accountService) GetAccount(ctx context.Context, _ *assayv1.GetAccountRequest) (*assayv1.GetAccountResponse, error) {
	l, caller := leaderOf(ctx), gate.CallerOf(ctx)
	used, limit, err := l.Holdings.Used(ctx, caller)
	if err != nil {
		return nil, err
	}
	reply := &assayv1.GetAccountResponse{StoredBytes: uint64(used), StorageLimitBytes: uint64(limit), Join: s.join(secret.Secret{})}
	if !caller.Admin {
		reply.JobLimit = l.Terms().GetAccountJobs()
	}
	if s.credentials != nil {
		reply.CaCertificate = s.credentials.AuthorityPEM()
	}
	return reply, s.node.State.View(func(tx *state.Tx) {
		reply.Account, reply.UnfinishedJobs = tx.Account(caller.Account), uint32(len(tx.ActiveJobsOf(caller.Account)))
	})
}

func (s accountService) ListAccounts(context.Context, *assayv1.ListAccountsRequest) (*assayv1.ListAccountsResponse, error) {
	list := new(assayv1.ListAccountsResponse)
	return list, s.node.State.View(func(tx *state.Tx) { list.Accounts = tx.Accounts() })
}

func (accountService) CreateToken(ctx context.Context, r *assayv1.CreateTokenRequest) (*assayv1.CreateTokenResponse, error) {
	return leaderOf(ctx).CreateToken(ctx, r)
}

func (s accountService) ListTokens(ctx context.Context, _ *assayv1.ListTokensRequest) (*assayv1.ListTokensResponse, error) {
	list, caller := new(assayv1.ListTokensResponse), gate.CallerOf(ctx)
	return list, s.node.State.View(func(tx *state.Tx) {
		for _, record := range tx.Secrets() {
			if token := record.GetToken(); token != nil && (caller.Admin || token.GetAccount() == caller.Account) {
				list.Tokens = append(list.Tokens, token)
			}
		}
	})
}

func (accountService) RevokeToken(ctx context.Context, r *assayv1.RevokeTokenRequest) (*assayv1.RevokeTokenResponse, error) {
	return leaderOf(ctx).RevokeToken(ctx, r)
}

func (s accountService) RecognizeToken(_ context.Context, r *assayv1.RecognizeTokenRequest) (*assayv1.RecognizeTokenResponse, error) {
	const maxNonceBytes = 64
	if len(r.GetNonce()) > maxNonceBytes {
		return nil, status.Errorf(codes.InvalidArgument, "nonce: is over %d bytes", maxNonceBytes)
	}
	reply := new(assayv1.RecognizeTokenResponse)
	return reply, s.node.State.View(func(tx *state.Tx) {
		record := tx.Secret(r.GetId())
		if record.GetToken() != nil && s.credentials != nil {
			reply.Proof = secret.Recognition(record.GetHash(), s.credentials.Authority, r.GetNonce())
		}
	})
}

func (s accountService) CreateInvitation(ctx context.Context, r *assayv1.CreateInvitationRequest) (*assayv1.CreateInvitationResponse, error) {
	invitation, made, err := leaderOf(ctx).CreateInvitation(ctx, r)
	return &assayv1.CreateInvitationResponse{Invitation: invitation, Secret: made.Reveal(), Join: s.join(made)}, err
}

func (s accountService) ListInvitations(context.Context, *assayv1.ListInvitationsRequest) (*assayv1.ListInvitationsResponse, error) {
	list := new(assayv1.ListInvitationsResponse)
	return list, s.node.State.View(func(tx *state.Tx) {
		for _, record := range tx.Secrets() {
			if invitation := record.GetInvitation(); invitation != nil {
				list.Invitations = append(list.Invitations, invitation)
			}
		}
	})
}

func (accountService) RevokeInvitation(ctx context.Context, r *assayv1.RevokeInvitationRequest) (*assayv1.RevokeInvitationResponse, error) {
	return &assayv1.RevokeInvitationResponse{}, leaderOf(ctx).Revoke(ctx, r, secret.Invitation)
}
