package state

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
)

// Raft tells histories apart by term and index, but a group that has been rolled back uses the same terms and indexes a
// second time. So the state keeps its own lineage: a list of epochs, each written by one leader. A leader remembers all
// that it has written, so two states in the same epoch can differ only in how far they have come.

// epochPrefix, followed by the index of an epoch's first command, is a key in the meta bucket.
const epochPrefix = "epoch/"

// noteTerm records an epoch if the command that is being applied is a leader's first.
func (tx *Tx) noteTerm(c *replicapb.Command) {
	if tx.Version() > 1 && (c.GetFound() != nil || c.GetRaiseVersion() != nil) {
		tx.beginEpoch(false)
	}
}

func (tx *Tx) beginEpoch(restored bool) {
	epoch := &replicapb.Epoch{Index: tx.index, Time: tx.now.UnixNano(), After: tx.Applied(), Restored: restored}
	tx.put(metaBucket, epochPrefix+numberKey(tx.index), epoch)
}

// BeginHistory applies Restored at an index, as the start of a new history. It reaches the other replicas as a
// snapshot, so it may write what version 1 of the cluster would not. A Restored in the log only holds the payouts.
func (s *Store) BeginHistory(index uint64, now time.Time) error {
	command := &replicapb.Command{Kind: &replicapb.Command_Restored{Restored: new(replicapb.Restored)}}
	command.Time = timestamppb.New(now)
	return s.advance(index, func(tx *Tx) {
		tx.apply(command)
		tx.beginEpoch(true)
	})
}

// epochsAround returns the epoch to which a log index belongs, and all later epochs, the latest first.
func (tx *Tx) epochsAround(index uint64) (own *replicapb.Epoch, later []*replicapb.Epoch) {
	for _, value := range tx.backward(metaBucket, epochPrefix, "") {
		epoch := decode[replicapb.Epoch](tx, value)
		if epoch.GetIndex() <= index {
			return epoch, later
		}
		later = append(later, epoch)
	}
	return nil, later
}

// Position returns the point in its cluster's history that the state has reached.
func (tx *Tx) Position() *replicapb.Position {
	epoch, _ := tx.epochsAround(tx.Applied())
	return &replicapb.Position{ClusterId: tx.ClusterID(), Applied: tx.Applied(), Epoch: epoch}
}

// Includes reports whether the state has passed through a position, and so has every command that led there.
func (tx *Tx) Includes(p *replicapb.Position) bool {
	if p.GetApplied() > tx.Applied() || p.GetClusterId() != "" && p.GetClusterId() != tx.ClusterID() {
		return false
	}
	epoch, later := tx.epochsAround(p.GetApplied())
	if len(later) > 0 && p.GetApplied() > later[len(later)-1].GetAfter() {
		return false
	}
	return proto.Equal(epoch, p.GetEpoch())
}

// RestoredSince reports whether the cluster has been restored after the command with this index.
func (tx *Tx) RestoredSince(index uint64) bool {
	_, later := tx.epochsAround(index)
	for _, epoch := range later {
		if epoch.GetRestored() {
			return true
		}
	}
	return false
}

// Position returns how far the state has come, and in which epoch.
func (s *Store) Position() (position *replicapb.Position, err error) {
	err = s.View(func(tx *Tx) { position = tx.Position() })
	return position, err
}
