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
	"slices"

	"github.com/assay/assay/internal/aggregate"
	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/codec"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/graph"
	"github.com/assay/assay/internal/model"
)

// Config is all of a job that reaches the numbers.
type Config struct {
	Seed                     uint64
	Data                     *dataset.Manifest
	Model                    model.Architecture
	Rounds, Slots, BatchSize int
	Optimizer                Optimizer
	Schedule                 Schedule
	Rule                     aggregate.Rule
	// Noise is the standard deviation of what is added to each value of the aggregate.
	Noise float32
}

// A Job is a Config with its graphs planned. It holds no tensor, never changes,
// and may be shared.
type Job struct {
	Config
	Parameters model.Parameters

	train    *graph.Plan // gives the gradient, then the batch's mean loss
	evaluate *graph.Plan // gives each row's loss, then each row's outputs
}

const (
	weightsPort graph.Port = iota
	inputsPort
	targetsPort
)

// NewJob plans a job.
func NewJob(c Config) (*Job, error) {
	var g graph.Graph
	batch := graph.Shape{c.BatchSize}
	x := g.Input(inputsPort, slices.Concat(batch, c.Data.Shape))
	y, parameters := model.Build(&g, c.Model, weightsPort, x, max(len(c.Data.Classes), c.Data.Targets))
	var losses graph.Value
	if len(c.Data.Classes) > 0 {
		losses = g.NegativeLogLikelihoodLoss(g.LogSoftmax(y), g.Input(targetsPort, batch))
	} else {
		miss := g.Sub(y, g.Input(targetsPort, g.Shape(y)))
		losses = g.Reshape(g.Mean(g.Mul(miss, miss), []int{1}), batch)
	}
	loss := g.Mean(losses, []int{0})
	var weights []graph.Value
	for _, p := range parameters {
		weights = append(weights, p.Value)
	}

	j := &Job{Config: c, Parameters: parameters}
	var err error
	if j.train, err = g.Plan(append(g.Gradients(loss, weights), loss)...); err != nil {
		return nil, err
	}
	j.evaluate, err = g.Plan(losses, y)
	return j, err
}

// TaskBytes returns the memory that the tensors of a training task take.
func (j *Job) TaskBytes() int {
	values := j.train.ArenaSize + j.train.ResultSize
	for _, size := range j.train.PortSizes {
		values += size
	}
	return 4 * values
}

// A Task is one slot's work in one round, or one piece of an evaluation.
type Task struct {
	Split dataset.Split // Train for a slot's work
	Round int           // the rounds that the input model has behind it
	Index int           // the slot, or the piece
}

// pieceRows is the number of rows in a full piece of an evaluation.
const pieceRows = 256

// ID names the task. job is a hash of the job's id and of its whole spec, so the
// id covers everything that decides the result.
func (t Task) ID(job, weights blob.Hash) blob.Hash {
	text := slices.Concat([]byte("assay/v1/task\x00"), job[:], weights[:])
	for _, n := range []int{int(t.Split), t.Round, t.Index} {
		text = binary.LittleEndian.AppendUint64(text, uint64(n))
	}
	return blob.Sum(text)
}

// Round returns the tasks of a round, in the order of their slots.
func (j *Job) Round(round int) []Task {
	tasks := make([]Task, j.Slots)
	for slot := range tasks {
		tasks[slot] = Task{dataset.Train, round, slot}
	}
	return tasks
}

// Evaluation returns the tasks that measure the finished model.
func (j *Job) Evaluation() []Task {
	var tasks []Task
	for _, split := range []dataset.Split{dataset.Validation, dataset.Test} {
		for piece := 0; piece*pieceRows < j.Data.Part(split).Rows; piece++ {
			tasks = append(tasks, Task{split, j.Rounds, piece})
		}
	}
	return tasks
}

// Has reports whether t is one of the job's tasks.
func (j *Job) Has(t Task) bool {
	switch t.Split {
	case dataset.Train:
		return t.Round >= 0 && t.Round < j.Rounds && t.Index >= 0 && t.Index < j.Slots
	case dataset.Validation, dataset.Test:
		return t.Round == j.Rounds && t.Index >= 0 && t.Index*pieceRows < j.Data.Part(t.Split).Rows
	}
	return false
}

// piece returns the rows of a piece of an evaluation.
func (j *Job) piece(t Task) []int {
	var rows []int
	for row := t.Index * pieceRows; row < min((t.Index+1)*pieceRows, j.Data.Part(t.Split).Rows); row++ {
		rows = append(rows, row)
	}
	return rows
}

// Operations counts the arithmetic of a task, which is what it is paid by.
func (j *Job) Operations(t Task) uint64 {
	if t.Split == dataset.Train {
		return j.train.Operations()
	}
	return j.evaluate.Operations() / uint64(j.BatchSize) * uint64(len(j.piece(t)))
}

// An Update is a task's result. For a slot it is the gradient and then the loss.
// For a piece it is the sum of the rows' losses, and the number classed rightly.
//
// A result with a NaN or an infinity in it is the empty update instead, because
// the bits of a NaN differ between machines.
type Update []float32

// Gradient returns a slot's update without its loss.
func (u Update) Gradient() []float32 { return u[:max(len(u)-1, 0)] }

// UpdateSize returns the length of the task's update, unless that is empty.
func (j *Job) UpdateSize(t Task) int {
	if t.Split == dataset.Train {
		return j.train.ResultSize
	}
	return 2
}

// Hash returns the hash of weights, or of an update.
func Hash(values []float32) blob.Hash { return blob.Sum(codec.Bytes(values)) }
