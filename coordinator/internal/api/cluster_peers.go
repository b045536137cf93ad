package api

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
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

var peerID = regexp.MustCompile(`^[0-9a-f]{32}$`)

// GetEvidence returns the evidence of a peer's conviction, if the caller may see the job in which the peer cheated.
func (s clusterService) GetEvidence(
	ctx context.Context, r *assayv1.GetEvidenceRequest,
) (*assayv1.GetEvidenceResponse, error) {
	var (
		evidence *assayv1.Evidence
		job      *replicapb.Job
	)
	err := s.node.State.View(func(tx *state.Tx) {
		evidence = tx.Peer(r.GetPeerId()).GetEvidence()
		job = tx.Job(evidence.GetTask().GetJobId())
	})
	switch {
	case err != nil:
		return nil, err
	case evidence == nil:
		return nil, status.Errorf(codes.NotFound, "%.64q has never been convicted", r.GetPeerId())
	case !gate.CallerOf(ctx).Sees(job):
		return nil, status.Error(codes.PermissionDenied,
			"the evidence is from another account's job, so only its owner or an admin may see it")
	}
	return &assayv1.GetEvidenceResponse{Evidence: evidence}, nil
}

// GetPeerEarnings shows an admin the first page of a peer's earnings, and why they have not been paid out.
func (s clusterService) GetPeerEarnings(
	ctx context.Context, r *assayv1.GetPeerEarningsRequest,
) (*assayv1.GetPeerEarningsResponse, error) {
	reply := new(assayv1.GetPeerEarningsResponse)
	return reply, s.node.State.View(func(tx *state.Tx) {
		reply.Earnings, _ = earningsPage(tx, r.GetPeerId(), "")
		reply.Balances = balancesOf(leaderOf(ctx), tx, r.GetPeerId())
		reply.WhyUnpaid = reply.GetBalances().GetWhyUnpaid()
	})
}

// PardonPeer lifts the ban of a convicted peer, and returns the piconero that the peer got back.
func (clusterService) PardonPeer(
	ctx context.Context, r *assayv1.PardonPeerRequest,
) (*assayv1.PardonPeerResponse, error) {
	const maxIDBytes = 64 // keeps a request from putting much into the Raft log
	if len(r.GetPeerId()) > maxIDBytes {
		return nil, invalid("peer_id", "is too long to be a peer's")
	}
	reply, pardon := new(assayv1.PardonPeerResponse), &replicapb.Pardon{Peer: r.GetPeerId()}
	return reply, leaderOf(ctx).Pardon(r.GetPeerId(), func() (err error) {
		reply.Returned, err = transferOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Pardon{Pardon: pardon}})
		return err
	})
}

// BanPeer shuts a key out of the cluster, even a key that the cluster has never seen.
func (clusterService) BanPeer(ctx context.Context, r *assayv1.BanPeerRequest) (*assayv1.BanPeerResponse, error) {
	ban := &replicapb.Ban{Peer: r.GetPeerId(), Reason: cmp.Or(fleet.Printable(r.GetReason()), "no reason was given")}
	err := changePeer(ctx, r, "banned", &replicapb.Command{Kind: &replicapb.Command_Ban{Ban: ban}})
	return &assayv1.BanPeerResponse{}, err
}

// UnbanPeer lifts a ban that an admin has made with BanPeer.
func (clusterService) UnbanPeer(ctx context.Context, r *assayv1.UnbanPeerRequest) (*assayv1.UnbanPeerResponse, error) {
	unban := &replicapb.Ban{Peer: r.GetPeerId()} // a Ban command without a reason lifts the ban
	err := changePeer(ctx, r, "unbanned", &replicapb.Command{Kind: &replicapb.Command_Ban{Ban: unban}})
	return &assayv1.UnbanPeerResponse{}, err
}

// DrainPeer stops giving new tasks to a peer. If the request says undo, the peer gets tasks again.
func (clusterService) DrainPeer(ctx context.Context, r *assayv1.DrainPeerRequest) (*assayv1.DrainPeerResponse, error) {
	change := "drained"
	if r.GetUndo() {
		change = "undrained"
	}
	drain := &replicapb.Drain{Peer: r.GetPeerId(), Drained: !r.GetUndo()}
	err := changePeer(ctx, r, change, &replicapb.Command{Kind: &replicapb.Command_Drain{Drain: drain}})
	return &assayv1.DrainPeerResponse{}, err
}

// A peerRequest is an admin's request to change one peer's record.
type peerRequest interface {
	request
	GetPeerId() string
}

// changePeer commits an admin's change to a peer's record, has the fleet act on the new record, and logs the change.
func changePeer(ctx context.Context, r peerRequest, change string, c *replicapb.Command) error {
	if !peerID.MatchString(r.GetPeerId()) {
		return invalid("peer_id", "must be 32 hexadecimal digits; assay worker list shows them")
	}
	l := leaderOf(ctx)
	_, err := applyOnce(ctx, r, c)
	l.Fleet.Refresh(r.GetPeerId())
	if err == nil {
		l.Log.Warn("peer "+change, "peer", r.GetPeerId(), "by", gate.CallerOf(ctx).Name())
	}
	return err
}
