package api

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"math/bits"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/leader"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/wire/identity/pow"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// surgeToDouble is how many registrations beyond the steady rate double the difficulty of a proof of work. Since the
// state counts no more than state.MaxSurge of them, the difficulty rises to at most 64 times its usual value.
const surgeToDouble = 8

// registrationService serves the RPCs by which a new key becomes a worker, verifier or relay.
type registrationService struct {
	assayv1.UnimplementedRegistrationServiceServer
	node          *replica.Node
	challengeLife time.Duration
	// registering lets one key register at a time, so that each meets the difficulty that the earlier ones have caused.
	registering sync.Mutex
}

// GetChallenge returns a proof-of-work challenge for the caller's key, or says that the key is registered already.
func (s *registrationService) GetChallenge(
	ctx context.Context, r *assayv1.GetChallengeRequest,
) (*assayv1.GetChallengeResponse, error) {
	l, caller := leaderOf(ctx), gate.CallerOf(ctx)
	if err := checkRole(r.GetRole()); err != nil {
		return nil, err
	}
	if caller.Peer.GetRegistered() == r.GetRole() {
		return &assayv1.GetChallengeResponse{Registered: true}, nil
	}
	if err := checkOpenToStrangers(l.Terms(), r.GetRole()); err != nil {
		return nil, err
	}
	expires := time.Now().Add(s.challengeLife)
	reply := &assayv1.GetChallengeResponse{ExpireTime: timestamppb.New(expires)}
	err := s.node.State.View(func(tx *state.Tx) { reply.Difficulty = difficulty(tx, l.Terms()) })
	reply.Challenge = l.Challenges.Challenge(caller.Key, reply.GetDifficulty(), expires)
	return reply, err
}

// Register admits the caller's key, on an invitation or a proof of work. It notes the payout address even of a key that
// is registered already.
func (s *registrationService) Register(
	ctx context.Context, r *assayv1.RegisterRequest,
) (*assayv1.RegisterResponse, error) {
	l, peer := leaderOf(ctx), gate.CallerOf(ctx).Key.ID()
	if err := cmp.Or(checkRole(r.GetRole()), l.CheckAnnouncedAddress(r.GetPayoutAddress())); err != nil {
		return nil, err
	}
	err := s.admit(ctx, r)
	if err == nil || status.Code(err) == codes.AlreadyExists {
		err = cmp.Or(l.NoteAnnouncedAddress(peer, r.GetRole(), r.GetPayoutAddress()), err)
	}
	return &assayv1.RegisterResponse{PeerId: peer}, err
}

// admit commits a key's registration. Nothing reaches the Raft log until the invitation or proof has been checked.
func (s *registrationService) admit(ctx context.Context, r *assayv1.RegisterRequest) error {
	s.registering.Lock()
	defer s.registering.Unlock()
	l, caller := leaderOf(ctx), gate.CallerOf(ctx)
	c := &replicapb.Register{Peer: caller.Key.ID(), Role: r.GetRole(), Proof: r.GetProof().GetDigest()}
	var (
		record *replicapb.Peer
		needed uint64
		retry  bool
	)
	err := s.node.State.View(func(tx *state.Tx) {
		record, needed, retry = tx.Peer(c.GetPeer()), difficulty(tx, l.Terms()), tx.Answered(requestKey(ctx, r))
		c.Referee = r.GetRole() == assayv1.Role_ROLE_VERIFIER && invitesReferee(tx, r.GetInvitation())
	})
	if err != nil {
		return err
	}
	// A registered key may still use an invitation that gives it more: its first, or a referee's.
	gains := r.GetInvitation() != "" && record.GetInvitation() == "" || c.GetReferee() && !record.GetReferee()
	switch registered := record.GetRegistered(); {
	case retry && registered == r.GetRole():
		return nil
	case len(c.GetProof()) > 0 && bytes.Equal(c.GetProof(), record.GetProof()):
		return status.Error(codes.AlreadyExists, "proof: it has been used before, and counts only once")
	case registered == r.GetRole() && !gains:
		return status.Error(codes.AlreadyExists, "this key is registered already")
	case registered != assayv1.Role_ROLE_UNSPECIFIED && registered != r.GetRole():
		return leader.ErrOtherRole
	case c.GetReferee():
		c.Invitation, err = checkInvitation(ctx, r, assayv1.InvitationKind_INVITATION_KIND_REFEREE)
		if err == nil {
			err = l.RequireUpgrade("a referee's registration")
		}
	case r.GetInvitation() != "" && r.GetRole() == assayv1.Role_ROLE_VERIFIER:
		c.Invitation, err = checkInvitation(ctx, r, assayv1.InvitationKind_INVITATION_KIND_VERIFIER)
	case r.GetInvitation() != "":
		c.Invitation, err = checkInvitation(ctx, r, assayv1.InvitationKind_INVITATION_KIND_WORKER)
	default:
		err = checkProof(ctx, r, needed)
	}
	if err != nil {
		return err
	}
	if _, err := applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Register{Register: c}}); err != nil {
		return err
	}
	l.Fleet.Refresh(c.GetPeer()) // a key that gains by an invitation may be connected already
	l.Log.Info("peer registered", "peer", c.GetPeer(), "role", c.GetRole(), "referee", c.GetReferee(),
		"subnet", caller.Subnet, "invitation", c.GetInvitation())
	return nil
}

// difficulty returns how many hashes a proof of work must take at present, on average.
func difficulty(tx *state.Tx, inForce *assayv1.Terms) uint64 {
	doublings := tx.Surge(time.Now()) / surgeToDouble
	if doublings > bits.LeadingZeros64(inForce.GetDifficulty()) {
		return math.MaxUint64
	}
	return inForce.GetDifficulty() << doublings
}

func checkRole(role assayv1.Role) error {
	if !fleet.IsRole(role) {
		return invalid("role", "must be worker, verifier or relay")
	}
	return nil
}

// checkOpenToStrangers returns an error if a peer of this role needs an invitation, so that no proof of work admits it.
func checkOpenToStrangers(inForce *assayv1.Terms, role assayv1.Role) error {
	const remedy = "; ask the operator for one, and give its join string to --join"
	switch {
	case role == assayv1.Role_ROLE_VERIFIER:
		return status.Error(codes.PermissionDenied, "a verifier needs an invitation"+remedy)
	case inForce.GetInviteOnly():
		return status.Error(codes.PermissionDenied, "this cluster takes workers only by invitation"+remedy)
	}
	return nil
}

// checkProof checks the proof of work in a registration. needed is the difficulty of a challenge that is issued now.
func checkProof(ctx context.Context, r *assayv1.RegisterRequest, needed uint64) error {
	l, p := leaderOf(ctx), r.GetProof()
	if err := checkOpenToStrangers(l.Terms(), r.GetRole()); err != nil {
		return err
	}
	if p == nil {
		return invalid("proof", "is missing, and so is an invitation")
	}
	proof := pow.Proof{Challenge: p.GetChallenge(), Nonce: p.GetNonce(), Digest: p.GetDigest()}
	proved, err := l.Challenges.Check(proof, gate.CallerOf(ctx).Key, time.Now())
	switch {
	case errors.Is(err, pow.ErrStale):
		return status.Errorf(codes.Aborted, "proof: %v", err)
	case err != nil:
		return invalid("proof", "%v", err)
	case proved < needed/2:
		// Without this check, an attacker could hoard easy challenges and answer them all at once.
		return status.Errorf(codes.Aborted,
			"proof: registrations have surged, and the difficulty is now %d; %v", needed, pow.ErrStale)
	}
	return nil
}
