package training

import (
	"fmt"

	"github.com/assay/assay/internal/kernel"
	"github.com/assay/assay/internal/random"
)

// State is all that training carries from one round to the next.
type State struct {
	Round   int // the rounds completed
	Weights []float32
	// Loss is the last round's, and FirstLoss that of round 0.
	Loss, FirstLoss float32

	moments []float32 // the optimizer's vectors, end to end
	fault   fault
}

// A fault is why training cannot go on. Its number is stored in checkpoints.
type fault uint32

const (
	sound fault = iota
	nonFiniteUpdate
	explodedLoss
	nonFiniteWeights
)

// explosion is how many times its first value (or 1, if more) the loss may reach.
// Adam's steps are bounded by its rate, so under an absurd rate the loss explodes
// long before anything overflows.
const explosion = 1e6

// A DivergedError says that the numbers of a job have run away.
type DivergedError struct {
	Round int
	Cause string
}

func (e *DivergedError) Error() string {
	return fmt.Sprintf("diverged in round %d: %s; try a lower learning rate", e.Round, e.Cause)
}

// Err returns a *DivergedError if the last round diverged. The state then holds
// the weights from before that round, and must take no more steps.
func (s *State) Err() error {
	switch s.fault {
	case sound:
		return nil
	case nonFiniteUpdate:
		return &DivergedError{s.Round - 1, "a gradient or loss is not finite"}
	case explodedLoss:
		return &DivergedError{s.Round - 1, fmt.Sprintf("the loss went from %.3g to %.3g", s.FirstLoss, s.Loss)}
	default:
		return &DivergedError{s.Round - 1, "the weights are not finite"}
	}
}

// Initial returns the state before round 0.
func (j *Job) Initial() *State {
	return &State{Weights: j.Parameters.Initial(j.Seed), moments: make([]float32, j.momentsSize())}
}

func (j *Job) momentsSize() int { return j.Optimizer.vectors() * j.Parameters.Size() }

// A Stepper applies rounds, for one goroutine at a time.
type Stepper struct {
	job     *Job
	engine  *kernel.Engine
	scratch []float32
}

// NewStepper returns a stepper for the job.
func (j *Job) NewStepper(e *kernel.Engine) *Stepper {
	return &Stepper{j, e, make([]float32, j.Parameters.Size())}
}

// Step advances s by one round, given every slot's update, and returns the slots
// that the rule kept. It may overwrite the updates.
//
// The new weights are written to next, and s takes it over. The old ones are left
// untouched for whoever still reads them.
func (p *Stepper) Step(s *State, updates []Update, next []float32) (kept []int) {
	j, round, size := p.job, s.Round, len(s.Weights)
	s.Round++
	gradients, losses := make([][]float32, len(updates)), make([]float32, len(updates))
	for slot, u := range updates {
		if len(u) == 0 {
			s.fault = nonFiniteUpdate
			return nil
		}
		gradients[slot], losses[slot] = u[:size], u[size]
	}
	if s.Loss = j.Rule.Statistic(losses); round == 0 {
		s.FirstLoss = s.Loss
	}
	if s.Loss > explosion*max(s.FirstLoss, 1) {
		s.fault = explodedLoss
		return nil
	}
	gradient, kept := j.Rule.Combine(p.engine, p.scratch, gradients)
	if j.Noise > 0 {
		random.Stream{Seed: j.Seed, Round: uint32(round), Purpose: random.GradientNoise}.AddNormal(gradient, j.Noise)
	}
	j.Optimizer.step(p.engine, round+1, j.Schedule.Factor(round, j.Rounds), next, s.Weights, gradient, s.moments)
	if !p.engine.Finite(next) {
		s.fault = nonFiniteWeights
		clear(s.moments) // they may hold NaNs, which must never be hashed
		return nil
	}
	s.Weights = next
	return kept
}
