package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/tensors"
	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/guard"
	"github.com/assay/assay/internal/job/quality"
)

// A trainer holds a job's training state, and does the job's arithmetic. The machine has one of its effects under way
// at a time, so it needs no lock.
type trainer struct {
	job    *fleet.Job
	engine *kernel.Engine
	blobs  *blobs.Store
	log    *slog.Logger

	state   *training.State
	stepper *training.Stepper
	// weights are those of the state. If they are in memory, the state may share that memory.
	weights *fleet.Weights
	shared  bool
	spare   []float32     // memory of the trainer's own for the next weights
	kept    training.Kept // the model that a Choose has picked
}

// contain calls compute, and turns a panic into an error. This keeps a bug that one job's graph brings out from ending
// the process. The job is in the Raft log, so the panic would end every later leader too.
func contain(compute func()) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = &jobrun.BugError{Panic: fmt.Sprint(p)}
		}
	}()
	compute()
	return nil
}

// carryOut does a Load, a Step, a Choose, an Evaluate or a Checkpoint, and returns the event that answers it.
func (t *trainer) carryOut(ctx context.Context, effect jobrun.Effect) jobrun.Event {
	switch e := effect.(type) {
	case jobrun.Load:
		var answer jobrun.Loaded
		bug := contain(func() { answer.Progress, answer.Err = t.load(ctx, e.From) })
		answer.Err = cmp.Or(bug, answer.Err)
		return answer
	case jobrun.Step:
		defer release(e.Updates...)
		var answer jobrun.Stepped
		bug := contain(func() { answer = t.step(sources(e.Updates)) })
		answer.Err = cmp.Or(bug, answer.Err)
		return answer
	case jobrun.Choose:
		defer release(e.Updates...)
		var answer jobrun.Chosen
		bug := contain(func() { answer = t.choose(sources(e.Updates)) })
		answer.Err = cmp.Or(bug, answer.Err)
		return answer
	case jobrun.Evaluate:
		defer release(e.Updates...)
		var answer jobrun.Evaluated
		bug := contain(func() { answer = t.evaluate(sources(e.Updates)) })
		answer.Err = cmp.Or(bug, answer.Err)
		return answer
	}
	var answer jobrun.Checkpointed
	bug := contain(func() { answer = t.checkpoint() })
	answer.Err = cmp.Or(bug, answer.Err)
	return answer
}

func sources(updates []jobrun.Tensor) []training.Source {
	all := make([]training.Source, len(updates))
	for i, u := range updates {
		all[i] = u.(training.Source)
	}
	return all
}

// drop frees the training state.
func (t *trainer) drop() {
	if t.weights != nil {
		t.weights.Release()
	}
	t.state, t.stepper, t.weights, t.shared, t.spare = nil, nil, nil, false, nil
	t.kept = training.Kept{}
}

func (t *trainer) load(ctx context.Context, from *replicapb.Segment) (p jobrun.Progress, err error) {
	if t.state != nil && t.job.StepBytes() > tensors.MostResident {
		t.drop()
		runtime.GC() // the old state must be gone before the new one is made
	}
	t.drop()
	checkpoint, round := t.job.Parent, t.job.First
	if from.GetCheckpoint() != nil {
		checkpoint, round = blob.Hash(from.GetCheckpoint()), int(from.GetEndRound())
	}
	if round == 0 {
		t.state, err = t.job.Start(t.blobs.Fetch(ctx))
		if err != nil {
			return p, fmt.Errorf("cannot read the initial weights: %w", err)
		}
	} else {
		file, err := t.blobs.Open(ctx, checkpoint)
		if err != nil {
			return p, fmt.Errorf("cannot read the checkpoint of round %d: %w", round, err)
		}
		t.state, err = t.job.RestoreFrom(file, file.Size())
		if err := errors.Join(err, file.Close()); err != nil {
			return p, err
		}
	}
	t.log.Info("training", "round", t.state.Round)
	t.stepper = t.job.NewStepper(t.engine)
	return t.publish(t.copyOf(t.state.Weights), nil)
}

// copyOf returns a tensor with a copy of some values.
func (t *trainer) copyOf(values []float32) *tensors.Tensor {
	tensor := t.job.Shelf.Create(len(values))
	_, _ = tensor.Write(codec.Bytes(values)) // the tensor's Err has any error
	return tensor
}

// publish makes the weights in a tensor the ones that tasks start from. change may be nil.
func (t *trainer) publish(values *tensors.Tensor, change training.Change) (jobrun.Progress, error) {
	var delta *tensors.Tensor
	err := values.Err()
	if change != nil {
		delta = t.copyOf(change)
		err = cmp.Or(err, delta.Err())
	}
	last := t.weights
	t.weights = fleet.NewWeights(training.Hash(t.state.Weights), values, t.state.Round, last, delta)
	if last != nil {
		last.Release()
	}
	if err != nil {
		return jobrun.Progress{}, err
	}
	return t.progress(), nil
}

// progress describes the training state, with a reference to its weights for the machine.
func (t *trainer) progress() jobrun.Progress {
	s := t.state
	t.weights.Retain()
	diverged, _ := errors.AsType[*training.DivergedError](s.Err())
	return jobrun.Progress{
		Round: s.Round, Exponent: s.Exponent, Loss: s.Loss, Validation: s.Validation, Diverged: diverged,
		Weights: jobrun.Weights{Hash: t.weights.Hash, Tensor: t.weights}, OutOfPatience: t.job.OutOfPatience(s),
	}
}

// step advances the training state. It writes the next weights straight into their tensor if that is in memory.
func (t *trainer) step(updates []training.Source) (e jobrun.Stepped) {
	t.stepper.Observe = nil
	if t.job.Guarded {
		t.stepper.Observe = func(gradients aggregate.Updates, tails []training.Update) {
			e.Measures = guard.Measure(t.job.Job, t.engine, gradients, tails)
		}
	}
	old, values := t.state.Weights, t.job.Shelf.Create(len(t.state.Weights))
	next := values.Resident()
	if next == nil && t.spare == nil {
		next = kernel.NewValues(len(old))
	} else if next == nil {
		next, t.spare = t.spare, nil
	}
	e.Kept, e.Err = t.stepper.StepFrom(t.state, updates, next)
	if e.Err != nil || t.state.Err() != nil {
		values.Release()
		if e.Err == nil {
			e.Progress = t.progress()
		}
		return e
	}
	if !t.shared && values.Resident() == nil {
		t.spare = old
	}
	t.shared = values.Resident() != nil
	if !t.shared {
		_, _ = values.Write(codec.Bytes(next)) // publish checks the tensor's Err
	}
	e.Progress, e.Err = t.publish(values, t.stepper.Change)
	return e
}

// choose picks the model to keep, and gives the machine a reference to its weights.
func (t *trainer) choose(sources []training.Source) jobrun.Chosen {
	updates, err := training.ReadAll(sources)
	if err != nil {
		return jobrun.Chosen{Err: err}
	}
	t.kept = t.job.Keep(t.state, updates)
	values := t.copyOf(t.kept.Weights)
	weights := fleet.NewWeights(training.Hash(t.kept.Weights), values, t.kept.Round, nil, nil)
	return jobrun.Chosen{
		Weights: jobrun.Weights{Hash: weights.Hash, Tensor: weights}, Round: t.kept.Round, Last: t.kept.Last,
		Err: values.Err(),
	}
}

func (t *trainer) evaluate(sources []training.Source) jobrun.Evaluated {
	updates, err := training.ReadAll(sources)
	if err != nil {
		return jobrun.Evaluated{Err: err}
	}
	var metrics training.Metrics
	if t.job.KeepBest {
		metrics, err = t.job.MetricsOf(t.kept, updates)
	} else {
		metrics, err = t.job.Metrics(updates)
	}
	if diverged, is := errors.AsType[*training.DivergedError](err); is || err != nil {
		return jobrun.Evaluated{Diverged: diverged}
	}
	return jobrun.Evaluated{Outcome: quality.Succeeded(t.job.Job, metrics)}
}

func (t *trainer) checkpoint() jobrun.Checkpointed {
	tensor, hasher := t.job.Shelf.Create(int(t.job.CheckpointBytes()/4)), blob.NewHasher()
	for _, piece := range t.state.CheckpointPieces() {
		_, _ = io.MultiWriter(tensor, hasher).Write(piece) // neither returns an error
	}
	return jobrun.Checkpointed{Checkpoint: tensor, Hash: hasher.Hash(), Err: tensor.Err()}
}
