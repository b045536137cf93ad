package training

import (
	"slices"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
)

// A Solo trains a job in one process, by computing every slot itself. Any cluster must reach the same result.
type Solo struct {
	State *State
	// Inspect, unless nil, sees the updates of a round or of the evaluation before they
	// are used, and may replace them.
	Inspect func([]Task, []Update) error

	// Kept lists the slots that the aggregation rule kept in the last round.
	Kept []int

	job      *Job
	executor *Executor
	stepper  *Stepper
	updates  []Update
	spare    []float32 // the weights of two rounds ago
	resident *resident // nil unless the state may stay on the device between rounds
}

// NewSolo returns a Solo that continues training from the state s. Close it after use.
func (j *Job) NewSolo(s *State, m Machine, fetch dataset.Fetch) *Solo {
	return &Solo{
		State:    s,
		job:      j,
		executor: j.NewExecutor(m, fetch),
		stepper:  j.NewStepper(m.Engine),
		updates:  make([]Update, j.Slots),
		spare:    kernel.NewValues(len(s.Weights)),
	}
}

// SetBase sets the Base of the Solo's Executor.
func (s *Solo) SetBase(base func() (*graph.Base, error)) { s.executor.Base = base }

// SetRecompute sets the Recompute of the Solo's Executor.
func (s *Solo) SetRecompute(r Recompute) { s.executor.Recompute = r }

// StayOnDevice lets the weights and the optimizer's moments stay on the machine's device between rounds, so that only
// batches and losses are copied. The caller must then call Sync before it reads State.Weights or takes a checkpoint.
// StayOnDevice changes no bit, and does nothing on a CPU or for a job whose rounds need the host.
func (s *Solo) StayOnDevice() {
	if s.executor.machine.Device != nil && s.job.canStayOnDevice() {
		s.resident = &resident{Solo: s}
	}
}

// Sync brings the weights and the moments in State up to date.
func (s *Solo) Sync() error {
	if s.resident == nil {
		return nil
	}
	return s.resident.download()
}

// Close frees the Solo's device memory.
func (s *Solo) Close() {
	if s.resident != nil {
		s.resident.close()
	}
	s.executor.Close()
}

// Round trains the model for one more round. Its error may be a *DivergedError.
func (s *Solo) Round() error {
	if err := s.State.Err(); err != nil {
		return err
	}
	if s.resident != nil && s.Inspect == nil && !s.job.Validates(s.State.Round) {
		if done, err := s.resident.round(); done || err != nil {
			return err
		}
	}
	tasks := s.job.Round(s.State.Round, s.State.Exponent)
	s.updates = slices.Grow(s.updates[:0], len(tasks))[:len(tasks)]
	if err := s.run(tasks, s.updates); err != nil {
		return err
	}
	next := s.spare
	s.spare = s.State.Weights
	s.Kept = s.stepper.Step(s.State, s.updates, next)
	return s.State.Err()
}

// Evaluate measures the finished model on the validation and test splits. Its error may be a *DivergedError.
func (s *Solo) Evaluate() (Metrics, error) {
	tasks := s.job.Evaluation()
	updates := make([]Update, len(tasks))
	if err := s.State.Err(); err != nil {
		return Metrics{}, err
	}
	if err := s.run(tasks, updates); err != nil {
		return Metrics{}, err
	}
	return s.job.Metrics(updates)
}

func (s *Solo) run(tasks []Task, updates []Update) (err error) {
	if s.resident != nil {
		err = s.resident.leave()
	}
	for i := 0; i < len(tasks) && err == nil; i++ {
		updates[i], err = s.executor.Run(s.State.Weights, tasks[i], updates[i])
	}
	if err == nil && s.Inspect != nil {
		err = s.Inspect(tasks, updates)
	}
	return err
}
