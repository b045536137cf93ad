package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/client"
)

// ErrRefused means that a change to the Raft group's members is not safe, or not possible, at present.
var ErrRefused = errors.New("the group stays as it is")

// refuse returns ErrRefused with a reason.
func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}

func errNoMember(id string) error {
	return fmt.Errorf("coordinator %.64q: %w; assay cluster status lists them", id, state.ErrNotFound)
}

// describe asks a member to describe itself. It returns ErrRefused if the member does not answer, or answers under
// another id.
func describe(ctx context.Context, m raftgroup.Member) (*replicapb.DescribeResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	service := replicapb.NewReplicaServiceClient(m.Conn)
	d, err := service.Describe(ctx, new(replicapb.DescribeRequest), grpc.WaitForReady(true))
	if err != nil {
		return nil, refuse("%s does not answer at %s: %s", m.ID, m.Addr, status.Convert(err).Message())
	} else if d.GetId() != m.ID {
		return nil, refuse("the coordinator at %s is %s, not %s", m.Addr, d.GetId(), m.ID)
	}
	return d, nil
}

// Add brings a coordinator into the group. The newcomer gets its vote last, so the group keeps its majority even if the
// newcomer never catches up. A second call goes on from where the first stopped.
func (n *Node) Add(ctx context.Context, id, addr string) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	if n.addressBook.tls == nil && !client.OnLoopback(addr) {
		return refuse("%s is not on loopback, and this cluster has no encryption", addr)
	}
	before, known := n.member(id)
	m, err := n.addressBook.member(id, addr, false)
	switch {
	case err != nil:
		return refuse("%v", err)
	case n.retired(id):
		return refuse("%s has been removed, and its certificate is refused; assay cert add makes a new one", id)
	case known && before.Addr != addr:
		return refuse("%s is in it already, at %s; give the new coordinator an id of its own", id, before.Addr)
	case m.Addr != addr:
		return refuse("the leader's --peers has %s at %s; give the new coordinator an id of its own", id, m.Addr)
	case before.Votes:
		return nil
	case !known && slices.Contains(n.Addrs(), addr):
		return refuse("another of its coordinators has the address %s; remove that one first", addr)
	}
	var ours replicapb.DescribeResponse
	err = n.State.View(func(tx *state.Tx) { ours.ClusterId, ours.Applied = tx.ClusterID(), tx.Applied() })
	if err != nil {
		return err
	}
	theirs, err := describe(ctx, m)
	if err != nil {
		return err
	} else if !known && theirs.GetLogged() > 0 && theirs.GetClusterId() != ours.GetClusterId() {
		return refuse("%s has begun a group of its own; start it with --joining and an empty data directory", id)
	} else if why := n.Refusal(ctx, m); why != "" {
		return refuse("%s", why)
	}
	err = committed(n.raft.AddNonvoter(raft.ServerID(id), raft.ServerAddress(addr), 0, 0))
	for err == nil && theirs.GetApplied() < ours.GetApplied() {
		err = wait.For(ctx, 100*time.Millisecond)
		if err == nil {
			theirs, err = describe(ctx, m)
		}
	}
	if err == nil {
		m.Votes = true
		err = n.spreadAll(ctx, []raftgroup.Member{{ID: n.id, Votes: true}, m})
	}
	if err != nil {
		return err
	}
	n.log.Info("adding a coordinator", "id", id, "addr", addr)
	return committed(n.raft.AddVoter(raft.ServerID(id), raft.ServerAddress(addr), 0, 0))
}

// spreadAll has a majority of these members hold every blob that the state refers to. It returns ErrRefused if too few
// of them can.
func (n *Node) spreadAll(ctx context.Context, members []raftgroup.Member) error {
	err := n.Blobs.ReplicateAll(ctx, members)
	if errors.Is(err, blobs.ErrNoMajority) {
		return refuse("%v", err)
	}
	return err
}

// Remove takes a coordinator out of the group, unless the remaining coordinators could not go on. To remove itself, the
// leader hands over and returns raftgroup.ErrNotLeader, so that the caller asks the next leader.
func (n *Node) Remove(ctx context.Context, id string) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	if _, found := n.member(id); !found {
		return n.finishRemoval(id)
	}
	rest := slices.DeleteFunc(n.Members(), func(m raftgroup.Member) bool { return m.ID == id || !m.Votes })
	up := slices.DeleteFunc(slices.Clone(rest), func(m raftgroup.Member) bool { return n.checkVoter(ctx, m) != nil })
	if len(rest) == 0 {
		return refuse("%s is its only coordinator; add another first", id)
	} else if 2*len(up) <= len(rest) {
		return refuse("only %d of the other %d coordinators would be up, which is no majority; "+
			"remove those that are down first", len(up), len(rest))
	} else if id == n.id {
		return errors.Join(raftgroup.ErrNotLeader, n.HandOver(ctx, up[0].ID))
	} else if err := n.spreadAll(ctx, rest); err != nil {
		return err
	}
	n.log.Info("removing a coordinator", "id", id)
	if err := committed(n.raft.RemoveServer(raft.ServerID(id), 0, 0)); err != nil {
		return err
	}
	return n.retire(id)
}

// finishRemoval answers a request to remove a coordinator that is no member. The request succeeds if that coordinator
// was once a member, because a caller that lost the answer in a failover asks again.
func (n *Node) finishRemoval(id string) error {
	if n.retired(id) {
		return nil
	}
	servers, err := n.recordedMembers()
	if slices.ContainsFunc(servers, func(s raft.Server) bool { return string(s.ID) == id }) {
		return n.retire(id)
	}
	return cmp.Or(err, errNoMember(id))
}

// checkVoter returns ErrRefused for a member that is down, or that answers but takes no part in Raft.
func (n *Node) checkVoter(ctx context.Context, m raftgroup.Member) error {
	d, err := describe(ctx, m)
	if err != nil || n.Is(m) {
		return err
	} else if why := cmp.Or(n.Refusal(ctx, m), d.GetTrouble()); why != "" {
		return refuse("%s", why)
	}
	return nil
}
