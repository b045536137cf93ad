// Package localrun trains a job in this process, to the same bits as a cluster would. A run keeps its metrics and a
// checkpoint on disk, so that it can be resumed.
package localrun

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/ops/rundir"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Config says which job to train, and where.
type Config struct {
	// Spec is the job as its file gives it, without the defaults.
	Spec *assayv1.JobSpec
	// Files are the data and the model files that Spec names.
	Files *jobinput.Files
	// Dir receives the model, the metrics and the checkpoint.
	Dir rundir.Dir
	// Machine is the CPU or GPU that computes.
	Machine training.Machine
	// Resume has the run go on from the run or the downloaded job in Dir.
	Resume bool
	// Note is called with each message for the user, as fmt.Printf would be.
	Note func(format string, args ...any)
	// TimeLeft, unless nil, is called with the seconds that the remaining rounds take at this run's speed.
	TimeLeft func(seconds float64)
	// Progress is called after every round.
	Progress func(round, rounds int, loss float64)
	// TokenProgress is called in place of Progress for a pretrained model. It also gets the number of tokens that have
	// been read, and how many this run reads in a second.
	TokenProgress func(round, rounds int, loss float64, tokens uint64, perSecond float64)
}

// Train runs a job in this process, writes its results into c.Dir, and returns the job's final status. A job that
// diverges or is interrupted is not an error: the state and the reason in its status say what happened.
func Train(ctx context.Context, c Config) (*assayv1.Job, error) {
	if err := c.Files.RequireData(ctx, c.Spec.GetDataset()); err != nil {
		return nil, err
	}
	c.Spec.Extends = nil // Training from round 0 gives an extension's model too.
	if c.Resume {
		keepDefaults(c.Dir, c.Spec)
	}
	spec, job, err := jobspec.Resolve(c.Spec, c.Files.Data.Manifest, c.Files.Fetch)
	if err != nil {
		return nil, usererr.Wrap(err)
	}
	result := &assayv1.Job{Id: "local", Spec: spec, Rounds: uint32(job.Rounds), Warnings: jobspec.Warnings(job)}
	for _, warning := range result.GetWarnings() {
		c.Note("warning: %s", warning)
	}
	result.Baseline, err = quality.Baseline(job, c.Files.Fetch)
	if err != nil {
		return nil, err
	}
	if err := c.Dir.CheckRoomFor(spec, c.Files.Paths); err != nil {
		return nil, err
	}
	lock, err := c.Dir.Lock()
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }() // the lock ends with the process at the latest
	from, err := c.begin(spec, job)
	if err != nil {
		return nil, err
	}
	journal, err := openJournal(c.Dir, spec, from)
	if err != nil {
		return nil, err
	}
	defer journal.close()
	if job.Model.Pretrained != nil {
		c.Note("%s", describeTuning(job))
	}

	err = c.compute(ctx, job, from.state, journal, result)
	if _, diverged := errors.AsType[*training.DivergedError](err); diverged {
		result.State, result.Reason = assayv1.JobState_JOB_STATE_FAILED, err.Error()
	} else if err != nil {
		return nil, err
	}
	return result, nil
}

// compute trains the job's remaining rounds, and then evaluates and saves the model unless ctx has ended first. It
// fills in result with the progress that it has made, even if it returns an error.
func (c Config) compute(
	ctx context.Context, job *training.Job, state *training.State, journal *journal, result *assayv1.Job,
) (err error) {
	solo := job.NewSolo(state, c.Machine, c.Files.Fetch)
	defer solo.Close()
	if base := c.Files.Pretrained; base != nil {
		solo.SetBase(func() (*graph.Base, error) { return base.Base(), nil })
	}
	solo.StayOnDevice()
	first, began := state.Round, time.Now()
	showSpeed := func() {
		roundsPerSecond := float64(state.Round-first) / max(time.Since(began), 1).Seconds()
		result.SamplesPerSecond = roundsPerSecond * float64(job.RowsPerRound())
		if c.TimeLeft != nil && roundsPerSecond > 0 {
			c.TimeLeft(float64(job.Rounds-state.Round) / roundsPerSecond)
		}
		result.TokensPerSecond = roundsPerSecond * job.TokensPerRound()
		result.Tokens = uint64(float64(state.Round) * job.TokensPerRound())
	}
	for err == nil && job.Trains(state) && ctx.Err() == nil {
		err = solo.Round()
		if err == nil {
			err = journal.record(state, job.Validates(state.Round-1))
			if err == nil && journal.isCheckpointDue() {
				err = save(solo, journal)
			}
			showSpeed()
			c.showProgress(result, state)
		}
	}
	if syncErr := solo.Sync(); syncErr != nil {
		return syncErr
	}
	showSpeed()
	showState(result, job, state)
	if err != nil {
		return err
	}
	if err := journal.save(state); err != nil {
		return err
	}
	if job.Trains(state) {
		result.State = assayv1.JobState_JOB_STATE_CANCELLED
		result.Reason = "interrupted; run it again with --resume to go on"
		return nil
	}
	if err := evaluate(solo, job, result); err != nil {
		return err
	}
	_, _ = journal.events.Write(rundir.FinalEvents(time.Now(), result)) // Flush reports a failure
	spec := proto.CloneOf(result.GetSpec())
	if base := c.Files.Pretrained; base != nil && job.Model.Pretrained != nil {
		spec.GetModel().GetPretrained().Source = &base.Folder // An adapter names its base by this path.
	}
	return errors.Join(c.Dir.WriteResult(job, spec, solo.Result.Weights, c.Files.Fetch), journal.events.Flush())
}

// showProgress tells the user about the round that has just ended.
func (c Config) showProgress(result *assayv1.Job, state *training.State) {
	rounds, loss := int(result.GetRounds()), float64(state.Loss)
	if result.GetTokens() > 0 {
		c.TokenProgress(state.Round, rounds, loss, result.GetTokens(), result.GetTokensPerSecond())
	} else {
		c.Progress(state.Round, rounds, loss)
	}
}

// describeTuning says in one line what a job on a pretrained model is about to do, since its defaults vary.
func describeTuning(job *training.Job) string {
	train := job.Data.Train
	return fmt.Sprintf("training %d parameters on %d examples of %d tokens in all, for %d rounds (%.3g epochs)",
		job.Model.Size(), train.Examples, train.Tokens, job.Rounds,
		float64(job.Rounds)*float64(job.RowsPerRound())/float64(train.Rows))
}

// save writes a checkpoint of the solo's current state.
func save(solo *training.Solo, journal *journal) error {
	if err := solo.Sync(); err != nil {
		return err
	}
	return journal.save(solo.State)
}

// showState copies the round, the model hash and the losses of a training state into a job's status, and counts the
// tasks that led to that state.
func showState(result *assayv1.Job, job *training.Job, state *training.State) {
	result.Round, result.SealedRound = uint32(state.Round), uint32(state.Round)
	result.ModelHash, result.TrainLoss = job.ModelHash(training.Hash(state.Weights)).String(), float64(state.Loss)
	result.ValidationLoss, result.ValidationAccuracy = state.Validation.Loss, state.Validation.Accuracy
	for round := range state.Round {
		result.Tasks += uint64(len(job.Round(round, 0)))
	}
}

// evaluate measures the finished model on the validation and test rows, and records the job's success in result.
func evaluate(solo *training.Solo, job *training.Job, result *assayv1.Job) error {
	m, err := solo.Evaluate()
	if err != nil {
		return err
	}
	jobinfo.ShowOutcome(result, quality.Succeeded(job, m))
	tasks := job.Evaluation()
	if kept := solo.Result; job.KeepBest {
		result.KeptRound, result.ModelHash = uint32(kept.Round), job.ModelHash(training.Hash(kept.Weights)).String()
		tasks = append(job.LastValidation(solo.State.Round), job.Test()...)
	}
	result.Tasks += uint64(len(tasks))
	return nil
}
