package leader

import (
	"cmp"
	"context"
	"regexp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// record returns a peer's, or nil.
func (l *Leader) record(peer string) (record *replicapb.Peer) {
	if err := l.Node.State.View(func(tx *state.Tx) { record = tx.Peer(peer) }); err != nil {
		l.Log.Error("cannot read a peer's record", "peer", peer, "error", err)
	}
	return record
}

// greeted holds a peer to the role that it has registered for, and notes its name and payout address.
func (l *Leader) greeted(peer string, hello *assayv1.WorkRequest_Hello) error {
	if role := l.record(peer).GetRegistered(); role != assayv1.Role_ROLE_UNSPECIFIED && role != hello.GetRole() {
		return errOtherRole
	} else if err := cmp.Or(l.checkPayout(hello.GetPayoutAddress()), l.requirePayout(peer, hello)); err != nil {
		return err
	}
	const maxNameBytes = 64
	if name := secret.Redact(fleet.Printable(hello.GetName()[:min(len(hello.GetName()), maxNameBytes)])); name != "" && name != l.record(peer).GetName() {
		c := &replicapb.SetName{Peer: peer, Role: hello.GetRole(), Name: name}
		if _, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_SetName{SetName: c}}); err != nil {
			return err
		}
	}
	return l.setPayout(peer, hello.GetRole(), hello.GetPayoutAddress())
}

func (l *Leader) checkPayout(address string) error {
	if err := l.checkPayee(address); address != "" && err != nil {
		return status.Errorf(codes.FailedPrecondition, "payout_address: %v", err)
	}
	return nil
}

// requirePayout refuses a peer who would earn real money with no address, since that would be lost with its key.
func (l *Leader) requirePayout(peer string, hello *assayv1.WorkRequest_Hello) error {
	if hello.GetRole() == assayv1.Role_ROLE_RELAY || hello.GetPayoutAddress() != "" {
		return nil
	}
	var lacking bool
	err := l.Node.State.View(func(tx *state.Tx) {
		lacking = tx.Treasury() != nil && tx.Peer(peer).GetPayoutAddress() == ""
	})
	if err != nil || !lacking {
		return err
	}
	return status.Error(codes.FailedPrecondition, "this cluster pays in Monero, and earnings without an address "+
		"would be lost with the key; give a Monero address of yours to --payout")
}

// setPayout takes the address that a peer announces as it connects, and must be reached only by the peer's own key.
// An empty address changes nothing. Neither does the one that it announced before, which would undo any change since.
func (l *Leader) setPayout(peer string, role assayv1.Role, address string) error {
	record, upgraded := l.record(peer), l.upgraded()
	known := record.GetPayoutAddress()
	if upgraded {
		known = record.GetAnnouncedAddress()
	}
	if address == "" || address == known {
		return nil
	}
	c := &replicapb.SetPayout{Peer: peer, Role: role, Address: address, Announced: upgraded}
	_, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_SetPayout{SetPayout: c}})
	return err
}

var peerID = regexp.MustCompile(`^[0-9a-f]{32}$`)

type peerRequest interface {
	request
	GetPeerId() string
}

// steer commits an admin's word on a peer, and acts on it.
func (l *Leader) steer(ctx context.Context, r peerRequest, what string, c *replicapb.Command) error {
	if !peerID.MatchString(r.GetPeerId()) {
		return invalid("peer_id", "must be 32 hexadecimal digits; assay worker list shows them")
	}
	_, err := l.applyOnce(ctx, r, c)
	if l.Fleet.Refresh(r.GetPeerId()); err == nil {
		l.Log.Warn("peer "+what, "peer", r.GetPeerId(), "by", gate.CallerOf(ctx).Name())
	}
	return err
}

// Ban shuts a key out, even one that has never been seen.
func (l *Leader) Ban(ctx context.Context, r *assayv1.BanPeerRequest) error {
	ban := &replicapb.Ban{Peer: r.GetPeerId(), Reason: cmp.Or(fleet.Printable(r.GetReason()), "no reason was given")}
	return l.steer(ctx, r, "banned", &replicapb.Command{Kind: &replicapb.Command_Ban{Ban: ban}})
}

// Unban undoes Ban.
func (l *Leader) Unban(ctx context.Context, r *assayv1.UnbanPeerRequest) error {
	return l.steer(ctx, r, "unbanned", &replicapb.Command{Kind: &replicapb.Command_Ban{Ban: &replicapb.Ban{Peer: r.GetPeerId()}}})
}

// Drain stops a peer's tasks, or starts them again.
func (l *Leader) Drain(ctx context.Context, r *assayv1.DrainPeerRequest) error {
	what := "drained"
	if r.GetUndo() {
		what = "undrained"
	}
	return l.steer(ctx, r, what, &replicapb.Command{Kind: &replicapb.Command_Drain{Drain: &replicapb.Drain{Peer: r.GetPeerId(), Drained: !r.GetUndo()}}})
}
