package replica

import (
	"context"
	"errors"

	"github.com/hashicorp/raft"

	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/internal/sys/wait"
)

var errStuckHandover = errors.New("an interrupted handover keeps this coordinator from leading; start it again")

// HandOver has another member call an election, which that member is first in line to win. It returns
// raftgroup.ErrNotLeader once it has tried to hand over.
func (n *Node) HandOver(ctx context.Context, id string) error {
	m, found := n.member(id)
	switch {
	case !found:
		return errNoMember(id)
	case n.Is(m):
		return nil
	case !m.Votes:
		return refuse("%s is still being added", id)
	}
	if err := n.checkVoter(ctx, m); err != nil {
		return err
	}
	n.log.Info("handing over", "to", id)
	transfer := n.raft.LeadershipTransferToServer(raft.ServerID(id), raft.ServerAddress(m.Addr))
	return errors.Join(raftgroup.ErrNotLeader, transfer.Error())
}

// applyEarlierEntries waits until a new leader has applied the entries of earlier terms, and reports whether it has.
//
// If a leader is deposed during a repeated handover to a member that has stalled, hashicorp/raft may never end the
// handover. Elected again, that node would keep its office and refuse every command. Only a restart clears that state,
// so the node reports itself as broken, and another member takes over.
func (n *Node) applyEarlierEntries(ctx context.Context) bool {
	// A sound handover ends within two of Raft's timeouts, and the time that one call takes to fail. The loop counts
	// attempts and not time, since this process may be frozen for a while.
	for range 12 * n.elector.raftTimeout() / pollInterval {
		if err := n.raft.Barrier(0).Error(); !errors.Is(err, raft.ErrLeadershipTransferInProgress) {
			return err == nil
		} else if wait.For(ctx, pollInterval) != nil {
			return false
		}
	}
	n.broken(errStuckHandover)
	return false
}
