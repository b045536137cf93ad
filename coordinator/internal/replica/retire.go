package replica

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/assay/assay/coordinator/internal/datadir"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/sys/wait"
)

// retired reports whether the coordinator with this id has been removed, so that its certificate counts for nothing.
func (n *Node) retired(id string) (retired bool) {
	err := n.State.View(func(tx *state.Tx) { retired = tx.Retired(id) })
	return retired || err != nil
}

// retire has every coordinator refuse the certificate of a coordinator that has left the group. It does nothing without
// TLS, or before the cluster's upgrade is finished.
func (n *Node) retire(id string) error {
	if _, member := n.member(id); member || n.addressBook.tls == nil || !n.upgraded() || n.retired(id) {
		return nil
	}
	n.log.Info("refusing the certificate of a removed coordinator from now on", "id", id)
	_, err := n.Apply(&replicapb.Command{Kind: &replicapb.Command_Retire{Retire: &replicapb.Retire{Coordinator: id}}})
	return err
}

// retireFormerMembers retires the coordinators that were removed before the cluster's upgrade, or whose removal a
// failover cut short. It returns when that is done, or when the term ends.
func (n *Node) retireFormerMembers(term context.Context) {
	for n.addressBook.tls != nil && wait.For(term, time.Second) == nil {
		if n.upgraded() && n.retireFromLog() == nil {
			return
		}
	}
}

// retireFromLog retires every coordinator that a snapshot or a log entry lists as a member, and that is no longer a
// member.
func (n *Node) retireFromLog() error {
	servers, err := n.recordedMembers()
	n.changing.Lock()
	defer n.changing.Unlock()
	for _, s := range servers {
		err = errors.Join(err, n.retire(string(s.ID)))
	}
	return err
}

// recordedMembers returns every coordinator that a snapshot or a log entry lists as a member, perhaps many times over.
func (n *Node) recordedMembers() (servers []raft.Server, err error) {
	snapshots, err := n.directory.Snapshots.List()
	if err != nil {
		return nil, err
	}
	for _, s := range snapshots {
		servers = append(servers, s.Configuration.Servers...)
	}
	err = datadir.EachEntry(n.directory.Log, 0, func(entry *raft.Log) error {
		if entry.Type == raft.LogConfiguration {
			servers = append(servers, raft.DecodeConfiguration(entry.Data).Servers...)
		}
		return nil
	})
	return servers, err
}
