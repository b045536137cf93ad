package jobcmd

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/machinecmd"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/ops/localrun"
	"github.com/assay/assay/internal/ops/rundir"
)

// A localJob is a job file that has been read, with its data and model, and the machine that is to compute the job.
type localJob struct {
	path    string
	file    *jobfile.File
	files   *jobinput.Files
	machine training.Machine
}

// withLocalJob returns the body of a command whose argument is a job file to compute in this process. The body opens
// the machine and reads the job, calls use, and then releases both.
func (a *commands) withLocalJob(compute *machinecmd.ComputeFlags, use func(context.Context, localJob) error,
) func(context.Context, []string) error {
	return func(ctx context.Context, args []string) error {
		machine, err := compute.Open()
		if err != nil {
			return err
		}
		defer compute.Close()
		file, files, err := a.readJob(ctx, args[0], jobinput.Access{})
		if err != nil {
			return err
		}
		defer files.Remove()
		return use(ctx, localJob{path: args[0], file: file, files: files, machine: machine})
	}
}

// trainCommand returns the command assay train.
func (a *commands) trainCommand() *cobra.Command {
	var (
		out     string
		compute machinecmd.ComputeFlags
		resume  bool
	)
	run := a.withLocalJob(&compute, func(ctx context.Context, local localJob) error {
		name := strings.TrimSuffix(filepath.Base(local.path), filepath.Ext(local.path))
		if local.path == standardInput {
			name = "job"
		}
		dir := rundir.Dir(cmp.Or(out, filepath.Join("runs", name)))
		job, err := localrun.Train(ctx, localrun.Config{
			Spec: local.file.Spec, Files: local.files, Dir: dir, Machine: local.machine, Resume: resume,
			Note: a.Progress.Note, TimeLeft: a.Progress.SetTimeLeft,
			Progress: a.Progress.Show, TokenProgress: a.Progress.ShowTokens,
		})
		if err != nil {
			return local.file.Locate(err)
		}
		result := struct {
			JobJSON
			Directory rundir.Dir `json:"directory"`
		}{NewJobJSON(job), dir}
		return errors.Join(a.Report(result, func(t *app.Table) {
			describeTraining(t, job)
			t.Row("saved in\t%s", dir)
		}), Failure(job))
	})
	cmd := a.Command("train JOB.yaml", "Train in this one process, to the same bits as any cluster", run)
	cmd.Flags().StringVar(&out, "out", "", "the `directory` for the model, metrics and checkpoint (default runs/JOB)")
	cmd.Flags().BoolVar(&resume, "resume", false, "go on from the run or the downloaded job in --out")
	return machinecmd.WithCompute(a.App, a.withOverrides(cmd), &compute)
}
