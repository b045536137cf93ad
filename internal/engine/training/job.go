// Package training provides the two pure functions that make a model:
//
//	Executor.Run   (weights, task)  -> update
//	Stepper.Step   (state, updates) -> next state
//
// Workers, verifiers, the referee and assay train all call these same two functions, which is why they agree to the
// bit. Nothing here may touch the network, the disk, a clock or a global random source, or know of gRPC, Raft or money.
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

// Config holds every setting of a job that affects the trained model.
type Config struct {
	Seed                     uint64
	Data                     *dataset.Manifest
	Augmentation             dataset.Augmentation
	Model                    *model.Model
	Frozen                   []bool // indexed by tensor; nil if nothing is frozen
	Loss                     Loss
	Rounds, Slots, BatchSize int
	ValidateEvery            int // the rounds between validations, or 0 to validate only at the end
	Optimizer                Optimizer
	Schedule                 Schedule
	Rule                     aggregate.Rule
	Local                    Local
	// Encoding compresses the updates and the model's changes. If it is nil, they stay in float32.
	Encoding codec.Encoding
	// If BucketSize is over 1, updates are in fixed point instead of the Encoding, and the rule sees only the mean of
	// each aggregation bucket of BucketSize slots.
	BucketSize int
	// The aggregate is scaled down to the norm ClipNorm, unless ClipNorm is 0. Gaussian noise with the standard
	// deviation Noise is then added.
	ClipNorm float64
	Noise    float32
	// SlotNoise is the standard deviation of Gaussian noise that each task adds to its slot's gradient.
	SlotNoise float32
	Choice
	// An extension starts from the checkpoint with the hash Parent, which has First rounds behind it. In any other job,
	// First is 0.
	First  int
	Parent blob.Hash

	steady bool // see onnx.Call.Steady
}

// A Job is a Config together with the plans of its training and evaluation graphs. A Job never changes, so goroutines
// may share it.
type Job struct {
	Config

	train        *graph.Plan // computes a slot's Update in float32, or takes one local step
	lean         *graph.Plan // gives the same results as train in less memory, or is train itself
	trained      []span      // the ranges of the weights that the gradient covers
	gradientSize int
	tailSize     int
	statistics   []statistic

	evaluate *graph.Plan // computes each row's loss, each row's weight, and then the logits
	outputs  int         // the number of model outputs for each label
	// lastBatches holds, under a loss in the graph, the plan that evaluates a split's last batch if that is not full.
	// It is indexed by the batch's rows.
	lastBatches map[int]*graph.Plan
}

// NewJob builds and plans the job's training and evaluation graphs.
func NewJob(c Config) (*Job, error) {
	j := &Job{Config: c}
	j.BucketSize = max(j.BucketSize, 1)
	if j.Frozen == nil {
		j.Frozen = make([]bool, len(c.Model.Tensors))
	}
	if err := j.checkTokens(); err != nil {
		return nil, err
	}
	if err := j.planEvaluation(); err != nil {
		return nil, err
	}
	if err := j.planTraining(false); err != nil {
		return nil, err
	} else if j.train.Operations > 1<<62/uint64(j.Local.Batches()) {
		return nil, errors.New("a task takes over 2^62 operations")
	}
	j.lean = j.train
	if j.tunes() {
		again := &Job{Config: j.Config}
		if err := again.planTraining(true); err != nil {
			return nil, err
		} else if again.train.ArenaSize < j.train.ArenaSize {
			j.lean = again.train
		}
	}
	return j, nil
}

// TaskBytes returns the memory that an Executor's tensors take for this job on a CPU without SpareBytes, apart from
// BaseBytes.
func (j *Job) TaskBytes() int {
	values := j.hostPlan(0).ArenaSize + j.train.ResultSize + len(j.train.Constants)
	values += j.evaluate.ArenaSize + j.evaluate.ResultSize + len(j.evaluate.Constants)
	for _, plan := range j.lastBatches {
		values += plan.ArenaSize + len(plan.Constants)
	}
	for _, size := range j.train.PortSizes {
		values += size
	}
	// With local steps, two result buffers take turns as the ports, and the update is computed from the last result.
	if j.Local.Steps > 0 {
		values += 2*j.train.ResultSize + j.gradientSize
	}
	if j.encodes() {
		values += 2 * j.gradientSize
	}
	return 4 * values
}

// A Task says what to compute: one slot's update in one round of training, or one piece of an evaluation.
type Task struct {
	Split dataset.Split // Train for a slot's work, or else the split to evaluate
	Round int           // the number of rounds that the input model has completed, or Rounds in the final Evaluation
	Index int           // the number of the slot, or of the evaluation's piece
	// Exponent is the fixed-point exponent of the update, in a job with aggregation buckets.
	Exponent int
}

// ID returns the hash that identifies the task. job is a hash of the job's id and of its whole spec, so the id covers
// everything that decides the result.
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

// Round returns the tasks of a round: one for each slot, in order, followed by the pieces of a validation if one is
// due. exponent is the current State.Exponent.
func (j *Job) Round(round, exponent int) []Task {
	tasks := make([]Task, j.Slots)
	for slot := range tasks {
		tasks[slot] = Task{Split: dataset.Train, Round: round, Index: slot, Exponent: exponent}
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
		return due && t.Index >= 0 && t.Index < j.pieceCount(t.Split)
	}
	return false
}

// RowsPerRound returns the number of training rows that all slots together read in one round.
func (c *Config) RowsPerRound() int { return c.Slots * c.BatchSize * c.Local.Batches() }

// Times returns how often a task like t occurs at most in the job's own rounds. t is a task of round 0 or of the final
// Evaluation.
func (j *Job) Times(t Task) int {
	switch {
	case t.Split == dataset.Train:
		return j.Rounds - j.First
	case t.Split == dataset.Validation && j.ValidateEvery > 0:
		return 1 + (j.Rounds-1)/j.ValidateEvery - max(j.First-1, 0)/j.ValidateEvery
	}
	return 1
}

// Operations returns the number of arithmetic operations in a task, by which the task is paid.
func (j *Job) Operations(t Task) uint64 { return j.Effort().Operations(j, t) }
