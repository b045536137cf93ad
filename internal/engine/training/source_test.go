package training_test

import (
	"errors"
	"math"
	"testing"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// onDisk is an update that can only be read in pieces. It fails from an index on, unless that is 0.
type onDisk struct {
	training.Update
	failsFrom int
}

var errUnreadable = errors.New("a bad sector")

func (onDisk) Resident() []float32 { return nil }

func (u onDisk) Read(from int, dst []float32) error {
	if u.failsFrom > 0 && from <= u.failsFrom && u.failsFrom < from+len(dst) {
		return errUnreadable
	}
	return u.Update.Read(from, dst)
}

// roundOf returns a job and its first round's updates. Its gradients take two windows and a part of a third, and are
// too many to be decoded whole. Two slots have nearly the same update, whose distance takes a second pass.
func roundOf(t *testing.T, settings string) (*jobtest.Job, []training.Update) {
	job := jobtest.Load(t, "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [701]}}\nbatch_size: 2\n"+
		"slots: 32\naudit_rate: 0.1\n"+settings)
	executor, state := job.NewExecutor(jobtest.CPU(t), job.Fetch), job.Initial()
	defer executor.Close()
	var updates []training.Update
	for _, task := range job.Round(0, state.Exponent) {
		update, err := executor.Run(state.Weights, task, nil)
		jobtest.Check(t, err)
		updates = append(updates, update)
	}
	copy(updates[1][:len(updates[1])-50], updates[0])
	return job, updates
}

func TestAStepOverWindowsHasTheBitsOfOneInMemory(t *testing.T) {
	for _, settings := range []string{
		"aggregation: {mean: {}}", "aggregation: {multi_krum: {}}", "aggregation: {krum: {}, clipping: {}, mixing: {}}",
		"aggregation: {bulyan: {}}", "aggregation: {trimmed_mean: {}}\nbucket_size: 4",
		"encoding: one_bit", "encoding: int8", "encoding: bfloat16",
	} {
		job, updates := roundOf(t, settings)
		e, sources := jobtest.Engine(t), make([]training.Source, len(updates))
		for slot, u := range updates {
			sources[slot] = onDisk{Update: u}
		}
		windowed, whole := job.Initial(), job.Initial()
		_, err := job.NewStepper(e).StepFrom(windowed, sources, make([]float32, len(whole.Weights)))
		jobtest.Check(t, err)
		if job.Encoding != nil {
			// The reference decodes each gradient whole, and then steps as a job without an encoding would.
			plain := *job.Job
			for slot, u := range updates {
				gradient := job.Decode(e, training.Task{Index: slot}, u, nil)
				updates[slot] = append(gradient, job.Tail(u)...)
			}
			plain.Encoding = nil
			plain.NewStepper(e).Step(whole, updates, make([]float32, len(whole.Weights)))
			n := 4 * len(whole.Weights)
			// The first moment of Adam holds the aggregate itself, which the encoding of the model does not touch.
			if string(windowed.CheckpointPieces()[2][:n]) != string(whole.CheckpointPieces()[2][:n]) {
				t.Errorf("%s: the aggregates differ", settings)
			}
			continue
		}
		job.NewStepper(e).Step(whole, updates, make([]float32, len(whole.Weights)))
		if string(windowed.Checkpoint()) != string(whole.Checkpoint()) || whole.Err() != nil {
			t.Errorf("%s: the states differ, or have diverged: %v", settings, whole.Err())
		}
	}
}

func TestAnUpdateIsCheckedAndTaggedInWindows(t *testing.T) {
	job, updates := roundOf(t, "bucket_size: 4")
	e, task, challenge := jobtest.Engine(t), job.Round(0, job.Initial().Exponent)[0], codec.Challenge{1}
	tag, err := job.TagOf(onDisk{Update: updates[0]}, challenge)
	if err != nil || tag != job.Tag(updates[0], challenge) {
		t.Errorf("the tag is %v, with the error %v", tag, err)
	}
	sources := make([]training.Source, len(updates))
	for slot, u := range updates {
		sources[slot] = onDisk{Update: u, failsFrom: 500_000}
	}
	_, err = job.NewStepper(e).StepFrom(job.Initial(), sources, make([]float32, job.Model.Size()))
	if !errors.Is(err, errUnreadable) {
		t.Errorf("a step over an unreadable update gives the error %v", err)
	}
	codec.Integers(updates[0])[500_000] = math.MaxInt32
	if _, err := job.Check(e, task, onDisk{Update: updates[0]}, 1); !errors.Is(err, training.ErrMalformed) {
		t.Errorf("a value out of range in the last window gives the error %v", err)
	}
}
