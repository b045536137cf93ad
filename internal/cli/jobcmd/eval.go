package jobcmd

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/datacmd"
	"github.com/assay/assay/internal/cli/machinecmd"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/job/scoring"
	"github.com/assay/assay/internal/sys/usererr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// An evaluation holds the flags of assay eval, and the model that it scores.
type evaluation struct {
	*commands
	scoring.Config
	split, base string
	source      func(path string) ingest.Config
	compute     machinecmd.ComputeFlags
	// tuned is nil unless the model is a pretrained one.
	tuned *modelfolder.Tuned
}

// evalCommand returns the command assay eval.
func (a *commands) evalCommand() *cobra.Command {
	e := &evaluation{commands: a}
	cmd := a.Command("eval RUN SOURCE", "Score a trained model on labelled data", e.run)
	cmd.Long = cmd.Short + `.

RUN is any MODEL that assay predict takes. SOURCE is any source that a job can train on, or mnist-small.
All its rows are scored, or only its test rows if it has several splits. Columns and classes are matched by name.
With --split, SOURCE is the job's own data, with the job's options as flags, and is divided as the job divided it.`
	cmd.Flags().StringVar(&e.split, "split", "", "score the job's own rows of this `split`: train, validation or test")
	cmd.Flags().StringVar(&e.base, "base", "", "the `folder` or name of an adapter's base, if that has moved")
	e.source = datacmd.SourceFlags(cmd)
	return machinecmd.WithCompute(a.App, cmd, &e.compute)
}

// run runs assay eval.
func (e *evaluation) run(ctx context.Context, args []string) (err error) {
	e.Machine, err = e.compute.Open()
	if err != nil {
		return err
	}
	defer e.compute.Close()
	release, err := e.openModel(ctx, folderOf(args[0]))
	if err != nil {
		return datacmd.BlameInput(ctx, err)
	}
	defer release()
	rows, err := e.readRows(ctx, args[1])
	if err != nil {
		return datacmd.BlameInput(ctx, err)
	}
	defer rows.Remove()
	e.Data, e.Fetch, e.Progress = rows.Manifest, rows.Store.Get, e.App.Progress.ShowCount
	if e.tuned != nil {
		e.Model = model.FromPretrained(e.tuned.Model, model.Card{Data: rows.Layout})
	}
	result, err := scoring.Score(ctx, e.Config)
	if err != nil {
		return err
	}
	return e.Report(result, func(t *app.Table) { describeScores(t, result) })
}

// openModel loads the model at path, and the resolved job beside it if there is one. The caller must call release.
func (e *evaluation) openModel(ctx context.Context, path string) (release func(), err error) {
	dir := path
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		dir = filepath.Dir(path)
	}
	// A model that has been renamed need not belong to the job beside it.
	if name := filepath.Base(path); dir == path || name == replay.ONNXFile || name == replay.ModelFile {
		file, err := jobfile.Read(filepath.Join(dir, replay.SpecFile))
		if err == nil {
			e.Job = file.Spec
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if isPretrained(path) {
		tuned, base, err := modelfolder.Load(ctx, path, e.base, datacmd.HubConfig(e.App))
		if err != nil {
			return nil, err
		}
		e.tuned, e.Weights, e.Base = tuned, tuned.Weights, base.Base()
		return base.Close, nil
	} else if e.base != "" {
		return nil, usererr.Errorf("--base is only for a pretrained model, and %s is not one", path)
	}
	e.Model, err = openTrained(ctx, path)
	if err != nil {
		return nil, err
	}
	e.Weights = e.Model.Initial(0)
	return func() {}, nil
}

// describeScores writes a model's scores, and for classes a line for each class that the rows or the predictions have.
func describeScores(t *app.Table, r *scoring.Result) {
	t.Row("rows\t%d", r.Rows)
	t.Row("loss\t%.6g", r.Loss)
	if r.Accuracy != nil {
		t.Row("accuracy\t%.2f%%", 100**r.Accuracy)
	}
	for _, figure := range []struct {
		name  string
		value *float64
	}{
		{"perplexity", r.Perplexity}, {"mean absolute error", r.MeanAbsoluteError},
		{"root mean squared error", r.RootMeanSquaredError}, {"R squared", r.R2},
	} {
		if figure.value != nil {
			t.Row("%s\t%.6g", figure.name, *figure.value)
		}
	}
	confusion := &assayv1.ConfusionMatrix{Classes: r.Classes}
	for _, count := range slices.Concat(r.ConfusionMatrix...) {
		confusion.Counts = append(confusion.Counts, uint32(count))
	}
	describeConfusion(t, confusion)
	if len(r.Classes) > 0 {
		t.Row("\nCLASS\tPRECISION\tRECALL\tF1\tROWS")
	}
	for _, class := range r.Classes {
		t.Row("%s\t%.4f\t%.4f\t%.4f\t%d", class, r.Precision[class], r.Recall[class], r.F1[class], r.Support[class])
	}
}
