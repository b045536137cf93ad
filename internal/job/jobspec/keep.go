package jobspec

import (
	"fmt"

	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// These are the values of a spec's keep field.
const (
	keepBest = "best"
	keepLast = "last"
)

// choice resolves keep and patience. A job without patience gets no default for keep, so its resolved spec has the same
// bytes as in earlier releases.
func (r *resolver) choice(s *assayv1.JobSpec) training.Choice {
	patience := r.count("patience", s.GetPatience(), 0, maxRounds)
	if patience > 0 {
		fill(&s.Keep, keepBest)
	}
	r.require(s.Keep == nil || s.GetKeep() == keepBest || s.GetKeep() == keepLast, "keep",
		"is %.40q, and must be %s or %s", s.GetKeep(), keepBest, keepLast)
	return training.Choice{KeepBest: s.GetKeep() == keepBest, Patience: patience}
}

// checkValidations refuses a job that is to be decided by validations, and has none.
func (r *resolver) checkValidations(c training.Config) {
	if !c.Chooses() {
		return
	}
	field := "keep"
	if c.Patience > 0 {
		field = "patience"
	}
	r.require(c.Data.Validation.Rows > 0, field,
		"needs validation rows, and the data has none; hold some out, as in dataset: {source: PATH, validation: 0.1}")
	r.require(c.ValidateEvery > 0, "validate_every",
		"is 0, and %s needs validations during training; raise it, or leave it out", field)
}

// choiceWarning returns a warning if a job is too short for its validations to decide anything, and otherwise "".
func choiceWarning(job *training.Job) string {
	if !job.Chooses() || job.ValidateEvery < job.Rounds {
		return ""
	}
	return fmt.Sprintf("validate_every: is %d, so the %d rounds have only one validation, and the last model is kept; "+
		"lower it", job.ValidateEvery, job.Rounds)
}
