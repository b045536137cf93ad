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
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/ops/localrun"
	"github.com/assay/assay/internal/ops/rundir"
)

// trainCommand returns the command assay train.
func (a *commands) trainCommand() *cobra.Command {
	var (
		out     string
		compute machinecmd.ComputeFlags
		resume  bool
	)
	run := func(ctx context.Context, args []string) error {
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
		name := strings.TrimSuffix(filepath.Base(args[0]), filepath.Ext(args[0]))
		if args[0] == standardInput {
			name = "job"
		}
		dir := rundir.Dir(cmp.Or(out, filepath.Join("runs", name)))
		job, err := localrun.Train(ctx, localrun.Config{
			Spec: file.Spec, Files: files, Dir: dir, Machine: machine, Resume: resume,
			Note: a.Progress.Note, Progress: a.Progress.Show, TokenProgress: a.Progress.ShowTokens,
		})
		if err != nil {
			return file.Locate(err)
		}
		result := struct {
			JobJSON
			Directory rundir.Dir `json:"directory"`
		}{NewJobJSON(job), dir}
		return errors.Join(a.Report(result, func(t *app.Table) {
			describeTraining(t, job)
			t.Row("saved in\t%s", dir)
		}), Failure(job))
	}
	cmd := a.Command("train JOB.yaml", "Train in this one process, to the same bits as any cluster", run)
	cmd.Flags().StringVar(&out, "out", "", "the `directory` for the model, metrics and checkpoint (default runs/JOB)")
	cmd.Flags().BoolVar(&resume, "resume", false, "go on from the run or the downloaded job in --out")
	return machinecmd.WithCompute(a.App, cmd, &compute)
}
