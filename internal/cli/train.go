package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/ingest"
	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/replay"
	"github.com/assay/assay/internal/training"
	"github.com/assay/assay/internal/usage"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (a *app) trainCommand() *cobra.Command {
	var (
		out     string
		threads int
		resume  bool
	)
	cmd := a.command("train JOB.yaml", "Train in this one process, to the same bits as any cluster", func(ctx context.Context, args []string) error {
		file, err := jobspec.ReadFile(args[0])
		if err != nil {
			return usage.Wrap(err)
		}
		dir := outDir(cmp.Or(out, filepath.Join("runs", strings.TrimSuffix(filepath.Base(args[0]), filepath.Ext(args[0])))))
		job, err := a.train(ctx, file.Spec, dir, threads, resume)
		if err != nil {
			return file.Locate(err)
		}
		return errors.Join(a.report(newJobJSON(job), func(t *table) {
			describeTraining(t, job)
			t.row("saved in\t%s", dir)
		}), failure(job))
	})
	cmd.Flags().StringVar(&out, "out", "", "the `directory` for the model, metrics and checkpoint (default runs/JOB)")
	cmd.Flags().IntVar(&threads, "threads", 0, "threads to compute on (default all cores)")
	cmd.Flags().BoolVar(&resume, "resume", false, "go on from the checkpoint in --out")
	return cmd
}

func (a *app) readJobData(ctx context.Context, spec *assayv1.DatasetSpec) (*localData, error) {
	switch {
	case spec.GetSource() != "":
		return a.readData(ctx, ingest.Config{Spec: spec})
	case spec.GetName() == dataset.MNISTSmall:
		return readBuiltIn(ctx)
	}
	return nil, usage.Wrap(&jobspec.Error{Field: "dataset", Problem: fmt.Sprintf(
		"names data on a cluster, and this command reads only this machine; give {source: FOLDER}, or {name: %s}", dataset.MNISTSmall)})
}

// train runs a job in this process. One that diverges or is interrupted is no error:
// its state says so.
func (a *app) train(ctx context.Context, spec *assayv1.JobSpec, dir outDir, threads int, resume bool) (*assayv1.Job, error) {
	engine, err := newEngine(threads)
	if err != nil {
		return nil, err
	}
	data, err := a.readJobData(ctx, spec.GetDataset())
	if err != nil {
		return nil, err
	}
	defer data.remove()
	spec, job, err := jobspec.Resolve(spec, data.Manifest)
	if err != nil {
		return nil, usage.Wrap(err)
	}
	journal, state, err := dir.openJournal(spec, job, resume)
	if err != nil {
		return nil, usage.Wrap(err)
	}
	defer journal.close()
	if resume {
		a.progress.note("going on from round %d", state.Round)
	}

	solo := job.NewSolo(state, engine, data.store.Get)
	defer solo.Close()
	first, began := state.Round, time.Now()
	for err == nil && state.Round < job.Rounds && ctx.Err() == nil {
		if err = solo.Round(); err == nil {
			err = journal.record(state)
			a.progress.show(state.Round, job.Rounds, float64(state.Loss))
		}
	}
	result := &assayv1.Job{
		Id: "local", Spec: spec, Round: uint32(state.Round), SealedRound: uint32(state.Round), Rounds: uint32(job.Rounds),
		SamplesPerSecond: float64((state.Round-first)*job.Slots*job.BatchSize) / max(time.Since(began), 1).Seconds(),
		ModelHash:        training.Hash(state.Weights).String(), TrainLoss: float64(state.Loss), Tasks: uint64(state.Round * job.Slots),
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
	return result, dir.write(replay.ModelFile, job.Parameters.Safetensors(state.Weights))
}

func evaluate(solo *training.Solo, job *training.Job, result *assayv1.Job) error {
	m, err := solo.Evaluate()
	result.State = assayv1.JobState_JOB_STATE_SUCCEEDED
	result.Tasks += uint64(len(job.Evaluation()))
	result.ValidationLoss, result.ValidationAccuracy = m.Validation.Loss, m.Validation.Accuracy
	result.TestLoss, result.TestAccuracy = m.Test.Loss, m.Test.Accuracy
	return err
}
