package api

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const defaultInvitationLife = 7 * 24 * time.Hour

// invitees says, in words for an error message, whom each kind of invitation admits.
var invitees = map[assayv1.InvitationKind]string{
	assayv1.InvitationKind_INVITATION_KIND_WORKER:   "a worker",
	assayv1.InvitationKind_INVITATION_KIND_VERIFIER: "a verifier",
	assayv1.InvitationKind_INVITATION_KIND_REFEREE:  "a referee",
	assayv1.InvitationKind_INVITATION_KIND_ACCOUNT:  "an account",
}

// CreateInvitation makes an invitation, and returns it with its secret and its join string.
func (s accountService) CreateInvitation(
	ctx context.Context, r *assayv1.CreateInvitationRequest,
) (*assayv1.CreateInvitationResponse, error) {
	expires, err := expiry(cmp.Or(r.GetLifetime(), durationpb.New(defaultInvitationLife)))
	if err != nil {
		return nil, err
	}
	if invitees[r.GetKind()] == "" {
		return nil, invalid("kind", "must be worker, verifier, referee or account")
	}
	if r.GetKind() == assayv1.InvitationKind_INVITATION_KIND_REFEREE {
		if err := leaderOf(ctx).RequireUpgrade("a referee's invitation"); err != nil {
			return nil, err
		}
	}
	made := secret.New(secret.Invitation)
	invitation := &assayv1.Invitation{
		Id:         made.ID,
		Kind:       r.GetKind(),
		UsesLeft:   max(r.GetUses(), 1),
		CreateTime: timestamppb.Now(),
		ExpireTime: expires,
		MakerId:    gate.CallerOf(ctx).Token.GetId(),
	}
	record := &replicapb.Secret{Hash: made.Hash(), Kind: &replicapb.Secret_Invitation{Invitation: invitation}}
	command := &replicapb.Command{Kind: &replicapb.Command_AddSecret{AddSecret: record}}
	made, record, err = addSecret(ctx, r, made, command)
	if err != nil {
		return nil, err
	}
	return &assayv1.CreateInvitationResponse{
		Invitation: record.GetInvitation(),
		Secret:     made.Reveal(),
		Join:       s.joinString(made),
	}, nil
}

// ListInvitations returns every stored invitation, without its secret.
func (s accountService) ListInvitations(
	context.Context, *assayv1.ListInvitationsRequest,
) (*assayv1.ListInvitationsResponse, error) {
	list := new(assayv1.ListInvitationsResponse)
	return list, s.node.State.View(func(tx *state.Tx) {
		for _, record := range tx.Secrets() {
			if invitation := record.GetInvitation(); invitation != nil {
				list.Invitations = append(list.Invitations, invitation)
			}
		}
	})
}

// RevokeInvitation keeps an invitation from being used again.
func (accountService) RevokeInvitation(
	ctx context.Context, r *assayv1.RevokeInvitationRequest,
) (*assayv1.RevokeInvitationResponse, error) {
	return &assayv1.RevokeInvitationResponse{}, revokeSecret(ctx, r, r.GetId(), secret.Invitation)
}

// An invitedRequest is a request that shows an invitation.
type invitedRequest interface {
	request
	GetInvitation() string
}

// invitesReferee reports whether a text is the secret of a referee's invitation, which may have lapsed.
func invitesReferee(tx *state.Tx, text string) bool {
	shown, err := secret.Parse(secret.Invitation, text)
	if err != nil {
		return false
	}
	record := tx.Secret(shown.ID)
	return record.GetInvitation().GetKind() == assayv1.InvitationKind_INVITATION_KIND_REFEREE &&
		shown.Matches(record.GetHash())
}

// checkInvitation returns the id of a request's invitation, if that invitation is valid and of the given kind. Call it
// before committing anything, so that a stranger cannot fill the Raft log.
func checkInvitation(ctx context.Context, r invitedRequest, kind assayv1.InvitationKind) (id string, err error) {
	shown, err := secret.Parse(secret.Invitation, r.GetInvitation())
	if err != nil {
		return "", invalid("invitation", "%v", err)
	}
	var (
		record *replicapb.Secret
		retry  bool
	)
	err = leaderOf(ctx).Node.State.View(func(tx *state.Tx) {
		record, retry = tx.Secret(shown.ID), tx.Answered(requestKey(ctx, r))
	})
	if err != nil {
		return "", err
	}
	invitation, lapsed := record.GetInvitation(), state.Lapsed(record, time.Now())
	switch {
	case invitation == nil || !shown.Matches(record.GetHash()):
		return "", status.Error(codes.PermissionDenied,
			"the invitation is not one of this cluster's; check that all of it was copied")
	case invitation.GetKind() != kind:
		return "", status.Errorf(codes.PermissionDenied,
			"the invitation is for %s, and not for %s", invitees[invitation.GetKind()], invitees[kind])
	case lapsed != "" && !retry:
		return "", status.Errorf(codes.PermissionDenied, "the invitation %s; ask the operator for another", lapsed)
	}
	return shown.ID, nil
}
