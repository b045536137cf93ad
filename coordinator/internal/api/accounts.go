package api

import (
	"context"
	"regexp"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

var accountName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,31}$`)

// accountService serves the RPCs on accounts, their tokens, and invitations.
type accountService struct {
	assayv1.UnimplementedAccountServiceServer
	node        *replica.Node
	credentials *pki.Credentials // nil without TLS
}

// joinString returns the cluster's join string, which ends with the invitation if one is given. A cluster without TLS
// has no join string, and gets "".
func (s accountService) joinString(invitation secret.Secret) string {
	if s.credentials == nil {
		return ""
	}
	return client.Join{Addrs: s.node.Addrs(), Authority: s.credentials.Authority, Invitation: invitation}.Reveal()
}

// CreateAccount makes an account, with its first token. Any caller but an admin must show an invitation.
func (accountService) CreateAccount(
	ctx context.Context, r *assayv1.CreateAccountRequest,
) (_ *assayv1.CreateAccountResponse, err error) {
	caller, token := gate.CallerOf(ctx), secret.New(secret.Token)
	add := &replicapb.AddAccount{
		Account: &assayv1.Account{Name: r.GetName(), Admin: r.GetAdmin(), CreateTime: timestamppb.Now()},
		Token:   TokenRecord(token.ID, token.Hash(), r.GetName(), "first"),
	}
	first := add.GetToken().GetToken()
	first.MakerId = caller.Token.GetId()
	switch {
	case caller.Admin && r.GetAdmin(): // an admin's token never outlasts the token that made it
		first.ExpireTime = caller.Token.GetExpireTime()
	case caller.Admin:
	case r.GetInvitation() == "" && caller.Account == "":
		return nil, status.Error(codes.Unauthenticated,
			"making an account takes an admin's token, or an invitation from the operator")
	case r.GetInvitation() == "" || r.GetAdmin():
		return nil, status.Error(codes.PermissionDenied,
			"only an admin may make an admin's account, or any without an invitation")
	default:
		add.Invitation, err = checkInvitation(ctx, r, assayv1.InvitationKind_INVITATION_KIND_ACCOUNT)
		if err != nil {
			return nil, err
		}
	}
	if !accountName.MatchString(r.GetName()) {
		return nil, invalid("name",
			"must be 1 to 32 small letters, digits, dots, dashes or underscores, and start with a letter or digit")
	}
	command := &replicapb.Command{Kind: &replicapb.Command_AddAccount{AddAccount: add}}
	token, record, err := addSecret(ctx, r, token, command)
	if err != nil {
		return nil, err
	}
	leaderOf(ctx).Log.Info("account made", "account", r.GetName(), "admin", r.GetAdmin(), "by", caller.Name())
	reply := &assayv1.CreateAccountResponse{Account: add.GetAccount(), Token: record.GetToken(), Secret: token.Reveal()}
	return reply, nil
}

// GetAccount returns the caller's account, and how much of its limits the account uses.
func (s accountService) GetAccount(
	ctx context.Context, _ *assayv1.GetAccountRequest,
) (*assayv1.GetAccountResponse, error) {
	l, caller := leaderOf(ctx), gate.CallerOf(ctx)
	used, limit, err := l.Holdings.Used(ctx, caller)
	if err != nil {
		return nil, err
	}
	reply := &assayv1.GetAccountResponse{
		StoredBytes:       uint64(used),
		StorageLimitBytes: uint64(limit),
		Join:              s.joinString(secret.Secret{}),
	}
	if !caller.Admin {
		reply.JobLimit = l.Terms().GetAccountJobs()
	}
	if s.credentials != nil {
		reply.CaCertificate = s.credentials.AuthorityPEM()
	}
	return reply, s.node.State.View(func(tx *state.Tx) {
		reply.Account = tx.Account(caller.Account)
		reply.UnfinishedJobs = uint32(len(tx.ActiveJobsOf(caller.Account)))
	})
}

// ListAccounts returns every account of the cluster.
func (s accountService) ListAccounts(
	context.Context, *assayv1.ListAccountsRequest,
) (*assayv1.ListAccountsResponse, error) {
	list := new(assayv1.ListAccountsResponse)
	return list, s.node.State.View(func(tx *state.Tx) { list.Accounts = tx.Accounts() })
}

// addSecret commits a command that adds a token or an invitation, and returns the secret to show to the caller and
// its stored record. A retry finds the record of the first try, whose secret never reached the caller, so that record
// is given the hash of the new secret.
func addSecret(
	ctx context.Context, r request, s secret.Secret, c *replicapb.Command,
) (_ secret.Secret, record *replicapb.Secret, err error) {
	node := leaderOf(ctx).Node
	id, err := applyOnce(ctx, r, c)
	if err == nil && id != s.ID {
		rekey := &replicapb.Rekey{Id: id, Hash: s.Hash()}
		_, err = node.Apply(&replicapb.Command{Kind: &replicapb.Command_Rekey{Rekey: rekey}})
	}
	s.ID = id
	if err == nil {
		err = node.State.View(func(tx *state.Tx) { record = tx.Secret(id) })
	}
	return s, record, err
}

// revokeSecret revokes the token or invitation that has this id. An admin may revoke any of them, and any other caller
// only the tokens of its own account.
func revokeSecret(ctx context.Context, r request, id string, kind secret.Kind) error {
	l, caller := leaderOf(ctx), gate.CallerOf(ctx)
	var record *replicapb.Secret
	if err := l.Node.State.View(func(tx *state.Tx) { record = tx.Secret(id) }); err != nil {
		return err
	}
	rightKind := (record.GetToken() != nil) == (kind == secret.Token)
	allowed := caller.Admin || record.GetToken().GetAccount() == caller.Account
	if record == nil || !rightKind || !allowed {
		return status.Errorf(codes.NotFound, "id: is not that of a %s; assay %[1]s list shows them", kind)
	}
	_, err := applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Revoke{Revoke: &replicapb.Revoke{Id: id}}})
	if err == nil {
		l.Log.Info("revoked", "kind", kind, "id", id, "by", caller.Name())
	}
	return err
}

// expiry returns the time at which a lifetime that starts now will end. It returns nil, for never, if lifetime is nil.
func expiry(lifetime *durationpb.Duration) (*timestamppb.Timestamp, error) {
	if lifetime == nil {
		return nil, nil
	}
	if lifetime.AsDuration() <= 0 {
		return nil, invalid("lifetime", "must be above 0")
	}
	return timestamppb.New(time.Now().Add(lifetime.AsDuration())), nil
}
