package replica

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/sys/wait"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A service answers the calls that coordinators make to each other. The embedded blob store answers the calls about
// blobs.
type service struct {
	*blobs.Store
	node *Node
	// flags are the terms that this coordinator was started with.
	flags *assayv1.Terms
	replicapb.UnsafeReplicaServiceServer
}

// Service returns the gRPC service of this node. flags are the terms that the coordinator was started with.
func (n *Node) Service(flags *assayv1.Terms) replicapb.ReplicaServiceServer {
	return service{Store: n.Blobs, node: n, flags: flags}
}

// Describe implements replicapb.ReplicaServiceServer.
func (s service) Describe(context.Context, *replicapb.DescribeRequest) (*replicapb.DescribeResponse, error) {
	reply := &replicapb.DescribeResponse{Id: s.node.id, Logged: s.node.raft.LastIndex(), Version: state.Version}
	reply.Time, reply.Trouble, reply.Flags = timestamppb.Now(), s.node.Trouble(), s.flags
	reply.WriteTime, reply.Dashboard = durationpb.New(s.node.WriteTime()), s.node.Dashboard
	err := s.node.State.View(func(tx *state.Tx) { reply.ClusterId, reply.Applied = tx.ClusterID(), tx.Applied() })
	return reply, err
}

// CheckBook implements replicapb.ReplicaServiceServer.
func (s service) CheckBook(ctx context.Context, r *replicapb.CheckBookRequest) (*replicapb.CheckBookResponse, error) {
	for reply, caughtUp := new(replicapb.CheckBookResponse), false; ; {
		err := s.node.State.View(func(tx *state.Tx) {
			caughtUp = tx.Applied() >= max(r.GetApplied(), r.GetSummed())
			if !caughtUp {
				return
			}
			var postings uint64
			reply.Digest = tx.Book.Digest(r.GetPostings())
			postings, reply.Problems = tx.Book.Check()
			if tx.Applied() == r.GetApplied() && postings != r.GetPostings() {
				reply.Problems = append(reply.Problems,
					fmt.Sprintf("it has %d postings, where the leader has %d", postings, r.GetPostings()))
			}
		})
		if err != nil {
			return nil, err
		} else if caughtUp {
			reply.Sums, err = s.node.stateHashAt(ctx, r.GetSummed())
			return reply, err
		} else if err := wait.For(ctx, 50*time.Millisecond); err != nil {
			return nil, err
		}
	}
}
