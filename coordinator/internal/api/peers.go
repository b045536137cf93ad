package api

import (
	"cmp"
	"context"
	"regexp"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

var peerID = regexp.MustCompile(`^[0-9a-f]{32}$`)

type peerRequest interface {
	request
	GetPeerId() string
}

// steer commits an admin's word on a peer, and acts on it.
func (l leading) steer(ctx context.Context, r peerRequest, what string, c *replicapb.Command) error {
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
func (l leading) Ban(ctx context.Context, r *assayv1.BanPeerRequest) error {
	ban := &replicapb.Ban{Peer: r.GetPeerId(), Reason: cmp.Or(fleet.Printable(r.GetReason()), "no reason was given")}
	return l.steer(ctx, r, "banned", &replicapb.Command{Kind: &replicapb.Command_Ban{Ban: ban}})
}

// Unban undoes Ban.
func (l leading) Unban(ctx context.Context, r *assayv1.UnbanPeerRequest) error {
	return l.steer(ctx, r, "unbanned", &replicapb.Command{Kind: &replicapb.Command_Ban{Ban: &replicapb.Ban{Peer: r.GetPeerId()}}})
}

// Drain stops a peer's tasks, or starts them again.
func (l leading) Drain(ctx context.Context, r *assayv1.DrainPeerRequest) error {
	what := "drained"
	if r.GetUndo() {
		what = "undrained"
	}
	return l.steer(ctx, r, what, &replicapb.Command{Kind: &replicapb.Command_Drain{Drain: &replicapb.Drain{Peer: r.GetPeerId(), Drained: !r.GetUndo()}}})
}

// Pardon lifts a conviction's ban, and returns the piconero that the peer got back.
func (l leading) Pardon(ctx context.Context, r *assayv1.PardonPeerRequest) (uint64, error) {
	if len(r.GetPeerId()) > maxIDBytes {
		return 0, invalid("peer_id", "is too long to be a peer's")
	}
	var returned uint64
	err := l.Leader.Pardon(r.GetPeerId(), func() (err error) {
		returned, err = l.moveOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Pardon{Pardon: &replicapb.Pardon{Peer: r.GetPeerId()}}})
		return err
	})
	return returned, err
}
