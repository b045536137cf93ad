// Package ranking picks jobs out of a list, and orders them by their results or their cost.
package ranking

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/spelling"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Figure names a number by which jobs can be ranked. The names are those of the fields of a job's JSON.
type Figure string

// These are the figures. Spent is in XMR.
const (
	ValidationLoss     Figure = "validation_loss"
	ValidationAccuracy Figure = "validation_accuracy"
	TestLoss           Figure = "test_loss"
	TestAccuracy       Figure = "test_accuracy"
	TrainLoss          Figure = "train_loss"
	Spent              Figure = "spent"
)

// ParseFigure returns the figure with this name. It also accepts cost for spent, and hyphens for underscores.
func ParseFigure(name string) (Figure, error) {
	names := []string{
		string(ValidationLoss), string(ValidationAccuracy), string(TestLoss), string(TestAccuracy), string(TrainLoss),
		string(Spent),
	}
	standard := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "-", "_")
	if standard == "cost" {
		return Spent, nil
	} else if slices.Contains(names, standard) {
		return Figure(standard), nil
	} else if nearest, found := spelling.Nearest(standard, names); found {
		return "", fmt.Errorf("%.64q is not a figure; did you mean %q?", name, nearest)
	}
	return "", fmt.Errorf("%.64q is not a figure; the figures are %s", name, strings.Join(names, ", "))
}

// Of returns a job's value of the figure. It reports false if that has not been measured, or is not finite.
func (f Figure) Of(job *assayv1.Job) (value float64, measured bool) {
	var found *float64
	switch scores := quality.ScoresOf(job); f {
	case ValidationLoss:
		found = scores.Validation.Loss
	case ValidationAccuracy:
		found = scores.Validation.Accuracy
	case TestLoss:
		found = scores.Test.Loss
	case TestAccuracy:
		found = scores.Test.Accuracy
	case TrainLoss:
		found = scores.Training.Loss
	case Spent:
		found = new(float64(job.GetSpent()) / float64(xmr.One))
	}
	if found == nil || math.IsNaN(*found) || math.IsInf(*found, 0) {
		return 0, false
	}
	return *found, true
}

func (f Figure) isAccuracy() bool { return f == ValidationAccuracy || f == TestAccuracy }

// These are the tiers of a ranking. Every job of one tier stands before every job of the next.
const (
	succeededTier = iota
	unfinishedTier
	unmeasuredTier
	failedTier
)

// A Rank is a job's standing under one figure. The lesser Rank is the better one.
type Rank struct {
	Tier  int
	Value float64
}

// RankOf returns a job's standing. Jobs that succeeded come first, even by cost, since a job that diverges is cheap.
func (f Figure) RankOf(job *assayv1.Job) Rank {
	value, measured := f.Of(job)
	if f.isAccuracy() {
		value = -value
	}
	switch state := job.GetState(); {
	case state == assayv1.JobState_JOB_STATE_FAILED:
		return Rank{failedTier, value}
	case !measured:
		return Rank{Tier: unmeasuredTier}
	case state != assayv1.JobState_JOB_STATE_SUCCEEDED:
		return Rank{unfinishedTier, value}
	}
	return Rank{succeededTier, value}
}

// CanBeBest reports whether the job has succeeded, and has the figure.
func (r Rank) CanBeBest() bool { return r.Tier == succeededTier }

// Compare returns a negative number if r is better than other, and a positive number if it is worse.
func (r Rank) Compare(other Rank) int {
	return cmp.Or(cmp.Compare(r.Tier, other.Tier), cmp.Compare(r.Value, other.Value))
}

// Sort puts the best job first. Jobs of equal rank keep their order.
func (f Figure) Sort(jobs []*assayv1.Job) {
	slices.SortStableFunc(jobs, func(a, b *assayv1.Job) int { return f.RankOf(a).Compare(f.RankOf(b)) })
}

// Usual returns the figure by which some jobs are ranked unless the user chooses. It is the first of the validation
// loss, the test loss and the training loss that a job which succeeded has.
func Usual(jobs []*assayv1.Job) Figure {
	for _, f := range []Figure{ValidationLoss, TestLoss} {
		if slices.ContainsFunc(jobs, func(job *assayv1.Job) bool { return f.RankOf(job).CanBeBest() }) {
			return f
		}
	}
	return TrainLoss
}
