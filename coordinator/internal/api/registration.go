package api

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"math/bits"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/leader"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/wire/identity/pow"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// surgeToDouble is how many registrations beyond the steady rate double the difficulty.
// With state.MaxSurge, the difficulty rises to 64 times that of a quiet time at most.
const surgeToDouble = 8

// difficulty returns that of a challenge which is issued now.
func (l leading) difficulty(tx *state.Tx) uint64 {
	if doublings := tx.Surge(time.Now()) / surgeToDouble; doublings <= bits.LeadingZeros64(l.Terms().GetDifficulty()) {
		return l.Terms().GetDifficulty() << doublings
	}
	return math.MaxUint64
}

func checkRole(role assayv1.Role) error {
	if !fleet.IsRole(role) {
		return invalid("role", "must be worker, verifier or relay")
	}
	return nil
}

// takesProof says why no proof of work admits a peer of this role, or is nil.
func (l leading) takesProof(role assayv1.Role) error {
	const remedy = "; ask the operator for one, and give its join string to --join"
	if role == assayv1.Role_ROLE_VERIFIER {
		return status.Error(codes.PermissionDenied, "a verifier needs an invitation"+remedy)
	} else if l.Terms().GetInviteOnly() {
		return status.Error(codes.PermissionDenied, "this cluster takes workers only by invitation"+remedy)
	}
	return nil
}

// Challenge returns one for the caller's key.
func (l leading) Challenge(ctx context.Context, role assayv1.Role) (*assayv1.GetChallengeResponse, error) {
	caller, expires := gate.CallerOf(ctx), time.Now().Add(l.ChallengeLife)
	if err := checkRole(role); err != nil || caller.Peer.GetRegistered() == role {
		return &assayv1.GetChallengeResponse{Registered: true}, err
	} else if err := l.takesProof(role); err != nil {
		return nil, err
	}
	reply := &assayv1.GetChallengeResponse{ExpireTime: timestamppb.New(expires)}
	err := l.Node.State.View(func(tx *state.Tx) { reply.Difficulty = l.difficulty(tx) })
	reply.Challenge = l.Challenges.Challenge(caller.Key, reply.GetDifficulty(), expires)
	return reply, err
}

// Register admits the caller's key. Nothing reaches the log but a request that has earned it.
func (l leading) Register(ctx context.Context, r *assayv1.RegisterRequest) error {
	if err := cmp.Or(checkRole(r.GetRole()), l.CheckAnnouncedAddress(r.GetPayoutAddress())); err != nil {
		return err
	}
	err := l.register(ctx, r)
	if err == nil || status.Code(err) == codes.AlreadyExists {
		return cmp.Or(l.NoteAnnouncedAddress(gate.CallerOf(ctx).Key.ID(), r.GetRole(), r.GetPayoutAddress()), err)
	}
	return err
}

func (l leading) register(ctx context.Context, r *assayv1.RegisterRequest) (err error) {
	// One at a time, so that each sees the difficulty that those before it have brought about.
	l.Registering.Lock()
	defer l.Registering.Unlock()
	var (
		caller = gate.CallerOf(ctx)
		c      = &replicapb.Register{Peer: caller.Key.ID(), Role: r.GetRole(), Proof: r.GetProof().GetDigest()}
		record *replicapb.Peer
		needed uint64
		retry  bool
	)
	if err := l.Node.State.View(func(tx *state.Tx) {
		record, needed, retry = tx.Peer(c.GetPeer()), l.difficulty(tx), tx.Answered(requestKey(ctx, r))
	}); err != nil {
		return err
	}
	switch registered := record.GetRegistered(); {
	case retry && registered == r.GetRole():
		return nil
	case len(c.GetProof()) > 0 && bytes.Equal(c.GetProof(), record.GetProof()):
		return status.Error(codes.AlreadyExists, "proof: it has been used before, and counts only once")
	case registered == r.GetRole() && (r.GetInvitation() == "" || record.GetInvitation() != ""):
		return status.Error(codes.AlreadyExists, "this key is registered already")
	case registered != assayv1.Role_ROLE_UNSPECIFIED && registered != r.GetRole():
		return leader.ErrOtherRole
	case r.GetInvitation() != "":
		kind := assayv1.InvitationKind_INVITATION_KIND_WORKER
		if r.GetRole() == assayv1.Role_ROLE_VERIFIER {
			kind = assayv1.InvitationKind_INVITATION_KIND_VERIFIER
		}
		c.Invitation, err = l.checkInvitation(ctx, r, r.GetInvitation(), kind)
	default:
		err = l.checkProof(r, caller, needed)
	}
	if err != nil {
		return err
	}
	if _, err = l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Register{Register: c}}); err == nil {
		l.Log.Info("peer registered", "peer", c.GetPeer(), "role", c.GetRole(), "subnet", caller.Subnet, "invitation", c.GetInvitation())
	}
	return err
}

func (l leading) checkProof(r *assayv1.RegisterRequest, caller gate.Caller, needed uint64) error {
	p := r.GetProof()
	if err := l.takesProof(r.GetRole()); err != nil {
		return err
	} else if p == nil {
		return invalid("proof", "is missing, and so is an invitation")
	}
	done, err := l.Challenges.Check(pow.Proof{Challenge: p.GetChallenge(), Nonce: p.GetNonce(), Digest: p.GetDigest()}, caller.Key, time.Now())
	switch {
	case errors.Is(err, pow.ErrStale):
		return status.Errorf(codes.Aborted, "proof: %v", err)
	case err != nil:
		return invalid("proof", "%v", err)
	case done < needed/2:
		// Or else one could hoard easy challenges, and answer them all at once.
		return status.Errorf(codes.Aborted, "proof: registrations have surged, and the difficulty is now %d; %v", needed, pow.ErrStale)
	}
	return nil
}
