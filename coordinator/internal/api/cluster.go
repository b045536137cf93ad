package api

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/leader"
	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// probePatience is how long the leader waits for another coordinator to describe itself.
const probePatience = time.Second

// clusterService serves the RPCs on the cluster's status and on its peers.
type clusterService struct {
	assayv1.UnimplementedClusterServiceServer
	node *replica.Node
}

// FindLeader returns the addresses of the coordinators and of their leader. The coordinator that was called answers by
// itself, and names no leader until the cluster has been founded.
func (s clusterService) FindLeader(context.Context, *assayv1.FindLeaderRequest) (*assayv1.FindLeaderResponse, error) {
	reply := &assayv1.FindLeaderResponse{Coordinators: s.node.Addrs()}
	if err := s.node.State.View(func(tx *state.Tx) { reply.ClusterId = tx.ClusterID() }); err != nil {
		return nil, err
	}
	if reply.GetClusterId() != "" {
		member, _ := s.node.Leader()
		reply.Leader = member.Addr
	}
	return reply, nil
}

// GetCluster returns the status of the coordinators, the treasury and the peers. Only an admin sees a peer's money,
// payout address, subnet and reason for a ban, and the last backup and the referees' queues.
func (s clusterService) GetCluster(
	ctx context.Context, r *assayv1.GetClusterRequest,
) (*assayv1.GetClusterResponse, error) {
	l, admin := leaderOf(ctx), gate.CallerOf(ctx).Admin
	member, _ := s.node.Leader()
	reply := &assayv1.GetClusterResponse{
		ClusterId:     l.ClusterID,
		Leader:        member.Addr,
		Coordinators:  s.coordinators(ctx),
		BucketTrouble: s.node.Blobs.BucketTrouble(),
	}
	if admin {
		if err := describeUpkeep(l, reply); err != nil {
			return nil, err
		}
	}
	if r.GetWithoutPeers() {
		return reply, s.node.State.View(func(tx *state.Tx) { reply.Treasury = l.Treasurer.Status(tx, admin) })
	}
	var records []*replicapb.Peer
	if err := s.node.State.View(func(tx *state.Tx) { records = tx.Peers() }); err != nil {
		return nil, err
	}
	// The peers that have done the least work are left out first, so that registrations cannot swell the reply.
	const maxRecords = 8192
	slices.SortStableFunc(records, func(a, b *replicapb.Peer) int {
		return cmp.Compare(b.GetTasks()+b.GetVerified(), a.GetTasks()+a.GetVerified())
	})
	peers := l.Fleet.Peers(records[:min(len(records), maxRecords)])
	return reply, s.node.State.View(func(tx *state.Tx) {
		reply.Treasury = l.Treasurer.Status(tx, admin)
		for _, id := range slices.Sorted(maps.Keys(peers)) {
			p, record := peers[id], tx.Peer(id)
			p.Referee, p.ProbationTasks = record.GetReferee(), probationTasks(record, l.Secured)
			if admin {
				p.Pending, p.Forfeited = tx.Pending(id), tx.Forfeited(id)
				p.Earned, _ = tx.LifetimeEarnings(id)
				p.Stake = tx.Book.Balance(state.Stake(id)) + tx.Book.Balance(state.Unbonding(id))
			} else {
				p.PayoutAddress, p.Subnet, p.BanReason = "", "", ""
			}
			reply.Peers = append(reply.Peers, p)
		}
	})
}

// describeUpkeep adds the time of the last backup and the referees' queues to the cluster's status.
func describeUpkeep(l *leader.Leader, reply *assayv1.GetClusterResponse) error {
	var jobs []*replicapb.Job
	err := l.Node.State.View(func(tx *state.Tx) { reply.LastBackupTime, jobs = tx.LastBackup(), tx.ActiveJobs() })
	for _, record := range jobs {
		job := record.GetStatus()
		if tasks := l.RefereeQueue(job.GetId()); tasks > 0 {
			reply.RefereeQueues = append(reply.RefereeQueues, &assayv1.RefereeQueue{
				JobId: job.GetId(), JobName: fleet.Printable(job.GetSpec().GetName()), Tasks: uint32(tasks),
			})
		}
	}
	slices.SortStableFunc(reply.GetRefereeQueues(), func(a, b *assayv1.RefereeQueue) int {
		return cmp.Compare(b.GetTasks(), a.GetTasks())
	})
	return err
}

// coordinators probes all members of the Raft group at once, and returns the status of each.
func (s clusterService) coordinators(ctx context.Context) []*assayv1.Coordinator {
	members := s.node.Members()
	list := make([]*assayv1.Coordinator, len(members))
	var probes sync.WaitGroup
	for i, m := range members {
		probes.Go(func() { list[i] = probe(ctx, s.node, m) })
	}
	probes.Wait()
	return list
}

// probe finds out whether a member of the Raft group is reachable, what troubles it, and how far off its clock is.
func probe(ctx context.Context, node *replica.Node, m raftgroup.Member) *assayv1.Coordinator {
	c := &assayv1.Coordinator{Id: m.ID, Addr: m.Addr, Joining: !m.Votes}
	if node.Is(m) {
		c.Reachable, c.ClockSkew, c.WriteTime = true, durationpb.New(0), durationpb.New(node.WriteTime())
		c.Dashboard = node.Dashboard
		return c
	}
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	asked := time.Now()
	description, err := replicapb.NewReplicaServiceClient(m.Conn).Describe(ctx, new(replicapb.DescribeRequest))
	if err != nil {
		return c
	}
	c.Reachable, c.ClockSkew = true, clockSkew(description, asked, time.Now())
	c.Trouble, c.WriteTime = cmp.Or(node.Refusal(ctx, m), description.GetTrouble()), description.GetWriteTime()
	c.Dashboard = description.GetDashboard()
	return c
}

// clockSkew returns how far another coordinator's clock is ahead of ours, or nil if its description has no time. The
// other coordinator is assumed to have read its clock halfway between the question and the answer.
func clockSkew(description *replicapb.DescribeResponse, asked, answered time.Time) *durationpb.Duration {
	if description.GetTime() == nil {
		return nil
	}
	halfway := asked.Add(answered.Sub(asked) / 2)
	return durationpb.New(description.GetTime().AsTime().Sub(halfway).Round(time.Second))
}
