// Package quality judges a trained model. It scores a baseline that ignores the inputs, tells measured scores from
// missing ones, and warns the user about a model that is of little use.
package quality

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Score is a model's loss and accuracy on one split of the data. A field is nil if it has not been measured.
type Score struct{ Loss, Accuracy *float64 }

// Scores holds the scores of a job's model on each split. Accuracy is never measured on the training split.
type Scores struct{ Training, Validation, Test Score }

// HasAccuracy reports whether accuracy is defined for a resolved job, which is so unless the job is a regression, or
// its model computes its own loss.
func HasAccuracy(spec *assayv1.JobSpec) bool {
	loss := spec.GetLoss()
	return loss.GetMse() == nil && loss.GetL1() == nil && loss.GetGraph() == nil
}

// ScoresOf extracts the scores from a job's status, in which a zero may also stand for a score that was not measured. A
// job that diverged has no model and so no scores, although its history keeps the earlier ones.
func ScoresOf(job *assayv1.Job) Scores {
	var s Scores
	if job.GetState() == assayv1.JobState_JOB_STATE_FAILED || job.GetRound() == jobinfo.FirstRound(job) {
		return s
	}
	score := func(loss, accuracy float64, due bool) Score {
		switch {
		case !due && loss == 0 && accuracy == 0:
			return Score{}
		case HasAccuracy(job.GetSpec()):
			return Score{&loss, &accuracy}
		}
		return Score{Loss: &loss}
	}
	// The baseline has a loss exactly for the splits that have rows, which tells a perfect score of 0 from no score.
	baseline := job.GetBaseline()
	if baseline == nil {
		baseline = new(assayv1.Baseline)
	}
	succeeded, every := job.GetState() == assayv1.JobState_JOB_STATE_SUCCEEDED, job.GetSpec().GetValidateEvery()
	validated := succeeded || every > 0 && job.GetRound() > every
	s.Training.Loss = new(job.GetTrainLoss())
	s.Validation = score(job.GetValidationLoss(), job.GetValidationAccuracy(),
		validated && baseline.ValidationLoss != nil)
	s.Test = score(job.GetTestLoss(), job.GetTestAccuracy(), succeeded && baseline.TestLoss != nil)
	return s
}

// Assess completes a job's status before it is shown to the user. It lists the scores that were not measured, and adds
// the chances of an escape and the results of Warnings. All are derived from the other fields, so they are never
// stored. Calling Assess a second time changes nothing.
func Assess(job *assayv1.Job) {
	s := ScoresOf(job)
	if !jobinfo.Ended(job) {
		// Programs that follow a job print the training loss of every status, so a running job always has one.
		s.Training.Loss = new(job.GetTrainLoss())
	}
	job.Unmeasured = nil
	for name, value := range map[string]*float64{
		"train_loss":      s.Training.Loss,
		"validation_loss": s.Validation.Loss, "validation_accuracy": s.Validation.Accuracy,
		"test_loss": s.Test.Loss, "test_accuracy": s.Test.Accuracy,
	} {
		if value == nil {
			job.Unmeasured = append(job.Unmeasured, name)
		}
	}
	slices.Sort(job.Unmeasured)
	if c := job.GetCoverage(); c != nil {
		c.EscapeChances = auditdraw.EscapeChances(job.GetSpec().GetAuditRate(), c.GetTasks()-c.GetRecomputed())
	}
	for _, warning := range Warnings(job) {
		if !slices.Contains(job.GetWarnings(), warning) {
			job.Warnings = append(job.Warnings, warning)
		}
	}
}

// AssessHistory completes a job's history before it is shown to the user. It appends the final validation of a job that
// has succeeded, unless the job keeps its best model and so has that validation already. It also marks the accuracies
// of a regression as not measured.
func AssessHistory(history *assayv1.GetJobHistoryResponse, job *assayv1.Job) {
	succeeded := job.GetState() == assayv1.JobState_JOB_STATE_SUCCEEDED
	if succeeded && job.GetKeptRound() == 0 && ScoresOf(job).Validation.Loss != nil {
		history.Validations = append(history.Validations, &assayv1.Validation{
			Round: job.GetRound(), Loss: job.GetValidationLoss(), Accuracy: job.GetValidationAccuracy(),
		})
	}
	if HasAccuracy(job.GetSpec()) {
		return
	}
	// A running job may share these messages, so they are replaced instead of modified.
	for i, v := range history.GetValidations() {
		history.Validations[i] = &assayv1.Validation{
			Round: v.GetRound(), Loss: v.GetLoss(), Unmeasured: []string{"accuracy"},
		}
	}
}

// Warnings returns a message for each way in which a finished job's model is of little use, with the likely cause. The
// model may be no better than the baseline, or may never predict some class.
func Warnings(job *assayv1.Job) (warnings []string) {
	test, baseline := ScoresOf(job).Test, job.GetBaseline()
	if test.Loss == nil {
		return nil
	}
	missed, rare := missedClasses(job.GetConfusion())
	useless := baseline != nil && baseline.TestLoss != nil && !beats(test, baseline, isWeighted(job.GetSpec()))
	if useless {
		figures := fmt.Sprintf("its test loss is %.4g against %.4g", *test.Loss, baseline.GetTestLoss())
		if test.Accuracy != nil {
			figures = fmt.Sprintf("its test accuracy is %.2f%% against %.2f%%",
				100**test.Accuracy, 100*baseline.GetTestAccuracy())
			if *test.Accuracy > baseline.GetTestAccuracy() {
				figures += fmt.Sprintf(", which could be luck on %d rows", baseline.GetTestRows())
			}
		}
		warnings = append(warnings, fmt.Sprintf("the model is no better than its baseline (%s): %s; %s",
			baseline.GetGuess(), figures, likelyCause(job, rare)))
	}
	if len(missed) > 0 {
		const most = 5
		names := strings.Join(missed[:min(len(missed), most)], ", ")
		if len(missed) > most {
			names += fmt.Sprintf(" or %d other classes", len(missed)-most)
		}
		warning := fmt.Sprintf("the model never predicts %s, which the test rows have", names)
		if !useless { // Otherwise the first warning has already given the cause.
			warning += "; " + likelyCause(job, rare)
		}
		warnings = append(warnings, warning)
	}
	return warnings
}

func isWeighted(spec *assayv1.JobSpec) bool {
	loss := spec.GetLoss()
	return len(loss.GetCrossEntropy().GetClassWeights())+len(loss.GetBinaryCrossEntropy().GetClassWeights()) > 0
}

// beats reports whether a model's test score is better than the baseline's by more than chance would explain. weighted
// says that the job's loss has class weights.
func beats(test Score, baseline *assayv1.Baseline, weighted bool) bool {
	const leastGain = 0.01 // as a fraction of the baseline's loss
	lowerLoss := *test.Loss < (1-leastGain)*baseline.GetTestLoss()
	if test.Accuracy == nil || weighted && lowerLoss { // Class weights give up accuracy on purpose.
		return lowerLoss
	}
	// An overconfident model has a high loss however often it is right, so a clear gain in accuracy is enough.
	chance, rows := baseline.GetTestAccuracy(), float64(max(baseline.GetTestRows(), 1))
	luck := 2 * math.Sqrt(chance*(1-chance)/rows)
	gain := *test.Accuracy - chance
	return gain > luck || gain > 0 && lowerLoss
}

// missedClasses returns the quoted names of the classes that occur in the test rows but that the model never predicts.
// rare reports whether each of those classes has under half the rows of an average class.
func missedClasses(m *assayv1.ConfusionMatrix) (names []string, rare bool) {
	n := len(m.GetClasses())
	if len(m.GetCounts()) != n*n {
		return nil, false
	}
	actual, predicted, rows := make([]int, n), make([]int, n), 0
	for i, count := range m.GetCounts() {
		actual[i/n] += int(count)
		predicted[i%n] += int(count)
		rows += int(count)
	}
	rare = true
	for class, name := range m.GetClasses() {
		if actual[class] > 0 && predicted[class] == 0 {
			names = append(names, fmt.Sprintf("%q", name))
			rare = rare && 2*n*actual[class] < rows
		}
	}
	return names, rare && len(names) > 0
}

// likelyCause returns advice on why a job's model is poor. The advice is based on the job's settings, and on how the
// last training loss compares with the baseline's loss.
func likelyCause(job *assayv1.Job, missesRareClasses bool) string {
	spec, trained, guessed := job.GetSpec(), job.GetTrainLoss(), job.GetBaseline().GetTestLoss()
	weighted := isWeighted(spec)
	tunes := spec.GetModel().GetPretrained() != nil // Such a job takes neither class weights nor scaled inputs.
	switch {
	case job.GetBaseline().GetTestAccuracy() == 1:
		return "every test row is of that one class, so the test tells nothing; give it rows of the others"
	case job.GetBaseline() != nil && HasAccuracy(spec) && job.GetBaseline().GetTestAccuracy() == 0:
		return "no test row is of training's commonest class, so check that the two name their classes alike"
	case missesRareClasses && spec.GetAggregation().GetMean() == nil:
		return "a robust rule discards the few updates that carry a rare class, so try aggregation: {mean: {}}"
	case missesRareClasses && tunes:
		return "a rare class has little weight in the loss, so try more rows of it, or more rounds"
	case missesRareClasses && !weighted:
		return "a rare class has little weight in the loss, so try class_weights, or more rounds"
	case trained < guessed/2 && job.GetTestLoss() >= guessed:
		return "it fits the training rows and not the test rows, so try fewer rounds or more rows, " +
			"and check that the two are alike"
	case weighted:
		return "class_weights trade accuracy on some classes for others, so check them, or try more rounds"
	case !HasAccuracy(spec) && !spec.GetDataset().GetStandardizeLabels():
		return "the labels may be far from the scale of the model's outputs, so try dataset: {standardize_labels: true}"
	case job.GetTestLoss() < 0.9*guessed:
		return "it is still learning, so try more rounds"
	case tunes:
		return "too high a learning rate ruins a pretrained model, so try a lower one if the training loss rose, " +
			"and otherwise try more rounds"
	case guessed > 0 && trained > 1.5*guessed:
		return "its training loss is still high, so try a lower learning rate, or scale large inputs with " +
			"standardize or normalize"
	}
	return "it has learnt little from the inputs, so check that the label is the right one, " +
		"and try more rounds or another learning rate"
}
