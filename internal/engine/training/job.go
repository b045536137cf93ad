// Package training is the two pure functions that make a model:
//
//	Executor.Run   (weights, task)  -> update
//	Stepper.Step   (state, updates) -> next state
//
// Workers, verifiers, the referee and assay train all call these same two, which
// is why they agree to the bit. Nothing here may touch the network, the disk, a
// clock or a global random source, or know of gRPC, Raft or money.
package training

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/model"
)

// Config is all of a job that reaches the numbers.
type Config struct {
	Seed                     uint64
	Data                     *dataset.Manifest
	Augmentation             dataset.Augmentation
	Model                    *model.Model
	Frozen                   []bool // by tensor; nil for none
	Loss                     Loss
	Rounds, Slots, BatchSize int
	ValidateEvery            int // rounds, or 0 for only at the end
	Optimizer                Optimizer
	Schedule                 Schedule
	Rule                     aggregate.Rule
	Local                    Local
	// Encoding is that of updates and of the model's changes, or nil for float32.
	Encoding codec.Encoding
	// With a BucketSize over 1, updates are in fixed point instead, and the rule sees the means of so many.
	BucketSize int
	// The aggregate is scaled down to ClipNorm, unless that is 0. Then it gets noise of this
	// standard deviation.
	ClipNorm float64
	Noise    float32
}

// A Job is a Config with its graphs planned. It never changes, and may be shared.
type Job struct {
	Config

	train        *graph.Plan // gives a slot's Update in float32, or takes a local step
	trained      []span      // the weights that the gradient is of
	gradientSize int
	tailSize     int
	statistics   []statistic

	evaluate *graph.Plan // gives each row's loss, each row's weight, then the scores
	outputs  int         // for each label
}

// NewJob plans a job.
func NewJob(c Config) (*Job, error) {
	j := &Job{Config: c}
	if j.Frozen == nil {
		j.Frozen = make([]bool, len(c.Model.Tensors))
	}
	if err := j.planEvaluation(); err != nil {
		return nil, err
	}
	if err := j.planTraining(); err != nil {
		return nil, err
	} else if j.train.Operations > 1<<62/uint64(j.Local.Batches()) {
		return nil, errors.New("a task takes over 2^62 operations")
	}
	return j, nil
}

// TaskBytes returns the memory that an executor's tensors take.
func (j *Job) TaskBytes() int {
	values := j.train.ArenaSize + j.train.ResultSize + j.evaluate.ArenaSize + j.evaluate.ResultSize + len(j.train.Constants) + len(j.evaluate.Constants)
	for _, size := range j.train.PortSizes {
		values += size
	}
	if j.Local.Steps > 0 { // two results take turns as the ports, and the last is no update yet
		values += 2*j.train.ResultSize + j.gradientSize
	}
	if j.encodes() {
		values += 2 * j.gradientSize
	}
	return 4 * values
}

// A Task is one slot's work in one round, or one piece of an evaluation.
type Task struct {
	Split dataset.Split // Train for a slot's work
	Round int           // the rounds that the input model has behind it
	Index int           // the slot, or the piece
	// Exponent is that of the update's fixed point, if it is in one.
	Exponent int
}

// ID names the task. job is a hash of the job's id and of its whole spec, so the
// id covers everything that decides the result.
func (t Task) ID(job, weights blob.Hash) blob.Hash {
	text := slices.Concat([]byte("assay/v1/task\x00"), job[:], weights[:])
	for _, n := range []int{int(t.Split), t.Round, t.Index} {
		text = binary.LittleEndian.AppendUint64(text, uint64(n))
	}
	if t.Exponent != 0 {
		text = binary.LittleEndian.AppendUint64(text, uint64(t.Exponent))
	}
	return blob.Sum(text)
}

// Round returns the tasks of a round: those of its slots in order, and then any pieces of
// a validation. The exponent is the state's.
func (j *Job) Round(round, exponent int) []Task {
	tasks := make([]Task, j.Slots)
	for slot := range tasks {
		tasks[slot] = Task{dataset.Train, round, slot, exponent}
	}
	if j.Validates(round) {
		return append(tasks, j.pieces(dataset.Validation, round)...)
	}
	return tasks
}

// Has reports whether t is one of the job's tasks.
func (j *Job) Has(t Task) bool {
	if t.Exponent != 0 && (!j.Buckets(t) || max(t.Exponent, -t.Exponent) > codec.MaxExponent) {
		return false
	}
	switch t.Split {
	case dataset.Train:
		return t.Round >= 0 && t.Round < j.Rounds && t.Index >= 0 && t.Index < j.Slots
	case dataset.Validation, dataset.Test:
		due := t.Round == j.Rounds || t.Split == dataset.Validation && j.Validates(t.Round)
		return due && t.Index >= 0 && t.Index*pieceRows < j.Data.Part(t.Split).Rows
	}
	return false
}

// RowsPerRound returns how many training rows all slots read in one.
func (c *Config) RowsPerRound() int { return c.Slots * c.BatchSize * c.Local.Batches() }

// Times returns how often the job has a task like one of round 0 or of the Evaluation.
func (j *Job) Times(t Task) int {
	switch {
	case t.Split == dataset.Train:
		return j.Rounds
	case t.Split == dataset.Validation && j.ValidateEvery > 0:
		return 1 + (j.Rounds-1)/j.ValidateEvery
	}
	return 1
}

// Operations counts the arithmetic of a task, which is what it is paid by.
func (j *Job) Operations(t Task) uint64 { return j.Effort().Operations(j, t) }
