package coordinator

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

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
			p.Pending, p.Earned = tx.Bond(id, jobs), tx.Earned(id)
			if p.Banned = record.GetEvidence() != nil; p.GetBanned() {
				p.Status = "banned"
			}
		}
	})
	for _, id := range slices.Sorted(maps.Keys(peers)) {
		reply.Peers = append(reply.Peers, peers[id])
	}
	return reply, err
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
