package sim

import (
	"errors"

	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/guard"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// train stands in for the leader's arithmetic, and returns the event that answers a Load, a Step, a Choose, an
// Evaluate or a Checkpoint.
func (j *runningJob) train(effect jobrun.Effect) jobrun.Event {
	l := j.leader
	var failure error
	if l.fault("the leader's disk fails", 0.05) {
		failure = errors.New("a tensor is damaged")
	}
	switch e := effect.(type) {
	case jobrun.Load:
		if failure != nil {
			return jobrun.Loaded{Err: failure}
		}
		j.state = new(j.initial())
		if e.From != nil {
			s, stored := l.checkpoints[blob.Hash(e.From.GetCheckpoint())]
			require(stored, SoundEffects, "%s has sealed a checkpoint that was never stored", j.id)
			j.state = &s
		}
		return jobrun.Loaded{Progress: j.progress()}
	case jobrun.Step:
		updates := j.consume(e.Updates)
		if failure != nil {
			j.state = nil
			return jobrun.Stepped{Err: failure}
		}
		j.state = new(j.next(*j.state, updates))
		return jobrun.Stepped{Progress: j.progress(), Measures: j.measure()}
	case jobrun.Choose:
		j.consume(e.Updates)
		return jobrun.Chosen{Weights: j.progress().Weights, Round: j.state.round, Err: failure}
	case jobrun.Evaluate:
		j.consume(e.Updates)
		return jobrun.Evaluated{Outcome: &assayv1.Outcome{State: assayv1.JobState_JOB_STATE_SUCCEEDED}, Err: failure}
	}
	checkpoint := l.newTensor(j.state.hash())
	checkpoint.state = *j.state
	return jobrun.Checkpointed{Checkpoint: checkpoint, Hash: checkpoint.hash, Err: failure}
}

// consume releases a round's updates, and returns their hashes.
func (j *runningJob) consume(updates []jobrun.Tensor) (hashes []blob.Hash) {
	for _, u := range updates {
		t := j.leader.use(u)
		hashes = append(hashes, t.hash)
		t.release()
	}
	return hashes
}

func (j *runningJob) progress() jobrun.Progress {
	s := j.state
	weights := jobrun.Weights{Hash: s.weights, Tensor: j.leader.newTensor(s.weights)}
	p := jobrun.Progress{Round: s.round, Weights: weights}
	if s.diverged {
		p.Diverged = &training.DivergedError{Round: s.round - 1, Cause: "the loss exploded"}
	}
	return p
}

// measure returns norms for the guard. About as many are outsized as in real training, and they tell nothing of who
// cheats.
func (j *runningJob) measure() guard.Measures {
	if !j.plan.Guarded || j.state.diverged {
		return nil
	}
	norms := make([]float64, j.slots/j.plan.BucketSize)
	for i := range norms {
		norms[i] = 1
		if j.leader.chance(0.02) {
			norms[i] = 4
		}
	}
	return guard.Measures{{Norms: norms}}
}
