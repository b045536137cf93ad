package api

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type clusterService struct {
	assayv1.UnimplementedClusterServiceServer
	node *replica.Node
}

func (s clusterService) FindLeader(context.Context, *assayv1.FindLeaderRequest) (*assayv1.FindLeaderResponse, error) {
	reply := &assayv1.FindLeaderResponse{Coordinators: s.node.Addrs()}
	if err := s.node.State.View(func(tx *state.Tx) { reply.ClusterId = tx.ClusterID() }); err != nil {
		return nil, err
	}
	if leader, _ := s.node.Leader(); reply.GetClusterId() != "" {
		reply.Leader = leader.Addr
	}
	return reply, nil
}

func (s clusterService) GetCluster(ctx context.Context, _ *assayv1.GetClusterRequest) (*assayv1.GetClusterResponse, error) {
	l := leaderOf(ctx)
	leader, _ := s.node.Leader()
	reply := &assayv1.GetClusterResponse{ClusterId: l.ClusterID, Leader: leader.Addr, Coordinators: s.coordinators(ctx)}
	reply.BucketTrouble = s.node.Blobs.BucketTrouble()
	var records []*replicapb.Peer
	if err := s.node.State.View(func(tx *state.Tx) { records = tx.Peers() }); err != nil {
		return nil, err
	}
	// Those that have done least make way, so that registrations cannot swell the reply.
	const maxRecords = 8192
	slices.SortStableFunc(records, func(a, b *replicapb.Peer) int {
		return cmp.Compare(b.GetTasks()+b.GetVerified(), a.GetTasks()+a.GetVerified())
	})
	peers := l.Fleet.Peers(records[:min(len(records), maxRecords)])
	return reply, s.node.State.View(func(tx *state.Tx) {
		reply.Treasury = l.Treasurer.Status(tx, gate.CallerOf(ctx).Admin)
		for _, id := range slices.Sorted(maps.Keys(peers)) {
			p := peers[id]
			if reply.Peers = append(reply.Peers, p); gate.CallerOf(ctx).Admin {
				record := tx.Peer(id)
				p.Pending, p.Forfeited = tx.Pending(id), tx.Forfeited(id)
				p.Earned = tx.Book.Balance(state.Earned(id)) + record.GetPaid() + record.GetPayoutFees()
				p.Stake = tx.Book.Balance(state.Stake(id)) + tx.Book.Balance(state.Unbonding(id))
			} else {
				p.PayoutAddress, p.Subnet = "", ""
			}
		}
	})
}

func (s clusterService) GetEvidence(ctx context.Context, r *assayv1.GetEvidenceRequest) (*assayv1.GetEvidenceResponse, error) {
	var (
		evidence *assayv1.Evidence
		job      *replicapb.Job
	)
	switch err := s.node.State.View(func(tx *state.Tx) {
		evidence = tx.Peer(r.GetPeerId()).GetEvidence()
		job = tx.Job(evidence.GetTask().GetJobId())
	}); {
	case err != nil:
		return nil, err
	case evidence == nil:
		return nil, status.Errorf(codes.NotFound, "%.64q has never been convicted", r.GetPeerId())
	case !gate.CallerOf(ctx).Sees(job):
		return nil, status.Error(codes.PermissionDenied, "the evidence is from another account's job, so only its owner or an admin may see it")
	}
	return &assayv1.GetEvidenceResponse{Evidence: evidence}, nil
}

func (s clusterService) GetPeerEarnings(ctx context.Context, r *assayv1.GetPeerEarningsRequest) (*assayv1.GetPeerEarningsResponse, error) {
	reply := new(assayv1.GetPeerEarningsResponse)
	return reply, s.node.State.View(func(tx *state.Tx) {
		reply.Earnings, _ = earningsPage(tx, r.GetPeerId(), "")
		reply.WhyUnpaid = leaderOf(ctx).Treasurer.WhyUnpaid(tx, state.Earned(r.GetPeerId()))
	})
}

func (clusterService) PardonPeer(ctx context.Context, r *assayv1.PardonPeerRequest) (*assayv1.PardonPeerResponse, error) {
	returned, err := leaderOf(ctx).Pardon(ctx, r)
	return &assayv1.PardonPeerResponse{Returned: returned}, err
}

func (clusterService) BanPeer(ctx context.Context, r *assayv1.BanPeerRequest) (*assayv1.BanPeerResponse, error) {
	return &assayv1.BanPeerResponse{}, leaderOf(ctx).Ban(ctx, r)
}

func (clusterService) UnbanPeer(ctx context.Context, r *assayv1.UnbanPeerRequest) (*assayv1.UnbanPeerResponse, error) {
	return &assayv1.UnbanPeerResponse{}, leaderOf(ctx).Unban(ctx, r)
}

func (clusterService) DrainPeer(ctx context.Context, r *assayv1.DrainPeerRequest) (*assayv1.DrainPeerResponse, error) {
	return &assayv1.DrainPeerResponse{}, leaderOf(ctx).Drain(ctx, r)
}
