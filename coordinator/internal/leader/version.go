package leader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/sys/wait"
)

// describePatience is how long a leader waits for another coordinator to describe itself.
const describePatience = 2 * time.Second

// describe asks a coordinator of the group who it is.
func (l *Leader) describe(m raftgroup.Member) (*replicapb.DescribeResponse, error) {
	ctx, cancel := context.WithTimeout(l.Term, describePatience)
	defer cancel()
	return replicapb.NewReplicaServiceClient(m.Conn).Describe(ctx, new(replicapb.DescribeRequest))
}

func (l *Leader) raiseVersion() error {
	raise := &replicapb.RaiseVersion{Version: state.Version}
	_, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_RaiseVersion{RaiseVersion: raise}})
	return err
}

// raiseVersionOfNewCluster gives a cluster that is about to be founded the version of this release.
func (l *Leader) raiseVersionOfNewCluster() error {
	var founded bool
	err := l.Node.State.View(func(tx *state.Tx) { founded = tx.ClusterID() != "" })
	if err != nil || founded {
		return err
	}
	return l.raiseVersion()
}

// upgraded reports whether the cluster has the version of this release.
func (l *Leader) upgraded() bool {
	var version uint32
	if err := l.Node.State.View(func(tx *state.Tx) { version = tx.Version() }); err != nil {
		l.Log.Error("cannot read the cluster's version", "error", err)
	}
	return version == state.Version
}

// finishUpgrade raises the cluster's version if every coordinator knows it. Otherwise it names those that do not.
func (l *Leader) finishUpgrade() error {
	if l.upgraded() {
		return nil
	}
	var behind []error
	for _, m := range l.Node.Members() {
		if l.Node.Is(m) {
			continue
		}
		description, err := l.describe(m)
		if err != nil {
			behind = append(behind, fmt.Errorf("coordinator %s does not answer", m.ID))
		} else if description.GetVersion() < state.Version {
			behind = append(behind, fmt.Errorf("coordinator %s runs an older release", m.ID))
		}
	}
	if len(behind) > 0 {
		return errors.Join(behind...)
	}
	l.Log.Info("every coordinator is upgraded, so the cluster's version rises", "version", state.Version)
	return l.raiseVersion()
}

// awaitUpgrade raises the cluster's version as soon as every coordinator knows it.
func (l *Leader) awaitUpgrade() {
	for l.finishUpgrade() != nil {
		if wait.For(l.Term, retryPause) != nil {
			return
		}
	}
}

// RequireUpgrade returns the error for a request that coordinators of an older release would apply differently.
// It returns nil once the cluster has the version of this release.
func (l *Leader) RequireUpgrade(request string) error {
	err := l.finishUpgrade()
	if err == nil || errors.Is(err, raftgroup.ErrNotLeader) {
		return err
	}
	return status.Errorf(codes.FailedPrecondition,
		"%s must wait until the cluster's upgrade is finished: %v; upgrade or remove that coordinator", request, err)
}

// tick keeps deadlines running for as long as this leader can commit.
func (l *Leader) tick() {
	for wait.For(l.Term, state.TickInterval) == nil {
		if !l.upgraded() {
			continue
		}
		_, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_Tick{Tick: new(replicapb.Tick)}})
		if err != nil && l.Term.Err() == nil {
			l.Log.Warn("cannot record that the cluster is serving", "error", err)
		}
	}
}
