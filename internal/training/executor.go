package training

import (
	"errors"
	"fmt"

	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/graph"
	"github.com/assay/assay/internal/kernel"
	"github.com/assay/assay/internal/random"
)

// An Executor computes a job's tasks, for one goroutine at a time. It keeps memory
// between tasks, but nothing that could change a result.
type Executor struct {
	job             *Job
	machine         Machine
	rows            *dataset.Reader
	programs        map[*graph.Plan]graph.Program
	inputs, targets []float32
}

// NewExecutor returns an executor that gets shards from fetch.
func (j *Job) NewExecutor(m Machine, fetch dataset.Fetch) *Executor {
	return &Executor{
		job:      j,
		machine:  m,
		rows:     dataset.NewReader(j.Data, fetch, m.Engine),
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
	if cap(spare) < j.UpdateSize(t) {
		spare = kernel.NewValues(j.UpdateSize(t))
	}
	update := spare[:j.UpdateSize(t)]
	var err error
	if t.Split == dataset.Train {
		order := dataset.Order{Seed: j.Seed, Rows: j.Data.Train.Rows, Slots: j.Slots, BatchSize: j.BatchSize}
		err = x.runBatch(j.train, weights, t, order.Batch(t.Round, t.Index), update)
	} else {
		err = x.evaluate(weights, t, update)
	}
	if err != nil {
		return nil, err
	}
	if !x.machine.Engine.Finite(update) {
		return update[:0], nil
	}
	return update, nil
}

// runBatch runs a plan on some rows. If they are fewer than a batch, the rest of
// the result is of no use.
func (x *Executor) runBatch(plan *graph.Plan, weights []float32, t Task, rows []int, result []float32) error {
	p, loaded := x.programs[plan]
	if !loaded {
		var err error
		if p, err = x.machine.Load(plan); err != nil {
			return err
		}
		x.programs[plan] = p
	}
	if err := x.rows.Read(t.Split, rows, x.inputs, x.targets); err != nil {
		return err
	}
	// A model may mix rows, so the rest of a batch must not hold what an earlier task left.
	j := x.job
	clear(x.inputs[len(rows)*j.Data.Inputs():])
	if t.Split == dataset.Train {
		j.Augmentation.Apply(x.inputs, j.Data.Shape, random.Stream{Seed: j.Seed, Round: uint32(t.Round), Slot: uint32(t.Index), Purpose: random.Augmentation})
	}
	chance := []float32{float32(t.Round >> 16), float32(t.Round & 0xffff), float32(t.Index)}
	if err := errors.Join(p.Set(chancePort, chance), p.Set(weightsPort, weights), p.Set(inputsPort, x.inputs), p.Set(targetsPort, x.targets)); err != nil {
		return err
	}
	return p.Run(result)
}
