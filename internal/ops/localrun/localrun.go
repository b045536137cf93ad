// Package localrun trains a job in this process, to the same bits as a cluster would. A run keeps its metrics and a
// checkpoint on disk, so that it can be resumed.
package localrun

import (
	"context"
	"errors"
	"time"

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
	// Progress is called after every round.
	Progress func(round, rounds int, loss float64)
}

// Train runs a job in this process. One that diverges or is interrupted is no error:
// its state says so.
func Train(ctx context.Context, c Config) (*assayv1.Job, error) {
	spec, files, dir, machine, resume := c.Spec, c.Files, c.Dir, c.Machine, c.Resume
	if err := files.CompleteHere(ctx, spec.GetDataset()); err != nil {
		return nil, err
	}
	if resume {
		keepDefaults(dir, spec)
	}
	spec, job, err := jobspec.Resolve(spec, files.Data.Manifest, files.Fetch)
	if err != nil {
		return nil, usererr.Wrap(err)
	}
	for _, warning := range jobspec.Warnings(job) {
		c.Note("warning: %s", warning)
	}
	baseline, err := quality.Baseline(job, files.Fetch)
	if err != nil {
		return nil, err
	}
	if err := dir.CheckRoom(files.Paths); err != nil {
		return nil, err
	}
	lock, err := dir.Lock()
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }() // the lock ends with the process at the latest
	from, err := c.begin(dir, spec, job, resume)
	if err != nil {
		return nil, err
	}
	journal, err := openJournal(dir, spec, from)
	if err != nil {
		return nil, err
	}
	defer journal.close()

	state := from.state
	solo := job.NewSolo(state, machine, files.Fetch)
	defer solo.Close()
	first, began := state.Round, time.Now()
	for err == nil && state.Round < job.Rounds && ctx.Err() == nil {
		if err = solo.Round(); err == nil {
			err = journal.record(state, job.Validates(state.Round-1))
			c.Progress(state.Round, job.Rounds, float64(state.Loss))
		}
	}
	result := &assayv1.Job{
		Id: "local", Spec: spec, Round: uint32(state.Round), SealedRound: uint32(state.Round), Rounds: uint32(job.Rounds),
		SamplesPerSecond: float64((state.Round-first)*job.RowsPerRound()) / max(time.Since(began), 1).Seconds(),
		ModelHash:        training.Hash(state.Weights).String(), TrainLoss: float64(state.Loss), Warnings: jobspec.Warnings(job),
		ValidationLoss: state.Validation.Loss, ValidationAccuracy: state.Validation.Accuracy, Baseline: baseline,
	}
	for round := range state.Round {
		result.Tasks += uint64(len(job.Round(round, 0)))
	}
	if err == nil {
		err = journal.save(state)
	}
	if err == nil && state.Round < job.Rounds {
		result.State, result.Reason = assayv1.JobState_JOB_STATE_CANCELLED, "interrupted; run it again with --resume to go on"
		return result, nil
	}
	if err == nil {
		err = evaluate(solo, job, result)
	}
	if _, diverged := errors.AsType[*training.DivergedError](err); diverged {
		result.State, result.Reason = assayv1.JobState_JOB_STATE_FAILED, err.Error()
		return result, nil
	} else if err != nil {
		return nil, err
	}
	_, _ = journal.events.Write(rundir.FinalEvents(time.Now(), result)) // Flush reports a failure
	return result, errors.Join(dir.WriteModel(job.Model, state.Weights), journal.events.Flush())
}

func evaluate(solo *training.Solo, job *training.Job, result *assayv1.Job) error {
	m, err := solo.Evaluate()
	if err == nil {
		jobinfo.ShowOutcome(result, quality.Succeeded(job, m))
		result.Tasks += uint64(len(job.Evaluation()))
	}
	return err
}
