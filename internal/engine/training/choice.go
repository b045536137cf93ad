package training

import (
	"slices"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
)

// A Choice says how a job's validations decide its model. With the zero Choice they decide nothing.
type Choice struct {
	// KeepBest makes the job's result the validated model with the least loss. Of equal ones, the earliest is kept.
	KeepBest bool
	// Patience, unless it is 0, ends training after so many validations in a row that have not lowered the least loss.
	Patience int
}

// Chooses reports whether validations decide the job's model.
func (c Choice) Chooses() bool { return c.KeepBest || c.Patience > 0 }

// Decides reports whether a task is a piece of a validation that can change the job's model.
func (j *Job) Decides(t Task) bool {
	return t.Split == dataset.Validation && (j.KeepBest || j.Patience > 0 && t.Round < j.Rounds)
}

// A standing is what the validations of the rounds so far have found. It is stored in checkpoints.
type standing struct {
	BestRound uint64 // how many rounds the best model had been trained for, or 0 before the first validation
	Misses    uint64 // how many validations have followed the best one
	Best      Score
}

func (s *standing) isBeatenBy(score Score) bool { return s.BestRound == 0 || score.Loss < s.Best.Loss }

// noteValidation takes s.Validation, which is the score of s.Weights after a number of rounds, into the standing.
func (s *State) noteValidation(round int) {
	if s.standing.isBeatenBy(s.Validation) {
		*s.standing = standing{BestRound: uint64(round), Best: s.Validation}
		kernel.Copy(s.best, s.Weights)
	} else {
		s.standing.Misses++
	}
}

// OutOfPatience reports whether so many validations have brought no improvement that training must end.
func (j *Job) OutOfPatience(s *State) bool { return j.exhausts(s.standing) }

func (j *Job) exhausts(s *standing) bool { return j.Patience > 0 && s.Misses >= uint64(j.Patience) }

// Trains reports whether the job has another round to train after the state s.
func (j *Job) Trains(s *State) bool { return s.Round < j.Rounds && !j.OutOfPatience(s) }

// A job that keeps its best model has its Evaluation in two stages. LastValidation measures the last model, Keep then
// chooses between that and the best earlier one, and Test measures the chosen model. None of this changes the State,
// so a longer job can go on from the last checkpoint as if the shorter one had never ended.

// LastValidation returns the tasks that validate the last model, after training has ended with a number of rounds. A
// job that has run out of patience before its last round has none.
func (j *Job) LastValidation(rounds int) []Task {
	if rounds < j.Rounds {
		return nil
	}
	return j.pieces(dataset.Validation, j.Rounds)
}

// Test returns the tasks that measure the kept model on the test split.
func (j *Job) Test() []Task { return j.pieces(dataset.Test, j.Rounds) }

// A Kept is the model that a job gives as its result.
type Kept struct {
	Round   int // how many rounds the model had been trained for
	Weights []float32
	// Validation is the kept model's score. Last is the score of the last model, or nil if LastValidation gave none.
	// Only Keep sets these.
	Validation Score
	Last       *Score

	unmeasured bool // set if no validation has had a finite loss
}

// Keep returns the best model of a job that has ended its training, given the updates of LastValidation. The result
// shares the state's memory.
func (j *Job) Keep(s *State, updates []Update) Kept {
	last := Kept{Round: s.Round, Weights: s.Weights, unmeasured: true}
	if len(updates) > 0 && !slices.ContainsFunc(updates, Update.diverged) {
		last.Validation, last.unmeasured = j.score(dataset.Validation, updates), false
		last.Last = new(last.Validation)
	}
	if s.standing.BestRound == 0 || last.Last != nil && s.standing.isBeatenBy(last.Validation) {
		return last
	}
	return Kept{Round: int(s.standing.BestRound), Weights: s.best, Validation: s.standing.Best, Last: last.Last}
}

// MetricsOf computes the final metrics of the model that Keep has chosen, from the updates of the tasks of Test.
func (j *Job) MetricsOf(k Kept, test []Update) (Metrics, error) {
	if k.unmeasured {
		return Metrics{}, j.notFinite(dataset.Validation)
	}
	return j.withTest(k.Validation, test)
}
