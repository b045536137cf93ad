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

// describe asks another coordinator for its version and its flags.
func (l *Leader) describe(m raftgroup.Member) (*replicapb.DescribeResponse, error) {
	ctx, cancel := context.WithTimeout(l.Term, describePatience)
	defer cancel()
	return replicapb.NewReplicaServiceClient(m.Conn).Describe(ctx, new(replicapb.DescribeRequest))
}

// raiseVersion commits the command that gives the cluster the version of this release.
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

// clusterVersion returns the version of the cluster, or 0 if the state cannot be read.
func (l *Leader) clusterVersion() (version uint32) {
	if err := l.Node.State.View(func(tx *state.Tx) { version = tx.Version() }); err != nil {
		l.Log.Error("cannot read the cluster's version", "error", err)
	}
	return version
}

// finishUpgrade raises the cluster's version to that of this release, if every coordinator supports it. Otherwise it
// returns an error that names the coordinators which hold the upgrade up.
func (l *Leader) finishUpgrade() error {
	if l.clusterVersion() == state.Version {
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

// awaitUpgrade tries to finish the cluster's upgrade at intervals, until it succeeds or the term ends.
func (l *Leader) awaitUpgrade() {
	for l.finishUpgrade() != nil {
		if wait.For(l.Term, retryPause) != nil {
			return
		}
	}
}

// RequireUpgrade returns an error until the cluster has the version of this release. Call it before a request that a
// coordinator of an older release would apply differently. The error names that request by the given words.
func (l *Leader) RequireUpgrade(request string) error {
	err := l.finishUpgrade()
	if err == nil || errors.Is(err, raftgroup.ErrNotLeader) {
		return err
	}
	return status.Errorf(codes.FailedPrecondition,
		"%s must wait until the cluster's upgrade is finished: %v; upgrade or remove that coordinator", request, err)
}

// tick commits an empty command at intervals until the term ends. The ticks record that the cluster is serving, since
// deadlines count only such time.
func (l *Leader) tick() {
	for wait.For(l.Term, state.TickInterval) == nil {
		if l.clusterVersion() < 2 {
			continue
		}
		_, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_Tick{Tick: new(replicapb.Tick)}})
		if err != nil && l.Term.Err() == nil {
			l.Log.Warn("cannot record that the cluster is serving", "error", err)
		}
	}
}
