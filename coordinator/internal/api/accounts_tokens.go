package api

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// TokenRecord returns the record that the cluster stores for a token with this id and hash. The token never expires.
func TokenRecord(id string, hash []byte, account, label string) *replicapb.Secret {
	token := &assayv1.Token{Id: id, Account: account, Label: label, CreateTime: timestamppb.Now()}
	return &replicapb.Secret{Hash: hash, Kind: &replicapb.Secret_Token{Token: token}}
}

// CreateToken adds a token to the caller's account. An admin may name another account instead.
func (accountService) CreateToken(
	ctx context.Context, r *assayv1.CreateTokenRequest,
) (*assayv1.CreateTokenResponse, error) {
	caller := gate.CallerOf(ctx)
	account := cmp.Or(r.GetAccount(), caller.Account)
	if account != caller.Account && !caller.Admin {
		return nil, status.Error(codes.PermissionDenied, "only an admin may make a token for another account")
	}
	if !accountName.MatchString(account) {
		return nil, invalid("account", "is not the name of one")
	}
	expires, err := expiry(r.GetLifetime())
	if err != nil {
		return nil, err
	}
	// A token never outlasts its maker. Otherwise a token that expires would be as good as one that does not.
	latest := caller.Token.GetExpireTime()
	if latest != nil && (expires == nil || expires.AsTime().After(latest.AsTime())) {
		expires = latest
	}
	token := secret.New(secret.Token)
	record := TokenRecord(token.ID, token.Hash(), account, fleet.Printable(r.GetLabel()))
	made := record.GetToken()
	made.ExpireTime, made.MakerId, made.Session = expires, caller.Token.GetId(), r.GetSession()
	command := &replicapb.Command{Kind: &replicapb.Command_AddSecret{AddSecret: record}}
	token, record, err = addSecret(ctx, r, token, command)
	if err != nil {
		return nil, err
	}
	leaderOf(ctx).Log.Info("token made", "id", token.ID, "account", account, "by", caller.Name())
	return &assayv1.CreateTokenResponse{Token: record.GetToken(), Secret: token.Reveal()}, nil
}

// ListTokens returns the tokens of the caller's account, or for an admin the tokens of all accounts.
func (s accountService) ListTokens(
	ctx context.Context, _ *assayv1.ListTokensRequest,
) (*assayv1.ListTokensResponse, error) {
	list, caller := new(assayv1.ListTokensResponse), gate.CallerOf(ctx)
	return list, s.node.State.View(func(tx *state.Tx) {
		for _, record := range tx.Secrets() {
			if token := record.GetToken(); token != nil && (caller.Admin || token.GetAccount() == caller.Account) {
				list.Tokens = append(list.Tokens, token)
			}
		}
	})
}

// RevokeToken ends a token and its dashboard sessions. The reply lists the other tokens and the invitations that were
// made with the revoked token, since a thief may have made them.
func (s accountService) RevokeToken(
	ctx context.Context, r *assayv1.RevokeTokenRequest,
) (*assayv1.RevokeTokenResponse, error) {
	if err := revokeSecret(ctx, r, r.GetId(), secret.Token); err != nil {
		return nil, err
	}
	reply, caller, now := new(assayv1.RevokeTokenResponse), gate.CallerOf(ctx), time.Now()
	return reply, s.node.State.View(func(tx *state.Tx) {
		makers := map[string]bool{r.GetId(): true}
		for _, record := range tx.TokensMadeBy(r.GetId(), false) {
			token := record.GetToken()
			makers[token.GetId()] = true
			switch {
			case !caller.Admin && token.GetAccount() != caller.Account:
			case state.Lapsed(record, now) == "":
				reply.Remaining = append(reply.Remaining, token)
			case token.GetSession() && now.Before(token.GetExpireTime().AsTime()):
				reply.EndedSessions = append(reply.EndedSessions, token)
			}
		}
		for _, record := range tx.Secrets() {
			if invitation := record.GetInvitation(); caller.Admin && makers[invitation.GetMakerId()] {
				reply.Invitations = append(reply.Invitations, invitation)
			}
		}
	})
}

// RecognizeToken proves that the cluster has a token's hash, so that a client knows it is safe to send the token here.
// The proof is empty if the cluster has no such token, or no TLS.
func (s accountService) RecognizeToken(
	_ context.Context, r *assayv1.RecognizeTokenRequest,
) (*assayv1.RecognizeTokenResponse, error) {
	const maxNonceBytes = 64
	if len(r.GetNonce()) > maxNonceBytes {
		return nil, invalid("nonce", "is over %d bytes", maxNonceBytes)
	}
	reply := new(assayv1.RecognizeTokenResponse)
	return reply, s.node.State.View(func(tx *state.Tx) {
		record := tx.Secret(r.GetId())
		if record.GetToken() != nil && s.credentials != nil {
			reply.Proof = secret.Recognition(record.GetHash(), s.credentials.Authority, r.GetNonce())
		}
	})
}
