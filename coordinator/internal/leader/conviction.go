package leader

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
)

// convict commits the one Raft entry that bans a cheat, stores the evidence, and rewinds the jobs that the cheat has
// worked on.
func (l *Leader) convict(e *jobrun.Convict) error {
	l.convicting.Lock()
	defer l.convicting.Unlock()
	c := proto.CloneOf(e.Command)
	if e.Signed.Before(l.pardoned[c.GetPeer()]) {
		// Since it signed, the peer has been convicted, which undid this task too, and then pardoned.
		return nil
	}
	// The cheat is shut out first, so that the list of its jobs cannot grow.
	l.Fleet.Convict(c.GetPeer())
	var done bool
	if err := l.Node.State.View(func(tx *state.Tx) { done = tx.Banned(c.GetPeer()) }); err != nil || done {
		l.catchUp() // an earlier attempt may have committed the conviction and lost the answer
		return err
	}

	// With the task's weights, anyone can check the evidence.
	weights, err := l.Node.Blobs.Local.PutFrom(e.Weights.Tensor.(*fleet.Weights).Values.Reader())
	if err != nil {
		return err
	} else if err := l.Node.Blobs.Replicate(l.Term, weights); err != nil {
		return err
	}
	for _, j := range l.runningJobs() {
		j.mu.Lock()
		if j.machine.Touched(c.GetPeer()) {
			c.TouchedJobs = append(c.TouchedJobs, j.id)
		}
		j.mu.Unlock()
	}
	if _, err = l.Apply(&replicapb.Command{Kind: &replicapb.Command_Convict{Convict: c}}); err == nil {
		task := c.GetEvidence().GetTask()
		l.Log.Warn("peer convicted",
			"peer", c.GetPeer(), "role", c.GetRole(), "job", task.GetJobId(), "round", task.GetRound())
	}
	return err
}

// Pardon lets a convicted peer work again. It calls commit, which must commit the Pardon command, at a time when no
// conviction is under way.
func (l *Leader) Pardon(peer string, commit func() error) error {
	l.convicting.Lock()
	defer l.convicting.Unlock()
	if err := commit(); err != nil {
		return err
	}
	// The fleet reads the state under its own lock, so it must not be called from inside a view.
	var banned bool
	if err := l.Node.State.View(func(tx *state.Tx) { banned = tx.Banned(peer) }); err != nil {
		return err
	}
	// The peer is still banned if this is the retry of a pardon from before another conviction.
	if !banned {
		l.pardoned[peer] = time.Now()
		l.Fleet.Pardon(peer)
	}
	l.Log.Warn("peer pardoned", "peer", peer)
	return nil
}
