package training

import (
	"encoding/binary"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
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
	// Result is the job's model, once Choose or Evaluate has been called. It shares the memory of State.
	Result Kept

	job      *Job
	executor *Executor
	stepper  *Stepper
	updates  []Update
	spare    []float32 // the weights of two rounds ago
	resident *resident // nil unless the state may stay on the device between rounds
	runs     uint64    // counts the calls of run, whose number names the weights of its tasks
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
	if err := s.run(nil, tasks, s.updates); err != nil {
		return err
	}
	next := s.spare
	s.spare = s.State.Weights
	s.Kept = s.stepper.Step(s.State, s.updates, next)
	return s.State.Err()
}

// Choose sets Result once training has ended. A job that keeps its best model has its last model validated for that.
func (s *Solo) Choose() error {
	if err := s.State.Err(); err != nil {
		return err
	} else if !s.job.KeepBest {
		err := s.Sync()
		s.Result = Kept{Round: s.State.Round, Weights: s.State.Weights}
		return err
	}
	tasks := s.job.LastValidation(s.State.Round)
	updates := make([]Update, len(tasks))
	if err := s.run(nil, tasks, updates); err != nil {
		return err
	}
	s.Result = s.job.Keep(s.State, updates)
	return nil
}

// Measure scores the Result that Choose has set. Its error may be a *DivergedError.
func (s *Solo) Measure() (Metrics, error) {
	tasks := s.job.Evaluation()
	if s.job.KeepBest {
		tasks = s.job.Test()
	}
	updates := make([]Update, len(tasks))
	if err := s.run(s.Result.Weights, tasks, updates); err != nil {
		return Metrics{}, err
	} else if s.job.KeepBest {
		return s.job.MetricsOf(s.Result, updates)
	}
	return s.job.Metrics(updates)
}

// Evaluate calls Choose and Measure.
func (s *Solo) Evaluate() (Metrics, error) {
	if err := s.Choose(); err != nil {
		return Metrics{}, err
	}
	return s.Measure()
}

// run computes tasks from the given weights, or from those of the State if they are nil.
func (s *Solo) run(weights []float32, tasks []Task, updates []Update) (err error) {
	if s.resident != nil {
		err = s.resident.leave()
	}
	if weights == nil {
		weights = s.State.Weights
	}
	s.runs++
	name := blob.Sum(binary.AppendUvarint(nil, s.runs))
	for i := 0; i < len(tasks) && err == nil; i++ {
		updates[i], err = s.executor.RunNamed(name, weights, tasks[i], updates[i])
	}
	if err == nil && s.Inspect != nil {
		err = s.Inspect(tasks, updates)
	}
	return err
}
