package cli

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (a *app) trainCommand() *cobra.Command {
	var (
		out     string
		compute computeFlags
		resume  bool
	)
	cmd := a.command("train JOB.yaml", "Train in this one process, to the same bits as any cluster", func(ctx context.Context, args []string) error {
		machine, err := compute.open()
		if err != nil {
			return err
		}
		defer compute.close()
		file, files, err := a.readJob(ctx, args[0])
		if err != nil {
			return err
		}
		defer files.remove()
		dir := outDir(cmp.Or(out, filepath.Join("runs", strings.TrimSuffix(filepath.Base(args[0]), filepath.Ext(args[0])))))
		job, err := a.train(ctx, file.Spec, files, dir, machine, resume)
		if err != nil {
			return file.Locate(err)
		}
		return errors.Join(a.report(newJobJSON(job), func(t *table) {
			describeTraining(t, job)
			t.row("saved in\t%s", dir)
		}), failure(job))
	})
	cmd.Flags().StringVar(&out, "out", "", "the `directory` for the model, metrics and checkpoint (default runs/JOB)")
	cmd.Flags().BoolVar(&resume, "resume", false, "go on from the run or the downloaded job in --out")
	return a.withCompute(cmd, &compute)
}

// train runs a job in this process. One that diverges or is interrupted is no error:
// its state says so.
func (a *app) train(ctx context.Context, spec *assayv1.JobSpec, files *jobFiles, dir outDir, machine training.Machine, resume bool) (*assayv1.Job, error) {
	if err := files.completeHere(ctx, spec.GetDataset()); err != nil {
		return nil, err
	}
	if resume {
		dir.keepDefaults(spec)
	}
	spec, job, err := jobspec.Resolve(spec, files.data.Manifest, files.fetch)
	if err != nil {
		return nil, usererr.Wrap(err)
	}
	a.warn(jobspec.Warnings(job))
	baseline, err := jobspec.Baseline(job, files.fetch)
	if err != nil {
		return nil, err
	}
	if err := dir.checkRoom(files.paths); err != nil {
		return nil, err
	}
	lock, err := dir.lock()
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }() // the lock ends with the process at the latest
	from, err := a.begin(dir, spec, job, resume)
	if err != nil {
		return nil, err
	}
	journal, err := dir.openJournal(spec, from)
	if err != nil {
		return nil, err
	}
	defer journal.close()

	state := from.state
	solo := job.NewSolo(state, machine, files.fetch)
	defer solo.Close()
	first, began := state.Round, time.Now()
	for err == nil && state.Round < job.Rounds && ctx.Err() == nil {
		if err = solo.Round(); err == nil {
			err = journal.record(state, job.Validates(state.Round-1))
			a.progress.show(state.Round, job.Rounds, float64(state.Loss))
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
	_, _ = journal.events.Write(finalEvents(time.Now(), result)) // Flush reports a failure
	return result, errors.Join(dir.writeModel(job.Model, state.Weights), journal.events.Flush())
}

func evaluate(solo *training.Solo, job *training.Job, result *assayv1.Job) error {
	m, err := solo.Evaluate()
	if err == nil {
		jobinfo.ShowOutcome(result, jobspec.Succeeded(job, m))
		result.Tasks += uint64(len(job.Evaluation()))
	}
	return err
}
