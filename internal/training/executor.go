package training

import (
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/graph"
	"github.com/assay/assay/internal/graph/cpu"
	"github.com/assay/assay/internal/kernel"
)

// An Executor computes a job's tasks, for one goroutine at a time. It keeps memory
// between tasks, but nothing that could change a result.
type Executor struct {
	job             *Job
	engine          *kernel.Engine
	backend         graph.Backend
	rows            *dataset.Reader
	programs        map[*graph.Plan]graph.Program
	inputs, targets []float32
}

// NewExecutor returns an executor on the CPU, which gets shards from fetch.
func (j *Job) NewExecutor(e *kernel.Engine, fetch dataset.Fetch) *Executor {
	return &Executor{
		job:      j,
		engine:   e,
		backend:  cpu.Backend{Engine: e},
		rows:     dataset.NewReader(j.Data, fetch, e),
		programs: map[*graph.Plan]graph.Program{},
		inputs:   make([]float32, j.train.PortSizes[inputsPort]),
		targets:  make([]float32, j.train.PortSizes[targetsPort]),
	}
}

// Close gives back the executor's device memory.
func (x *Executor) Close() {
	for _, p := range x.programs {
		p.Close()
	}
	clear(x.programs)
}

// Run computes a task from the given weights. The update takes over the memory of
// spare, if that is large enough.
func (x *Executor) Run(weights []float32, t Task, spare Update) (Update, error) {
	j := x.job
	if !j.Has(t) {
		return nil, fmt.Errorf("the job has no task %+v", t)
	}
	update := slices.Grow(spare[:0], j.UpdateSize(t))[:j.UpdateSize(t)]
	var err error
	if t.Split == dataset.Train {
		order := dataset.Order{Seed: j.Seed, Rows: j.Data.Train.Rows, Slots: j.Slots, BatchSize: j.BatchSize}
		err = x.runBatch(j.train, weights, t.Split, order.Batch(t.Round, t.Index), update)
	} else {
		err = x.evaluate(weights, t, update)
	}
	if err != nil {
		return nil, err
	}
	if !x.engine.Finite(update) {
		return update[:0], nil
	}
	return update, nil
}

// runBatch runs a plan on some rows. If they are fewer than a batch, the rest of
// the result is of no use.
func (x *Executor) runBatch(plan *graph.Plan, weights []float32, split dataset.Split, rows []int, result []float32) error {
	p, loaded := x.programs[plan]
	if !loaded {
		var err error
		if p, err = x.backend.Load(plan); err != nil {
			return err
		}
		x.programs[plan] = p
	}
	if err := x.rows.Read(split, rows, x.inputs, x.targets); err != nil {
		return err
	}
	if err := errors.Join(p.Set(weightsPort, weights), p.Set(inputsPort, x.inputs), p.Set(targetsPort, x.targets)); err != nil {
		return err
	}
	return p.Run(result)
}

func (x *Executor) evaluate(weights []float32, t Task, update Update) error {
	j := x.job
	result, classes := make([]float32, j.evaluate.ResultSize), len(j.Data.Classes)
	var losses []float32
	right := 0
	for rows := range slices.Chunk(j.piece(t), j.BatchSize) {
		if err := x.runBatch(j.evaluate, weights, t.Split, rows, result); err != nil {
			return err
		}
		losses = append(losses, result[:len(rows)]...)
		for i := 0; classes > 0 && i < len(rows); i++ {
			if kernel.ArgMax(result[j.BatchSize+i*classes:][:classes]) == int(x.targets[i]) {
				right++
			}
		}
	}
	update[0], update[1] = x.engine.Sum(losses), float32(right)
	return nil
}

// A Score is the mean loss over a split, and the share of it classed rightly.
type Score struct{ Loss, Accuracy float64 }

// Metrics measure a finished model. A split without rows scores zero.
type Metrics struct{ Validation, Test Score }

// Metrics combines the updates of the job's Evaluation, given in its order.
func (j *Job) Metrics(updates []Update) (Metrics, error) {
	var sums [dataset.Test + 1]Score
	for i, t := range j.Evaluation() {
		if len(updates[i]) == 0 {
			return Metrics{}, &DivergedError{j.Rounds - 1, fmt.Sprintf("the loss on the %s rows is not finite", t.Split)}
		}
		sums[t.Split].Loss += float64(updates[i][0])
		sums[t.Split].Accuracy += float64(updates[i][1])
	}
	mean := func(s dataset.Split) Score {
		rows := float64(max(j.Data.Part(s).Rows, 1))
		return Score{sums[s].Loss / rows, sums[s].Accuracy / rows}
	}
	return Metrics{mean(dataset.Validation), mean(dataset.Test)}, nil
}
