package replay

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/quality"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A stage says what a round record stands for.
type stage int

const (
	trainingRound stage = iota
	wholeEvaluation
	// A job that keeps its best model has these two in place of wholeEvaluation.
	lastValidation
	keptTest
)

// stageAt returns the stage and the tasks of the record that follows a number of others.
func (r *replay) stageAt(position, exponent int) (stage, []training.Task, error) {
	switch j, evaluated := r.job, position-r.rounds; {
	case evaluated < 0 && position < j.Rounds:
		return trainingRound, j.Round(position, exponent), nil
	case r.rounds < j.Rounds && j.Patience == 0:
		return 0, nil, errors.New("it comes before the job's last round")
	case evaluated == 0 && !j.KeepBest:
		return wholeEvaluation, j.Evaluation(), nil
	case evaluated == 0:
		return lastValidation, j.LastValidation(r.rounds), nil
	case evaluated == 1 && j.KeepBest:
		return keptTest, j.Test(), nil
	}
	return 0, nil, errors.New("the transcript goes on after the job's end")
}

// round checks the receipts of the record that follows a number of others, and recomputes its tasks if it is in the
// chosen range.
func (r *replay) round(position int, record *assayv1.RoundRecord) error {
	stage, tasks, err := r.stageAt(position, int(record.GetExponent()))
	if err != nil {
		return err
	}
	switch hash := record.GetModelHash(); {
	case (stage == wholeEvaluation || stage == keptTest) && !bytes.Equal(hash, r.model[:]):
		return errors.New("the model changes after the job's last round")
	case stage == trainingRound && position+1 == int(r.outcome.GetKeptRound()) && !bytes.Equal(hash, r.modelHash):
		return errors.New("the job has kept the model after this round, and the transcript ends with another")
	}
	if err := r.receipts.check(tasks, r.model, record.GetTasks()); err != nil {
		return err
	}
	if position == r.done && min(position, r.rounds-1) <= r.Last {
		if err := r.recompute(stage, record); err != nil {
			return err
		}
		r.done++
		r.Progress(r.solo.State.Round, r.job.Rounds, float64(r.solo.State.Loss))
	}
	r.model, err = blob.HashFrom(record.GetModelHash())
	return err
}

// recompute trains one round, or runs a stage of the final evaluation, and compares the results with the record.
func (r *replay) recompute(stage stage, record *assayv1.RoundRecord) (err error) {
	state := r.solo.State
	if state.Err() != nil || stage != keptTest && training.Hash(state.Weights) != r.model ||
		state.Exponent != int(record.GetExponent()) || r.job.Trains(state) != (stage == trainingRound) {
		return errors.New("the round's record does not follow from the training state before that round")
	}
	r.solo.Inspect = func(_ []training.Task, updates []training.Update) error {
		for i, update := range updates {
			receipt := record.GetTasks()[i].GetReceipt()
			if what := wrongPart(r.job.Job, receipt, update, training.Hash(update)); what != "" {
				accusation := fmt.Errorf("task %d: worker %s signed a wrong %s", i, signer(receipt), what)
				return cmp.Or(corrected(r.job), accusation)
			}
		}
		return nil
	}
	var kept []int
	switch stage {
	case trainingRound:
		err = r.solo.Round()
		kept = r.solo.Kept
	case wholeEvaluation:
		r.metrics, err = r.solo.Evaluate()
	case lastValidation:
		err = r.solo.Choose()
	case keptTest:
		r.metrics, err = r.solo.Measure()
	}
	weights := r.solo.Result.Weights
	if stage == trainingRound {
		weights = state.Weights
	}
	switch {
	case err != nil && !errors.As(err, &r.diverged):
		return err
	case !bytes.Equal(record.GetModelHash(), training.Hash(weights).Bytes()):
		return errors.New("the recomputed updates do not give the model that is recorded")
	case record.GetLoss() != state.Loss:
		return fmt.Errorf("the recomputed loss is %g, and %g is recorded", state.Loss, record.GetLoss())
	case !slices.EqualFunc(kept, record.GetKept(), func(a int, b uint32) bool { return a == int(b) }):
		return fmt.Errorf("the aggregation rule keeps the slots %v, and %v are recorded", kept, record.GetKept())
	}
	return nil
}

// checkOutcome checks that the outcome at the end of the transcript is the one that the rounds lead to.
func (r *replay) checkOutcome() error {
	o, whole := r.outcome, r.done == r.records()
	earned := quality.Succeeded(r.job.Job, r.metrics)
	earned.AuditKey = o.GetAuditKey()
	evaluations := 1
	if r.job.KeepBest {
		earned.KeptRound, evaluations = uint32(r.solo.Result.Round), 2
	}
	var sound bool
	switch o.GetState() {
	case assayv1.JobState_JOB_STATE_SUCCEEDED:
		sound = r.evaluations == evaluations && (!whole || r.diverged == nil && proto.Equal(o, earned))
	case assayv1.JobState_JOB_STATE_FAILED:
		sound = !whole || r.diverged != nil
	case assayv1.JobState_JOB_STATE_CANCELLED:
		sound = true
	default:
		// The evaluation is sealed together with the outcome. A job may pause just before it, with every round sealed.
		sound = o == nil && r.evaluations == 0
		if o == nil && !sound {
			return fmt.Errorf("%s is cut off before the job's outcome", r.path(TranscriptFile))
		}
	}
	if !sound {
		return fmt.Errorf("%s: the outcome or its metrics are not what the rounds lead to", r.path(TranscriptFile))
	}
	return nil
}
