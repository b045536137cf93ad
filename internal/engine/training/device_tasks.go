package training

import (
	"errors"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
)

// This file keeps an Executor's copies to and from a device few. The weights go to the device once for all the tasks
// that read them, and only the finished update comes back.

// An EncodingProgram is a program on a device that can finish an update without the host.
type EncodingProgram interface {
	graph.Program
	// Clear sets all of a port to +0.
	Clear(port graph.Port) error
	// ReadEncoded encodes the first size values of the last Start's outputs into words. If one of those values is not
	// finite, it returns false, and the words are meaningless.
	ReadEncoded(f codec.UpdateFormat, size int, words []float32) (finite bool, err error)
}

// heldWeights records which of an Executor's programs have the current task's weights in their weights port.
type heldWeights struct {
	name     blob.Hash
	first    *float32 // where the host has the weights
	programs []graph.Program
}

// expect forgets the weights that the programs hold, unless they are the ones with this name and memory.
func (h *heldWeights) expect(name blob.Hash, weights []float32) {
	if name == (blob.Hash{}) || len(weights) == 0 {
		*h = heldWeights{}
	} else if name != h.name || &weights[0] != h.first {
		*h = heldWeights{name: name, first: &weights[0]}
	}
}

// setWeights gives a program the current task's weights. On a device, it copies them from the host only if no program
// holds them yet.
func (x *Executor) setWeights(p graph.Program, weights []float32) (err error) {
	switch holders := x.held.programs; {
	case x.machine.Device == nil:
		return p.Set(weightsPort, weights)
	case slices.Contains(holders, p):
		return nil
	case len(holders) > 0:
		err = p.Take(weightsPort, holders[0], inPort(weightsPort))
	default:
		err = p.Set(weightsPort, weights)
	}
	if err == nil {
		x.held.programs = append(x.held.programs, p)
	}
	return err
}

// loadEssentials loads the programs that the job cannot run without, and returns the training program. Call it before
// loading a program that only saves time, so that the latter cannot take their room.
func (x *Executor) loadEssentials() (train graph.Program, err error) {
	j := x.job
	train, err = x.load(j.train)
	if err == nil && j.Data.Validation.Rows+j.Data.Test.Rows > 0 {
		_, err = x.load(j.evaluate)
	}
	return train, err
}

// steppedPort is the port of planDifference's plan that takes the weights after the local steps.
const steppedPort = weightsPort + 1

// planDifference plans the gradient of a task with local steps: the starting weights minus the final weights.
func (j *Job) planDifference() (*graph.Plan, error) {
	var g graph.Graph
	flat := graph.Shape{j.Model.Size()}
	start, stepped := g.Input(weightsPort, flat), g.Input(steppedPort, flat)
	var differences []graph.Value
	for _, s := range j.trained {
		part := func(weights graph.Value) graph.Value { return g.Slice(weights, 0, s.from, s.to-s.from, 1) }
		differences = append(differences, g.Sub(part(start), part(stepped)))
	}
	return g.Plan(differences...)
}

// finishesOnDevice reports whether the device can finish a task's update, and loads the programs for that.
func (x *Executor) finishesOnDevice(t Task) bool {
	j := x.job
	if x.machine.Device == nil || t.Split != dataset.Train || j.SlotNoise > 0 || !j.encodes() && j.Local.Steps == 0 {
		return false
	}
	train, _ := x.load(j.train) // an error comes again when the task runs in the ordinary way
	if _, encodes := train.(EncodingProgram); !encodes {
		return false
	} else if j.Local.Steps == 0 {
		return true
	}
	if x.difference == nil {
		plan, err := j.planDifference()
		if _, loadErr := x.loadEssentials(); err != nil || loadErr != nil {
			return false
		}
		x.difference = plan
		_, _ = x.load(plan) // if the device has no room for it, the host subtracts
	}
	return x.programs[x.difference] != nil
}

// finishOnDevice computes a training task into update, if finishesOnDevice allows it.
func (x *Executor) finishOnDevice(weights []float32, t Task, update Update) (Update, error) {
	j, e, tail := x.job, x.machine.Engine, x.job.Tail(update)
	train := x.programs[j.train].(EncodingProgram)
	gradient, start := train, x.startGradient
	if j.Local.Steps > 0 {
		gradient, start = x.programs[x.difference].(EncodingProgram), x.startLocalSteps
	}
	if err := start(train, weights, t); err != nil {
		return nil, err
	} else if err := train.Read(inResult(j.train.ResultSize-len(tail)), tail); err != nil {
		return nil, err
	}
	if j.Local.Steps > 0 {
		e.DivScalar(tail, tail, float32(j.Local.Steps))
	}
	var (
		finite bool
		err    error
	)
	if j.encodes() {
		finite, err = gradient.ReadEncoded(j.updateFormat(t), j.gradientSize, j.Gradient(update))
	} else {
		err = gradient.Read(inResult(0), j.Gradient(update))
		finite = e.Finite(j.Gradient(update))
	}
	if err != nil {
		return nil, err
	} else if !finite || !e.Finite(tail) {
		return update[:0], nil
	}
	return update, nil
}

// startGradient starts a task without local steps.
func (x *Executor) startGradient(train EncodingProgram, weights []float32, t Task) error {
	if err := errors.Join(x.feedSlot(train, t.Round, t.Index), x.setWeights(train, weights)); err != nil {
		return err
	}
	return train.Start()
}

// startLocalSteps starts a task's local steps, and the subtraction after them. The steps overwrite the training
// program's weights, so the program that subtracts is the one that holds the round's weights.
func (x *Executor) startLocalSteps(train EncodingProgram, weights []float32, t Task) error {
	difference := x.programs[x.difference]
	err := errors.Join(x.setWeights(difference, weights),
		train.Take(weightsPort, difference, inPort(weightsPort)), train.Clear(carriedPort))
	if err != nil {
		return err
	} else if err := x.advanceToLastStep(train, t); err != nil {
		return err
	}
	return errors.Join(train.Start(), difference.Take(steppedPort, train, inResult(0)), difference.Start())
}
