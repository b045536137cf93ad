package coordinator

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type workService struct {
	assayv1.UnimplementedWorkServiceServer
}

func (workService) Work(stream fleet.Stream) error {
	return leaderOf(stream.Context()).Fleet.Serve(stream)
}

type clusterService struct {
	assayv1.UnimplementedClusterServiceServer
	node *replica.Node
}

func (s clusterService) FindLeader(context.Context, *assayv1.FindLeaderRequest) (*assayv1.FindLeaderResponse, error) {
	reply := new(assayv1.FindLeaderResponse)
	if err := s.node.State.View(func(tx *state.Tx) { reply.ClusterId = tx.ClusterID() }); err != nil {
		return nil, err
	}
	if leader, _ := s.node.Leader(); reply.GetClusterId() != "" {
		reply.Leader = leader.Addr
	}
	for _, m := range s.node.Members {
		reply.Coordinators = append(reply.Coordinators, m.Addr)
	}
	return reply, nil
}

func (s clusterService) GetCluster(ctx context.Context, _ *assayv1.GetClusterRequest) (*assayv1.GetClusterResponse, error) {
	l := leaderOf(ctx)
	leader, _ := s.node.Leader()
	reply := &assayv1.GetClusterResponse{ClusterId: l.ClusterID, Leader: leader.Addr, Coordinators: s.coordinators(ctx)}
	peers := l.Fleet.Peers()
	err := s.node.State.View(func(tx *state.Tx) {
		jobs := tx.ActiveJobs()
		for _, record := range tx.Peers() {
			id := record.GetId()
			if peers[id] == nil {
				peers[id] = &assayv1.Peer{Id: id, Role: record.GetRole(), Status: "not connected"}
			}
			p := peers[id]
			p.Tasks, p.AuditsPassed, p.Verified = record.GetTasks(), record.GetAuditsPassed(), record.GetVerified()
			p.Pending, p.Earned, p.Forfeited = tx.Bond(id, jobs), tx.Earned(id), tx.Forfeited(id, jobs)
			if p.Banned, p.Convictions = record.GetBanned(), record.GetConvictions(); p.GetBanned() {
				p.Status = "banned"
			}
		}
	})
	for _, id := range slices.Sorted(maps.Keys(peers)) {
		peers[id].Reputation = reputation(peers[id])
		reply.Peers = append(reply.Peers, peers[id])
	}
	return reply, err
}

func reputation(p *assayv1.Peer) float64 {
	if p.GetBanned() {
		return 0
	}
	passed := float64(p.GetAuditsPassed() + p.GetVerified())
	return (passed + 1) / (passed + float64(p.GetConvictions()) + 2)
}

func (s clusterService) GetEvidence(_ context.Context, r *assayv1.GetEvidenceRequest) (*assayv1.GetEvidenceResponse, error) {
	reply := new(assayv1.GetEvidenceResponse)
	err := s.node.State.View(func(tx *state.Tx) { reply.Evidence = tx.Peer(r.GetPeerId()).GetEvidence() })
	if err == nil && reply.GetEvidence() == nil {
		err = status.Errorf(codes.NotFound, "%.64q has never been convicted", r.GetPeerId())
	}
	return reply, err
}

func (clusterService) PardonPeer(ctx context.Context, r *assayv1.PardonPeerRequest) (*assayv1.PardonPeerResponse, error) {
	returned, err := leaderOf(ctx).Pardon(r)
	return &assayv1.PardonPeerResponse{Returned: returned}, err
}

func (s clusterService) coordinators(ctx context.Context) (list []*assayv1.Coordinator) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var probes sync.WaitGroup
	defer probes.Wait()
	for _, m := range s.node.Members {
		c := &assayv1.Coordinator{Id: m.ID, Addr: m.Addr, Reachable: s.node.Is(m)}
		if list = append(list, c); !c.GetReachable() {
			probes.Go(func() {
				_, err := assayv1.NewClusterServiceClient(m.Conn).FindLeader(ctx, &assayv1.FindLeaderRequest{})
				c.Reachable = err == nil
			})
		}
	}
	return list
}
