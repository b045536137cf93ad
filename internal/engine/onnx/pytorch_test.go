package onnx_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func fixture(t testing.TB, name string) string {
	path, err := filepath.Abs(filepath.Join("testdata", name))
	jobtest.Check(t, err)
	return path
}

// A pytorchCase is a network that testdata/generate.py exported and trained with PyTorch.
type pytorchCase struct {
	name, data, exporters string
	rate                  float64
	settings, freeze      string
	builtIn               string // the same network, if Assay has it
}

var pytorchCases = []pytorchCase{
	{name: "mlp", data: "table.npz", exporters: "a b", rate: 0.1},
	{name: "cnn", data: "images.npz", exporters: "a b", rate: 0.02},
	{name: "resnet", data: "images.npz", exporters: "a b", rate: 0.002, builtIn: "resnet: {width: 2}"},
	{name: "transformer", data: "text.txt", exporters: "a b fixed", rate: 0.1, builtIn: "gpt: {heads: 2, width: 8}"},
	{name: "encoder", data: "table.npz", exporters: "a b fixed", rate: 0.1},
	{name: "functions", data: "table.npz", exporters: "a b", rate: 0.1},
	{name: "windows", data: "images.npz", exporters: "a b", rate: 0.1},
	{
		name: "weighted", data: "table.npz", exporters: "b", rate: 0.1,
		settings: "loss: {cross_entropy: {class_weights: [1, 3, 0.5], label_smoothing: 0.1}}\nclip_norm: 0.3",
	},
	{
		name: "binary", data: "pairs.npz", exporters: "b", rate: 0.1,
		settings: "loss: {binary_cross_entropy: {class_weights: [1, 3]}}",
	},
	{name: "mse", data: "reals.npz", exporters: "b", rate: 0.1},
	{name: "frozen", data: "reals.npz", exporters: "b", rate: 0.1, settings: "loss: {l1: {}}", freeze: `"0", "1.*"`},
	{name: "lstm", data: "table.npz", exporters: "b fixed", rate: 0.1},
	{name: "gru", data: "table.npz", exporters: "a b", rate: 0.1},
	{name: "rnn", data: "table.npz", exporters: "b", rate: 0.1},
	{name: "convnext", data: "images.npz", exporters: "a b", rate: 0.1},
	{name: "distilbert", data: "text.txt", exporters: "a b", rate: 0.02},
	{name: "gpt2", data: "text.txt", exporters: "a b fixed", rate: 0.02},
	{name: "volumes", data: "images.npz", exporters: "a b", rate: 0.1},
	{name: "looping", data: "table.npz", exporters: "b", rate: 0.1},
	{name: "indexing", data: "table.npz", exporters: "b fixed", rate: 0.1},
}

func (c pytorchCase) text(t *testing.T, model string) string {
	context := ""
	if c.data == "text.txt" {
		context = ", context: 6"
	}
	return fmt.Sprintf("dataset: {source: %q%s}\nmodel: {%s, freeze: [%s]}\n"+
		"rounds: 5\nslots: 1\nbatch_size: 12\noptimizer: {sgd: {lr: %g}}\n%s",
		fixture(t, c.data), context, model, c.freeze, c.rate, c.settings)
}

func (c pytorchCase) file(t *testing.T, exporter string) string {
	parameters := ""
	if c.name == "encoder" && exporter == "b" { // only the older exporter leaves open what its gain is
		parameters = "gain"
	}
	return fmt.Sprintf("onnx: {path: %q, parameters: [%s]}", fixture(t, c.name+"_"+exporter+".onnx"), parameters)
}

// names lists the tensors of a safetensors file, except for BatchNorm's batch counters, which loading does not need.
func names(t *testing.T, file []byte) (names []string) {
	var header map[string]any
	jobtest.Check(t, json.Unmarshal(file[8:][:binary.LittleEndian.Uint64(file)], &header))
	for name := range header {
		if name != "__metadata__" && !strings.HasSuffix(name, "num_batches_tracked") {
			names = append(names, name)
		}
	}
	return slices.Sorted(slices.Values(names))
}

func (c pytorchCase) check(t *testing.T, model string, job *jobtest.Job) {
	path := fixture(t, c.name+".safetensors")
	got, before := job.Train(t), job.Initial().Weights
	want := jobtest.Load(t, c.text(t, fmt.Sprintf("%s, init: {path: %q}", model, path))).Initial().Weights
	var miss, moved float64
	for i, w := range want {
		miss = max(miss, math.Abs(float64(got.Weights[i]-w))/(1+math.Abs(float64(w))))
		moved = max(moved, math.Abs(float64(before[i]-w)))
	}
	t.Logf("off by %.2g, after moving by %.2g", miss, moved)
	if got.Diverged != nil || miss > 2e-6 || moved < 0.01 {
		t.Errorf("that is not PyTorch's result (%v)", got.Diverged)
	}
	theirs, err := os.ReadFile(path)
	jobtest.Check(t, err)
	if ours := names(t, job.Model.Safetensors(got.Weights)); !slices.Equal(ours, names(t, theirs)) {
		t.Errorf("the file has %v, and the module %v", ours, names(t, theirs))
	}

	for _, kernels := range kernel.Paths() {
		e, err := kernel.New(kernels, 3)
		jobtest.Check(t, err)
		other := job.Finish(job.Initial(), training.CPU(e))
		if other.Hash != got.Hash || !reflect.DeepEqual(other.Metrics, got.Metrics) {
			t.Errorf("the %s kernels give another result", kernels)
		}
	}
}

func TestTrainingAgreesWithPyTorch(t *testing.T) {
	for _, c := range pytorchCases {
		for exporter := range strings.FieldsSeq(c.exporters) {
			t.Run(c.name+"/"+exporter, func(t *testing.T) {
				job := jobtest.Load(t, c.text(t, c.file(t, exporter)))
				c.check(t, c.file(t, exporter), job)
				if job.Model.Warnings != nil {
					t.Errorf("warnings: %q", job.Model.Warnings)
				}
			})
		}
		if c.builtIn != "" {
			t.Run(c.name+"/built in", func(t *testing.T) {
				exported := jobtest.Load(t, c.text(t, c.file(t, "a")))
				start := filepath.Join(t.TempDir(), "start.safetensors")
				jobtest.Check(t, os.WriteFile(start, exported.Model.Safetensors(exported.Initial().Weights), 0o644))
				model := fmt.Sprintf("%s, init: {path: %q}", c.builtIn, start)
				c.check(t, c.builtIn, jobtest.Load(t, c.text(t, model)))
			})
		}
	}
}

// These files are fixed to a batch of one, have their weights in a second file, and have been
// optimized for inference.
func TestDefaultExportsTrainAndWarn(t *testing.T) {
	for _, c := range []pytorchCase{pytorchCases[1], pytorchCases[3]} {
		text := strings.Replace(c.text(t, c.file(t, "default")), "{path:", "{accept_folded: true, path:", 1)
		job := jobtest.Load(t, text)
		got := job.Train(t)
		if got.Diverged != nil || got.Loss >= got.FirstLoss ||
			len(job.Model.Warnings) != 1 || !strings.Contains(job.Model.Warnings[0], "will not load back") {
			t.Errorf("%s: the loss went from %g to %g (%v), with the warnings %q",
				c.name, got.FirstLoss, got.Loss, got.Diverged, job.Model.Warnings)
		}
		// Without BatchNorm to fold, it is the same network, once its merged tensors are apart again.
		want := jobtest.Load(t, c.text(t, c.file(t, "a"))).Train(t).Loss
		if c.name == "transformer" && math.Abs(float64(got.Loss-want)) > 1e-5 {
			t.Errorf("the loss is %g, want %g", got.Loss, want)
		}
	}
}
