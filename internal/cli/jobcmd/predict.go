package jobcmd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/machinecmd"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/sys/usererr"
)

var errNoRowsOfText = usererr.Errorf("--csv and --top are for classes and values, and this model generates text")

// sampling holds the flags of assay predict that say how a text model continues a prompt.
type sampling struct {
	length      uint32
	temperature float64
	seed        uint64
}

// check returns an error if a text cannot be drawn from this prompt with these flags.
func (s sampling) check(prompt string) error {
	if prompt == "" || !(s.temperature == 0 || s.temperature >= 1e-6) {
		return usererr.Errorf("the prompt must not be empty, and --temperature must be 0, or at least 1e-6")
	}
	return nil
}

// isPretrained reports whether the argument MODEL stands for a pretrained model or an adapter. That is so for a folder
// with the files of one, and for a name of the form OWNER/NAME whose first part is nothing on this machine.
func isPretrained(model string) bool {
	if _, err := os.Stat(filepath.Join(model, replay.ONNXFile)); err == nil {
		return false
	}
	owner, _, hasOwner := strings.Cut(model, "/")
	_, err := os.Stat(owner)
	return modelfolder.IsFolder(model) || hasOwner && owner != "" && owner != "runs" && err != nil
}

// folderOf returns the folder of the weights that a pretrained model or an adapter was saved in. Any other argument
// MODEL is returned as it is.
func folderOf(model string) string {
	dir, name := filepath.Dir(model), filepath.Base(model)
	isWeights := name == modelfolder.AdapterFile || name == modelfolder.WeightsFile
	if _, err := os.Stat(model); err == nil && isWeights && isPretrained(dir) {
		return dir
	}
	return model
}

// predictCommand returns the command assay predict.
func (a *commands) predictCommand() *cobra.Command {
	var (
		s       sampling
		text    prompting
		rows    rowFlags
		compute machinecmd.ComputeFlags
	)
	run := func(ctx context.Context, args []string) error {
		if err := rows.check(a.JSON); err != nil {
			return err
		}
		machine, err := compute.Open()
		if err != nil {
			return err
		}
		defer compute.Close()
		if source := folderOf(args[0]); isPretrained(source) {
			return a.predictText(ctx, machine, source, args[1], s, text, rows)
		}
		p, err := openPredictor(ctx, args[0], machine)
		if err != nil {
			return usererr.Wrap(err)
		}
		defer p.Close()
		for _, name := range promptingFlags {
			if slices.Contains(a.Typed, name) {
				return usererr.Errorf("--%s is only for a pretrained model, and %s is not one", name, args[0])
			}
		}
		if p.Data.Storage == dataset.Text && (rows.csv || rows.topText != "") {
			return errNoRowsOfText
		} else if p.Data.Storage == dataset.Text {
			return a.continueText(ctx, p, args[1], s)
		}
		return a.predictRows(ctx, p, args[1], rows)
	}
	cmd := a.Command("predict MODEL INPUT", "Run a trained model on images, table rows or a prompt", run)
	cmd.Long = cmd.Short + `.

MODEL is the directory that assay train or assay job download wrote, or a model in it.
It may also be the folder or the name on the Hub of any pretrained model or adapter.
The weights of X.safetensors run in the graph of X.onnx, or else of the model.onnx beside it.
INPUT is an image, a folder of images, a table or an .npy array; for a model that generates, it is the prompt.
A table is read as the training table was, and flags such as --delimiter are needed only where it differs.
For a classifier of text, it is one text, or a JSON Lines, JSON, CSV or Parquet file of them.`
	cmd.Flags().Uint32Var(&s.length, "length", 200, "the `bytes` of text to add to a prompt, or the most tokens")
	cmd.Flags().Float64Var(&s.temperature, "temperature", 0.8,
		"how freely text is drawn; 0 always takes the likeliest, and is the default for a pretrained model")
	cmd.Flags().Float64Var(&text.topP, "top-p", 1, "draw only from the likeliest tokens that make up this `share`")
	cmd.Flags().StringVar(&text.system, "system", "", "the system `prompt` of a pretrained model's chat")
	cmd.Flags().BoolVar(&text.raw, "raw", false, "continue the prompt as it is, without the model's chat template")
	cmd.Flags().StringVar(&text.base, "base", "", "the `folder` or name of an adapter's base, if that has moved")
	cmd.Flags().StringVar(&text.column, "text", "text", "the `column` of a file that holds the texts to classify")
	cmd.Flags().Uint64Var(&s.seed, "seed", 1, "keys the draws of text")
	rows.addTo(cmd)
	return machinecmd.WithCompute(a.App, cmd, &compute)
}

// openPredictor makes the trained model at path ready to run on a machine.
func openPredictor(ctx context.Context, path string, machine training.Machine) (*predict.Predictor, error) {
	m, err := openTrained(ctx, path)
	if err != nil {
		return nil, err
	}
	p, err := predict.Of(m, machine)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}

// openTrained loads a trained model from a directory of results, an ONNX file, or a safetensors file that lies beside
// its ONNX file.
func openTrained(ctx context.Context, path string) (*model.Model, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	graphPath, weightsPath := path, ""
	if info.IsDir() {
		graphPath = filepath.Join(path, replay.ONNXFile)
	} else if strings.EqualFold(filepath.Ext(path), ".safetensors") {
		weightsPath = path
		graphPath, err = graphBeside(path)
	}
	if err != nil {
		return nil, err
	}
	file, err := os.ReadFile(graphPath)
	if err != nil {
		return nil, err
	}
	m, err := model.FromONNX(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", graphPath, err)
	}
	if m.NeedsBase() {
		if err := attachBase(ctx, m, filepath.Join(filepath.Dir(graphPath), model.BaseFile)); err != nil {
			return nil, fmt.Errorf("%s needs its frozen tensors: %w", graphPath, err)
		}
	}
	if weightsPath != "" {
		file, err = os.ReadFile(weightsPath)
		if err != nil {
			return nil, err
		}
		if err := m.UseWeights(file); err != nil {
			return nil, fmt.Errorf("%s does not fit the graph in %s: %w", weightsPath, graphPath, err)
		}
	}
	return m, nil
}

// attachBase gives a model the base in the file at path, which stays mapped until the program ends.
func attachBase(ctx context.Context, m *model.Model, path string) error {
	base, err := modelfolder.OpenBase(ctx, path, nil)
	if err != nil {
		return err
	}
	if err := m.SetBaseManifest(base.Manifest); err != nil {
		base.Close()
		return fmt.Errorf("%s: %w", path, err)
	}
	m.Base = base.Base()
	return nil
}

// graphBeside returns the ONNX file that holds the graph for a safetensors file. That is the ONNX file with the same
// name, or else model.onnx in the same folder.
func graphBeside(weights string) (string, error) {
	named := strings.TrimSuffix(weights, filepath.Ext(weights)) + ".onnx"
	for _, path := range []string{named, filepath.Join(filepath.Dir(weights), replay.ONNXFile)} {
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s has only weights; put it beside the %s that has their graph", weights, replay.ONNXFile)
}

// continueText prints a prompt followed by the bytes that a text model draws after it.
func (a *commands) continueText(ctx context.Context, p *predict.Predictor, prompt string, s sampling) error {
	if err := s.check(prompt); err != nil {
		return err
	}
	text := []byte(prompt)
	for i := uint32(0); i < s.length && ctx.Err() == nil; i++ {
		next, err := p.Continue(text, s.temperature, s.seed)
		if err != nil {
			return err
		}
		text = append(text, next)
	}
	if !a.JSON { // an app.Table would treat the text's tabs as separators of columns
		a.Reported = true
		_, err := fmt.Fprintf(a.Stdout, "%s\n", text)
		return err
	}
	return a.Report(map[string]string{"text": string(text)}, nil)
}
