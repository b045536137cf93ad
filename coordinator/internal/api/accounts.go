package api

import (
	"cmp"
	"context"
	"regexp"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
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

const defaultInvitationLife = 7 * 24 * time.Hour

var accountName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,31}$`)

// TokenRecord returns what is kept of a token that never expires.
func TokenRecord(id string, hash []byte, account, label string) *replicapb.Secret {
	token := &assayv1.Token{Id: id, Account: account, Label: label, CreateTime: timestamppb.Now()}
	return &replicapb.Secret{Hash: hash, Kind: &replicapb.Secret_Token{Token: token}}
}

// addSecret commits a command that adds s, and returns the secret and its record as they stand.
// A retry finds the first try's record, whose secret is lost, and gives it this one.
func (l leading) addSecret(ctx context.Context, r request, s secret.Secret, c *replicapb.Command) (_ secret.Secret, record *replicapb.Secret, err error) {
	id, err := l.applyOnce(ctx, r, c)
	if err == nil && id != s.ID {
		_, err = l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_Rekey{Rekey: &replicapb.Rekey{Id: id, Hash: s.Hash()}}})
	}
	if s.ID = id; err == nil {
		err = l.Node.State.View(func(tx *state.Tx) { record = tx.Secret(id) })
	}
	return s, record, err
}

// checkInvitation returns the id of an invitation that the request may use. It is checked before
// anything is logged, so that a stranger cannot fill the log.
func (l leading) checkInvitation(ctx context.Context, r request, text string, kind assayv1.InvitationKind) (id string, err error) {
	shown, err := secret.Parse(secret.Invitation, text)
	if err != nil {
		return "", invalid("invitation", "%v", err)
	}
	var (
		record *replicapb.Secret
		retry  bool
	)
	if err := l.Node.State.View(func(tx *state.Tx) { record, retry = tx.Secret(shown.ID), tx.Answered(requestKey(ctx, r)) }); err != nil {
		return "", err
	}
	switch lapsed := state.Lapsed(record, time.Now()); {
	case record.GetInvitation() == nil || !shown.Matches(record.GetHash()):
		return "", status.Error(codes.PermissionDenied, "the invitation is not one of this cluster's; check that all of it was copied")
	case record.GetInvitation().GetKind() != kind:
		return "", status.Errorf(codes.PermissionDenied, "the invitation is for %s, and not for %s", invitees[record.GetInvitation().GetKind()], invitees[kind])
	case lapsed != "" && !retry:
		return "", status.Errorf(codes.PermissionDenied, "the invitation %s; ask the operator for another", lapsed)
	}
	return shown.ID, nil
}

var invitees = map[assayv1.InvitationKind]string{
	assayv1.InvitationKind_INVITATION_KIND_WORKER:   "a worker",
	assayv1.InvitationKind_INVITATION_KIND_VERIFIER: "a verifier",
	assayv1.InvitationKind_INVITATION_KIND_ACCOUNT:  "an account",
}

// CreateAccount makes an account, with its first token.
func (l leading) CreateAccount(ctx context.Context, r *assayv1.CreateAccountRequest) (_ *assayv1.CreateAccountResponse, err error) {
	token := secret.New(secret.Token)
	c := &replicapb.AddAccount{
		Account: &assayv1.Account{Name: r.GetName(), Admin: r.GetAdmin(), CreateTime: timestamppb.Now()},
		Token:   TokenRecord(token.ID, token.Hash(), r.GetName(), "first"),
	}
	c.GetToken().GetToken().MakerId = gate.CallerOf(ctx).Token.GetId()
	switch caller := gate.CallerOf(ctx); {
	case caller.Admin && r.GetAdmin(): // as for any token that it makes
		c.GetToken().GetToken().ExpireTime = caller.Token.GetExpireTime()
	case caller.Admin:
	case r.GetInvitation() == "" && caller.Account == "":
		return nil, status.Error(codes.Unauthenticated, "making an account takes an admin's token, or an invitation from the operator")
	case r.GetInvitation() == "" || r.GetAdmin():
		return nil, status.Error(codes.PermissionDenied, "only an admin may make an admin's account, or any without an invitation")
	default:
		if c.Invitation, err = l.checkInvitation(ctx, r, r.GetInvitation(), assayv1.InvitationKind_INVITATION_KIND_ACCOUNT); err != nil {
			return nil, err
		}
	}
	if !accountName.MatchString(r.GetName()) {
		return nil, invalid("name", "must be 1 to 32 small letters, digits, dots, dashes or underscores, and start with a letter or digit")
	}
	token, record, err := l.addSecret(ctx, r, token, &replicapb.Command{Kind: &replicapb.Command_AddAccount{AddAccount: c}})
	if err != nil {
		return nil, err
	}
	l.Log.Info("account made", "account", r.GetName(), "admin", r.GetAdmin(), "by", gate.CallerOf(ctx).Name())
	return &assayv1.CreateAccountResponse{Account: c.GetAccount(), Token: record.GetToken(), Secret: token.Reveal()}, nil
}

// expiry returns nil for no lifetime.
func expiry(lifetime *durationpb.Duration) (*timestamppb.Timestamp, error) {
	if lifetime == nil {
		return nil, nil
	} else if lifetime.AsDuration() <= 0 {
		return nil, invalid("lifetime", "must be above 0")
	}
	return timestamppb.New(time.Now().Add(lifetime.AsDuration())), nil
}

// CreateToken adds a token to an account.
func (l leading) CreateToken(ctx context.Context, r *assayv1.CreateTokenRequest) (_ *assayv1.CreateTokenResponse, err error) {
	caller, token := gate.CallerOf(ctx), secret.New(secret.Token)
	account := cmp.Or(r.GetAccount(), caller.Account)
	if account != caller.Account && !caller.Admin {
		return nil, status.Error(codes.PermissionDenied, "only an admin may make a token for another account")
	} else if !accountName.MatchString(account) {
		return nil, invalid("account", "is not the name of one")
	}
	record := TokenRecord(token.ID, token.Hash(), account, fleet.Printable(r.GetLabel()))
	expires, err := expiry(r.GetLifetime())
	if err != nil {
		return nil, err
	}
	// Or else a token that expires would be as good as one that does not.
	if latest := caller.Token.GetExpireTime(); latest != nil && (expires == nil || expires.AsTime().After(latest.AsTime())) {
		expires = latest
	}
	made := record.GetToken()
	made.ExpireTime, made.MakerId, made.Session = expires, caller.Token.GetId(), r.GetSession()
	if token, record, err = l.addSecret(ctx, r, token, &replicapb.Command{Kind: &replicapb.Command_AddSecret{AddSecret: record}}); err != nil {
		return nil, err
	}
	l.Log.Info("token made", "id", token.ID, "account", account, "by", caller.Name())
	return &assayv1.CreateTokenResponse{Token: record.GetToken(), Secret: token.Reveal()}, nil
}

// CreateInvitation returns a new invitation, and its secret.
func (l leading) CreateInvitation(ctx context.Context, r *assayv1.CreateInvitationRequest) (*assayv1.Invitation, secret.Secret, error) {
	s := secret.New(secret.Invitation)
	expires, err := expiry(cmp.Or(r.GetLifetime(), durationpb.New(defaultInvitationLife)))
	if err != nil {
		return nil, s, err
	} else if invitees[r.GetKind()] == "" {
		return nil, s, invalid("kind", "must be worker, verifier or account")
	}
	invitation := &assayv1.Invitation{Id: s.ID, Kind: r.GetKind(), UsesLeft: max(r.GetUses(), 1), CreateTime: timestamppb.Now(), ExpireTime: expires}
	invitation.MakerId = gate.CallerOf(ctx).Token.GetId()
	record := &replicapb.Secret{Hash: s.Hash(), Kind: &replicapb.Secret_Invitation{Invitation: invitation}}
	s, record, err = l.addSecret(ctx, r, s, &replicapb.Command{Kind: &replicapb.Command_AddSecret{AddSecret: record}})
	return record.GetInvitation(), s, err
}

type revocation interface {
	request
	GetId() string
}

// Revoke ends a token of the caller's, or for an admin any token or invitation.
func (l leading) Revoke(ctx context.Context, r revocation, kind secret.Kind) error {
	var record *replicapb.Secret
	if err := l.Node.State.View(func(tx *state.Tx) { record = tx.Secret(r.GetId()) }); err != nil {
		return err
	}
	caller := gate.CallerOf(ctx)
	if record == nil || (record.GetToken() != nil) != (kind == secret.Token) || !caller.Admin && record.GetToken().GetAccount() != caller.Account {
		return status.Errorf(codes.NotFound, "id: is not that of a %s; assay %[1]s list shows them", kind)
	}
	_, err := l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Revoke{Revoke: &replicapb.Revoke{Id: r.GetId()}}})
	if err == nil {
		l.Log.Info("revoked", "kind", kind, "id", r.GetId(), "by", caller.Name())
	}
	return err
}

// RevokeToken ends a token and its sessions, and lists what it has made. A thief may have used it to make more.
func (l leading) RevokeToken(ctx context.Context, r *assayv1.RevokeTokenRequest) (*assayv1.RevokeTokenResponse, error) {
	if err := l.Revoke(ctx, r, secret.Token); err != nil {
		return nil, err
	}
	reply, caller, now := new(assayv1.RevokeTokenResponse), gate.CallerOf(ctx), time.Now()
	return reply, l.Node.State.View(func(tx *state.Tx) {
		makers := map[string]bool{r.GetId(): true}
		for _, record := range tx.TokensMadeBy(r.GetId(), false) {
			makers[record.GetToken().GetId()] = true
			switch token := record.GetToken(); {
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
