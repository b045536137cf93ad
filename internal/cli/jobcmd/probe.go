package jobcmd

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/machinecmd"
	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/usererr"
)

// probeCommand returns the command assay probe.
func (a *commands) probeCommand() *cobra.Command {
	var (
		out     string
		compute machinecmd.ComputeFlags
	)
	probe := a.withLocalJob(&compute, func(ctx context.Context, local localJob) error {
		file, files := local.file, local.files
		if err := files.RequireData(ctx, file.Spec.GetDataset()); err != nil {
			return err
		}
		_, job, err := jobspec.Resolve(file.Spec, files.Data.Manifest, files.Fetch)
		if err != nil {
			return usererr.Wrap(file.Locate(err))
		} else if job.Data.Test.Rows < job.BatchSize {
			return usererr.Errorf("the test rows do not fill one batch; lower batch_size")
		}
		if job.Model.NeedsBase() {
			job.Model.Base = files.Pretrained.Base() // The mapped file spares the executor a copy in memory.
		}
		probes, err := job.Probe(local.machine, files.Fetch)
		if err != nil {
			return err
		} else if err := saveProbes(out, job, probes); err != nil {
			return err
		}
		return a.Report(map[string]int{"batches": len(probes)}, func(t *app.Table) {
			t.Row("saved\tthe losses and gradients of %d batches in %s", len(probes), out)
		})
	})
	run := func(ctx context.Context, args []string) error {
		if _, err := os.Lstat(out); err == nil {
			return usererr.Errorf("%s exists already; give another --out", out)
		}
		return probe(ctx, args)
	}
	cmd := a.Command("probe JOB.yaml", "Save the loss and gradients of each test batch, with randomness off", run)
	cmd.Flags().StringVar(&out, "out", "", "the safetensors `file` to write")
	return machinecmd.WithCompute(a.App, app.Required(cmd, "out"), &compute)
}

// saveProbes writes a safetensors file, in which the name of each tensor starts with the number of its batch.
func saveProbes(path string, job *training.Job, probes []training.Probe) error {
	var (
		entries []tensorfile.Entry
		values  [][]float32
	)
	for batch, p := range probes {
		add := func(name string, shape graph.Shape, tensor []float32) {
			if tensor != nil {
				entry := tensorfile.Entry{Name: fmt.Sprint(batch, "/", name), Element: codec.F32, Shape: shape}
				entries, values = append(entries, entry), append(values, tensor)
			}
		}
		add("loss", graph.Shape{}, []float32{p.Loss})
		add("evaluation_loss", graph.Shape{}, []float32{p.EvaluationLoss})
		for i, t := range job.Model.Tensors {
			add("gradient/"+t.Name, t.Shape, p.Gradients[i])
			add("statistic/"+t.Name, t.Shape, p.Statistics[i])
		}
	}
	return tensorfile.Write(path, entries, map[string]string{"format": "pt"},
		func(i int) ([]byte, error) { return codec.Bytes(values[i]), nil })
}
