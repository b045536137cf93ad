package leader

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/coordinator/internal/tensors"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
)

const (
	// A job keeps the weights of so many rounds for their audits before training waits. It keeps fewer if the leader's
	// disk has no room for the most.
	leastAwaited, mostAwaited = 1, 16
	// threadRate is the operations a second that each of the leader's threads is taken to reach.
	threadRate = 1e10
	// smallShare is the part of RefereeTime within which the leader's CPU must finish a task, for the leader to confirm
	// what a referee's GPU has found. The job waits meanwhile.
	smallShare = 10
)

// The needs of a job are what it takes of the leader. Sizes are in bytes.
type needs struct {
	// memory covers the training state, the resident tensors, and a task in the leader's child process. The base of a
	// pretrained model does not count, since the child maps it from a file.
	memory, resident int64
	disk             int64
	awaited          int
	cpuTime          time.Duration // of the job's largest task
}

func (l *Leader) needsOf(job *training.Job) needs {
	n := needs{awaited: mostAwaited}
	var updates int64
	var operations uint64
	for _, t := range append(job.Round(0, 0), job.Evaluation()...) {
		updates, operations = updates+4*int64(job.UpdateSize(t)), max(operations, job.Operations(t))
	}
	weights, delta := 4*int64(job.Model.Size()), 4*int64(job.ChangeSize())
	// Backup workers may double a round's updates. The weights are those of the next, the present and the last round,
	// those of late workers, and the size of one more for the model deltas.
	ownWeights := 3 + fleet.LingeringWeights + 1
	if job.KeepBest { // the kept weights are tested
		ownWeights++
	}
	all := func() int64 { return 2*updates + int64(ownWeights+n.awaited)*(weights+delta) + job.CheckpointBytes() }
	for n.awaited > leastAwaited && all() > l.disk.Largest() {
		n.awaited--
	}
	n.disk, n.resident = all(), min(all(), tensors.MostResident)
	if n.disk == n.resident && job.CheckpointBytes() <= tensors.LargestResident {
		n.disk = 0
	}
	child := 2*weights + int64(job.TaskBytes()) + min(job.Data.Bytes(), dataset.ReaderCacheBytes)
	n.memory = job.StepBytes() + n.resident + child
	const longest = 1000 * time.Hour
	seconds := float64(operations) / threadRate / float64(l.Threads)
	n.cpuTime = time.Duration(min(seconds, longest.Seconds()) * float64(time.Second))
	return n
}

// peerMemoryOf estimates the bytes that a job takes on a peer: one task's tensors, the cache of shards, three sets of
// weights (the starting, the present and the next), and a second update.
func peerMemoryOf(job *training.Job) uint64 {
	return uint64(4*job.Model.Size()*4+job.TaskBytes()) + uint64(min(job.Data.Bytes(), dataset.ReaderCacheBytes))
}

// canReferee reports whether the leader's child process checks a job's tasks in time.
func (l *Leader) canReferee(n needs) bool { return l.CUDA.Enabled || n.cpuTime <= l.RefereeTime }

// hasReferee reports whether a referee has registered and is not shut out, whether or not it is connected.
func (l *Leader) hasReferee() (has bool) {
	if err := l.Node.State.View(func(tx *state.Tx) {
		has = slices.ContainsFunc(tx.Peers(), func(p *replicapb.Peer) bool {
			return p.GetReferee() && !p.GetDrained() && state.Shutout(p) == ""
		})
	}); err != nil {
		l.Log.Error("cannot read the peers", "error", err)
	}
	return has
}

// CheckFits returns a *jobspec.Error if the leader could never run a job.
func (l *Leader) CheckFits(job *training.Job) error {
	n := l.needsOf(job)
	if err := l.Memory.Check(n.memory); err != nil {
		return &jobspec.Error{Field: "model", Problem: strings.TrimPrefix(err.Error(), "this ")}
	} else if n.disk > l.disk.Largest() {
		return &jobspec.Error{Field: "model", Problem: fmt.Sprintf(
			"takes %d MiB of the leader's disk with %d slots, and the coordinators' --spill-disk has room for %d; "+
				"make it smaller, or raise that", n.disk>>20, job.Slots, l.disk.Largest()>>20)}
	}
	return nil
}

// CheckRefereed returns a *jobspec.Error if nobody could referee a job's tasks in time.
func (l *Leader) CheckRefereed(job *training.Job) error {
	if n := l.needsOf(job); !l.canReferee(n) && !l.hasReferee() {
		return &jobspec.Error{Field: "model", Problem: fmt.Sprintf(
			"has tasks that take the leader about %v to check, its --referee-time is %v, and the cluster has no "+
				"referee; make batch_size or local.steps smaller, "+
				"or have the operator add one with assay invite referee",
			max(n.cpuTime.Round(time.Second), time.Second), l.RefereeTime)}
	}
	return nil
}
