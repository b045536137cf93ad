package training

import (
	"errors"
	"fmt"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/random"
)

// An Executor computes a job's tasks. It is not safe for concurrent use. It reuses memory between tasks, but keeps
// nothing that could change a result.
type Executor struct {
	// Interrupt, unless nil, is called between local steps. If it returns an error, the task ends with that error.
	Interrupt func() error
	// Base returns the tensors of the model's BaseManifest, which must stay valid until Close. The first task that
	// needs them calls it. If Base is nil, the executor fetches the base's chunks into memory.
	Base func() (*graph.Base, error)
	// Recompute must be set before the first task.
	Recompute Recompute

	job             *Job
	machine         Machine
	fetch           dataset.Fetch
	base            *graph.Base
	tokens          dataset.TokenBatch
	rows            *dataset.Reader
	programs        map[*graph.Plan]graph.Program
	inputs, targets []float32
	plain           []float32 // an update before it is encoded
	zeros, stepped  []float32 // the initial carried values of local steps, and the last step's outputs
	held            heldWeights
	difference      *graph.Plan // nil until a device has been asked to load the plan of planDifference
	// observe is the Observe of a Scoring, or nil.
	observe func(label, predicted float32)
}

// NewExecutor returns an Executor that computes the job's tasks on the machine m, and gets the dataset's shards from
// fetch.
func (j *Job) NewExecutor(m Machine, fetch dataset.Fetch) *Executor {
	x := &Executor{
		job:      j,
		machine:  m,
		fetch:    fetch,
		rows:     dataset.NewReader(j.Data, fetch, m.Engine),
		programs: map[*graph.Plan]graph.Program{},
		base:     j.Model.Base,
	}
	if j.tunes() {
		x.tokens = dataset.NewTokenBatch(j.train.PortSizes[inputsPort])
	} else {
		x.inputs = make([]float32, j.train.PortSizes[inputsPort])
		x.targets = make([]float32, j.train.PortSizes[targetsPort])
	}
	return x
}

// Close frees the executor's device memory, and lets go of the base.
func (x *Executor) Close() {
	for _, p := range x.programs {
		p.Close()
	}
	clear(x.programs)
	x.base, x.held, x.difference = x.job.Model.Base, heldWeights{}, nil
}

// Run computes a task's update from the given weights. The update reuses the memory of spare if spare is large enough.
func (x *Executor) Run(weights []float32, t Task, spare Update) (Update, error) {
	return x.RunNamed(blob.Hash{}, weights, t, spare)
}

// RunNamed is Run for weights that have a name, such as their hash. The caller promises that weights with the same name
// are equal, so a device need not copy them again. The zero name promises nothing.
func (x *Executor) RunNamed(name blob.Hash, weights []float32, t Task, spare Update) (Update, error) {
	j := x.job
	if !j.Has(t) {
		return nil, fmt.Errorf("the job has no task %+v", t)
	}
	update := Update(resized(spare, j.UpdateSize(t)))
	x.held.expect(name, weights)
	if x.finishesOnDevice(t) {
		return x.finishOnDevice(weights, t, update)
	}
	plain, encodes := update, t.Split == dataset.Train && j.encodes()
	if encodes {
		x.plain = resized(x.plain, j.gradientSize+j.tailSize)
		plain = x.plain
	}
	var err error
	switch {
	case t.Split != dataset.Train && j.tunes():
		err = x.evaluateTokens(weights, t, plain)
	case t.Split != dataset.Train && j.Loss.Kind == InGraph:
		err = x.evaluateOwnLoss(weights, t, plain)
	case t.Split != dataset.Train:
		err = x.evaluate(weights, t, plain)
	case j.Local.Steps > 0:
		err = x.stepLocally(weights, t, plain)
	default:
		err = x.run(j.train, weights, plain, func(p graph.Program) error { return x.feedSlot(p, t.Round, t.Index) })
	}
	if err == nil && t.Split == dataset.Train && j.SlotNoise > 0 {
		noise := random.Stream{Seed: j.Seed, Round: uint32(t.Round), Slot: uint32(t.Index), Purpose: random.SlotNoise}
		noise.AddNormal(plain[:j.gradientSize], j.SlotNoise)
	}
	switch {
	case err != nil:
		return nil, err
	case !x.machine.Engine.Finite(plain):
		return update[:0], nil
	case encodes:
		j.Encode(x.machine.Engine, t, update, plain[:j.gradientSize])
		copy(j.Tail(update), j.Tail(plain))
	}
	return update, nil
}

// run sets a plan's weights, calls feed to set its batch, and runs the plan into result.
func (x *Executor) run(plan *graph.Plan, weights, result []float32, feed func(graph.Program) error) error {
	p, err := x.load(plan)
	if err != nil {
		return err
	} else if err := errors.Join(feed(p), x.setWeights(p, weights)); err != nil {
		return err
	}
	return p.Run(result)
}

// feedSlot gives a program one of a slot's training batches. Batches are numbered consecutively across all rounds.
func (x *Executor) feedSlot(p graph.Program, batch, slot int) error {
	return x.feed(p, dataset.Train, x.job.order().Batch(batch, slot), batch, slot)
}

// feed gives a program the listed rows, and the RNG counter made from batch and slot. If the rows do not fill a batch,
// the results for the remaining rows are meaningless.
func (x *Executor) feed(p graph.Program, split dataset.Split, rows []int, batch, slot int) error {
	counter := []float32{float32(batch >> 16), float32(batch & 0xffff), float32(slot)}
	if x.job.tunes() {
		return errors.Join(p.Set(counterPort, counter), x.feedTokens(p, split, rows, batch))
	}
	if err := x.rows.Read(split, rows, x.inputs, x.targets); err != nil {
		return err
	}
	// A model may mix rows, so the rest of a batch must not hold what an earlier task left.
	j := x.job
	clear(x.inputs[len(rows)*j.Data.Inputs():])
	if split == dataset.Train {
		stream := random.Stream{Seed: j.Seed, Round: uint32(batch), Slot: uint32(slot), Purpose: random.Augmentation}
		j.Augmentation.Apply(x.inputs, j.Data.Shape, stream)
	}
	inputs, targets := x.inputs, x.targets
	if j.Loss.Kind == InGraph { // each size of batch has its own plan
		inputs, targets = inputs[:len(rows)*j.Data.Inputs()], targets[:len(rows)*j.Data.Targets]
	}
	return errors.Join(p.Set(counterPort, counter), p.Set(inputsPort, inputs), p.Set(targetsPort, targets))
}
