package datacmd

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/sys/usererr"
)

// merging holds the flags of assay model merge.
type merging struct {
	*commands
	out, base, dtype string
}

// mergeCommand returns the command assay model merge.
func (a *commands) mergeCommand() *cobra.Command {
	m := &merging{commands: a}
	cmd := a.Command("merge RUN", "Fold an adapter into its base, and save the whole model", m.run)
	cmd.Flags().StringVar(&m.out, "out", "", "the new or empty `directory` for the whole model")
	cmd.Flags().StringVar(&m.base, "base", "", "the `folder` or name of the adapter's base, if that has moved")
	cmd.Flags().StringVar(&m.dtype, "dtype", "",
		"the `type` of the saved weights: float32, float16 or bfloat16 (default that of the base)")
	return cmd
}

// run merges the adapter in args with its base.
func (m *merging) run(ctx context.Context, args []string) error {
	entries, err := os.ReadDir(m.out)
	switch {
	case m.out == "":
		return usererr.Errorf("--out is required, and names the directory for the whole model")
	case len(entries) > 0:
		return usererr.Errorf("--out is %s, which is not empty; give a new directory", m.out)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return usererr.Errorf("--out: %w", err)
	case m.dtype != "" && modelfolder.Elements[m.dtype] == "":
		return usererr.Errorf("--dtype is %q, and must be float32, float16 or bfloat16", m.dtype)
	}
	tuned, base, err := modelfolder.Load(ctx, args[0], m.base, HubConfig(m.App))
	if err != nil {
		return BlameInput(ctx, err)
	}
	defer base.Close()
	if tuned.Model.Tuning.LoRA == nil && m.dtype == "" {
		return usererr.Errorf("%s is a whole model already, so there is nothing to merge; --dtype converts it", args[0])
	}
	engine, err := kernel.Detect(runtime.GOMAXPROCS(0))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(m.out, 0o755); err != nil {
		return usererr.Errorf("--out: %w", err)
	}
	element := cmp.Or(modelfolder.Elements[m.dtype], mainElement(base.Manifest))
	if err := tuned.Merge(ctx, m.out, base.Base(), element, engine, m.Progress.ShowCount); err != nil {
		for _, name := range modelfolder.SavedFiles { // The directory was empty, and must be so for another try.
			_ = os.Remove(filepath.Join(m.out, name))
		}
		return err
	}
	tensors, dtype := len(tuned.Model.Parameters), modelfolder.TypeName(element)
	result := map[string]any{"out": m.out, "tensors": tensors, "dtype": dtype}
	return m.Report(result, func(t *app.Table) {
		t.Row("tensors\t%d, in %s", tensors, dtype)
		t.Row("saved in\t%s", m.out)
	})
}

// mainElement returns the type of a base's largest tensor.
func mainElement(base *pretrained.Manifest) codec.Element {
	bySize := func(a, b pretrained.Tensor) int { return cmp.Compare(a.Bytes(), b.Bytes()) }
	return slices.MaxFunc(base.Tensors, bySize).Element
}
