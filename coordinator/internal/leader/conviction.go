package leader

import (
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/job/jobproto"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// convict commits the one Raft entry that bans a cheat, stores the evidence, and rewinds the jobs that the cheat has
// worked on.
func (l *Leader) convict(
	job *assayv1.JobStart, task *fleet.Task, cheat audit.Receipt, v audit.Verdict, auditBegan time.Time,
) error {
	l.convicting.Lock()
	defer l.convicting.Unlock()
	if auditBegan.Before(l.pardoned[cheat.Peer]) {
		// Since this audit began, the peer has been convicted, which undid this task too, and then pardoned.
		return nil
	}
	// The cheat is shut out first, so that the list of its jobs cannot grow.
	l.Fleet.Convict(cheat.Peer)
	var done bool
	if err := l.Node.State.View(func(tx *state.Tx) { done = tx.Banned(cheat.Peer) }); err != nil || done {
		return err
	}

	// With the task's weights, anyone can check the evidence.
	weights, err := task.Weights.Values()
	if err != nil {
		return err
	}
	if err := l.Node.Blobs.Put(l.Term, codec.Bytes(weights)); err != nil {
		return err
	}
	c := &replicapb.Convict{Peer: cheat.Peer, Role: cheat.Role, Evidence: &assayv1.Evidence{
		Job:      job,
		Task:     jobproto.TaskMessage(task.Job.ID, task.Task, task.Weights.Hash),
		Wrong:    cheat.Proto(),
		TrueHash: v.Truth.Hash.Bytes(),
	}}
	for _, witness := range v.Right {
		c.Evidence.Witnesses = append(c.Evidence.Witnesses, witness.Proto())
	}
	l.eachRun(func(r *run) {
		if s := r.standings[cheat.Peer]; s != nil && s.touched {
			c.TouchedJobs = append(c.TouchedJobs, r.id)
		}
	})
	if _, err = l.Apply(&replicapb.Command{Kind: &replicapb.Command_Convict{Convict: c}}); err == nil {
		l.Log.Warn("peer convicted",
			"peer", cheat.Peer, "role", cheat.Role, "job", task.Job.ID, "round", task.Task.Round)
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
