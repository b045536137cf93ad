package jobcmd

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/ops/download"
	"github.com/assay/assay/internal/ops/rundir"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// downloadCommand returns the command assay job download.
func (a *commands) downloadCommand() *cobra.Command {
	var d download.Options
	run := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		job, kept, err := d.Save(ctx, cluster, args[0])
		if kept != "" {
			a.Progress.Note("the earlier run is kept in %s", kept)
		}
		if err != nil {
			return err
		}
		err = a.Report(NewJobJSON(job), func(t *app.Table) {
			t.Row("saved\t%s, %s, %s, %s and TensorBoard's events in %s",
				savedModel(job.GetSpec().GetModel()), replay.SpecFile, replay.TranscriptFile, rundir.MetricsFile, d.Out)
			t.Row("state\t%s", stateText(job))
			describeRounds(t, job)
			t.Row("model hash\t%s", job.GetModelHash())
			describeCoverage(t, job.GetCoverage())
			warnOfSuspects(t, job)
			t.Row("to check it\tassay replay %s", d.Out)
		})
		return cmp.Or(err, suspicion(job))
	}
	cmd := a.commandOnJob("download ID", "Save a job's model, resolved job file and transcript", run)
	flags := cmd.Flags()
	flags.StringVar(&d.Out, "out", "", "the `directory` to save into")
	flags.BoolVar(&d.WithData, "with-data", false, "save the shards too, so that a replay needs no dataset")
	flags.BoolVar(&d.WithCheckpoints, "with-checkpoints", false,
		"save the kept checkpoints too, so that a replay can start midway, and assay train --resume can go on")
	return withSuspectsFlag(app.Required(cmd, "out"))
}

// savedModel says which files of a download hold the job's model.
func savedModel(spec *assayv1.ModelSpec) string {
	switch {
	case spec.GetLora() != nil:
		return "the adapter with its tokenizer"
	case spec.GetPretrained() != nil:
		return "the whole model with its tokenizer"
	case spec.GetOnnx().GetBase() != nil:
		return replay.ModelFile + ", " + replay.ONNXFile + ", " + model.BaseFile
	}
	return replay.ModelFile + ", " + replay.ONNXFile
}
