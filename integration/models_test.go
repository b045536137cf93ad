//go:build unix

package integration

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

func fixture(t *testing.T, name string) string {
	path, err := filepath.Abs(filepath.Join("../internal/engine/onnx/testdata", name))
	jobtest.Check(t, err)
	return path
}

func checkExports(t *testing.T, args ...string) {
	t.Helper()
	output(t, exec.Command(pytorch(t), append([]string{"check_exports.py"}, args...)...))
}

func TestOwnModelByPathAndByHash(t *testing.T) {
	jobOf := func(model string) string {
		return jobtest.File(t, fmt.Sprintf("dataset: {source: %q}\nmodel: {onnx: {%s}}\nrounds: 10\nslots: 2\n"+
			"batch_size: 3", fixture(t, "images.npz"), model))
	}
	path, local, downloaded := fixture(t, "cnn_default.onnx"), t.TempDir(), t.TempDir()
	byPath := jobOf(fmt.Sprintf("path: %q, accept_folded: true", path))
	want := assay[job](t, "train", byPath, "--out", local).ModelHash

	d := startDev(t, t.TempDir(), "--workers", "2")
	refused(t, 0, "warning: the exporter has folded", d.on("job", "submit", byPath, "--wait")...)
	hash := assay[struct{ Hash string }](t, d.on("model", "add", path)...).Hash
	if list := assay[struct{ Models []struct{ Hash string } }](t, d.on("model", "list")...).Models; len(list) != 1 ||
		list[0].Hash != hash {
		t.Errorf("listed %v", list)
	}
	refused(t, 2, "model.onnx: the exporter has folded BatchNorm", d.on("job", "submit", jobOf("hash: "+hash))...)
	id := d.job("submit", jobOf("accept_folded: true, hash: "+hash)).ID
	assay[any](t, d.on("model", "rm", hash)...)
	d.job("download", d.finish(id, want).ID, "--out", downloaded)
	sameFiles(t, local, downloaded, "model.safetensors", "model.onnx")
	assay[any](t, "replay", downloaded, "--dataset", fixture(t, "images.npz"))

	refused(t, 2, "job.yaml:2: model.onnx.hash: there is no such file",
		d.on("job", "submit", jobOf("hash: "+strings.Repeat("a", 64)))...)
	refused(t, 2, "job.yaml:2: model: the model takes rows of shape [6]",
		d.on("job", "submit", jobOf(fmt.Sprintf("path: %q", fixture(t, "mlp_a.onnx"))))...)
}

func TestTrainedFilesLoadBack(t *testing.T) {
	jobtest.OnlyLong(t)
	var graphs []string
	trained := func(data, model string) string {
		out, context := t.TempDir(), map[string]string{"text.txt": ", context: 6"}[data]
		assay[job](t, "train", jobtest.File(t, fmt.Sprintf("dataset: {source: %q%s}\nmodel: {%s}\nrounds: 2\nslots: 1",
			fixture(t, data), context, model)), "--out", out)
		graphs = append(graphs, filepath.Join(out, "model.onnx"))
		return filepath.Join(out, "model.safetensors")
	}
	imported := func(data, name string) string {
		return trained(data, fmt.Sprintf(`onnx: {path: %q, parameters: ["*"]}`, fixture(t, name+".onnx")))
	}
	for name, data := range map[string]string{"mlp": "table.npz", "cnn": "images.npz", "resnet": "images.npz",
		"transformer": "text.txt", "encoder": "table.npz"} {
		checkExports(t, "state", name, imported(data, name+"_a"), imported(data, name+"_b"))
	}
	imported("text.txt", "transformer_default")
	for model, data := range map[string]string{"mlp: {}": "table.npz", "cnn: {}": "images.npz",
		"resnet: {width: 2}": "images.npz", "gpt: {}": "text.txt"} {
		trained(data, model)
	}
	checkExports(t, append([]string{"onnx"}, graphs...)...)
}

func TestTheWalkFromPyTorchAndBack(t *testing.T) {
	jobtest.OnlyLong(t)
	dir, python := t.TempDir(), pytorch(t)
	jobtest.Check(t, os.CopyFS(dir, os.DirFS("../examples/pytorch")))
	t.Chdir(dir)
	output(t, exec.Command(python, "walk.py", "export"))
	ours := assay[job](t, "train", "job.yaml", "--out", "trained").TestAccuracy
	theirs := decode[float64](t, output(t, exec.Command(python, "walk.py", "load", "trained")))
	t.Logf("test accuracy %.3f, and in PyTorch %.3f", ours, theirs)
	if ours < 0.95 || math.Abs(ours-theirs) > 0.0011 {
		t.Error("want the same, and 0.95")
	}
}

func TestTheCNNPassesNinetyPercent(t *testing.T) {
	jobtest.OnlyLong(t)
	got := train(t, example(t, "fashion-cnn.yaml", fashion(t)))
	t.Logf("test accuracy %.4f", got.TestAccuracy)
	if got.TestAccuracy <= 0.9 {
		t.Error("want more than 0.9")
	}
}

func TestTheGPTLearnsOpticks(t *testing.T) {
	jobtest.OnlyLong(t)
	text := filepath.Join(strings.TrimSpace(string(output(t, exec.Command("go", "env", "GOROOT")))),
		"src/testdata/Isaac.Newton-Opticks.txt")
	out := t.TempDir()
	got := assay[job](t, "train", example(t, "gpt.yaml", text), "--out", out)
	t.Logf("test loss %.3f; %q", got.TestLoss,
		assay[struct{ Text string }](t, "predict", out, "The Rays of Light ").Text)
	// Knowing only the byte before would leave a loss of about 2.4.
	if got.TestLoss > 2 {
		t.Error("want a loss under 2")
	}
}

func TestResNet50ThroughACluster(t *testing.T) {
	jobtest.OnlyLong(t)
	source := os.Getenv("CIFAR_100")
	if source == "" {
		t.Skip("CIFAR_100 names no copy of that dataset")
	}
	file, local, downloaded := example(t, "cifar-resnet.yaml", source, "epochs: 30", "rounds: 150"), t.TempDir(),
		t.TempDir()
	want := assay[job](t, "train", file, "--out", local)
	d := startDev(t, t.TempDir(), "--workers", "2")
	d.job("download", d.finish(d.job("submit", file).ID, want.ModelHash).ID, "--out", downloaded)
	checkExports(t, "state", "resnet50", filepath.Join(downloaded, "model.safetensors"))

	metrics, err := os.ReadFile(filepath.Join(local, "metrics.csv"))
	jobtest.Check(t, err)
	var means [6]float64 // of 25 rounds each
	for i, line := range strings.Fields(string(metrics))[1:] {
		means[i/25] += decode[float64](t, []byte(strings.Split(line, ",")[1])) / 25
	}
	t.Logf("training loss %.3f, hash %s", means, want.ModelHash)
	if means[5] > means[0]-0.1 {
		t.Error("it should fall")
	}
}
