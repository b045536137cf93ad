package cli

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// sameScores fails the test unless assay eval gives a job's own figures on the test rows.
func sameScores(t *testing.T, job map[string]any, args ...string) {
	t.Helper()
	got := succeed(t, append([]string{"eval"}, args...)...)
	if want := job["test_loss"].(float64); math.Abs(got["loss"].(float64)-want) > 1e-5*want {
		t.Errorf("%v: the loss is %v, and the job's is %v", args, got["loss"], want)
	}
	if got["accuracy"] != job["test_accuracy"] ||
		fmt.Sprint(got["confusion_matrix"]) != fmt.Sprint(job["confusion_matrix"]) {
		t.Errorf("%v gives %v, and the job has %v and %v", args, got, job["test_accuracy"], job["confusion_matrix"])
	}
}

func TestEvalGivesAPretrainedJobsOwnFigures(t *testing.T) {
	sources := map[string]func(testing.TB, int) string{"llama": modeltest.Chats, "bert": modeltest.Labelled}
	for family, rows := range sources {
		data := rows(t, 16)
		text, err := os.ReadFile(data)
		jobtest.Check(t, err)
		source, lines := t.TempDir(), strings.SplitAfter(string(text), "\n")
		modeltest.Write(t, source, "train.jsonl", strings.Join(lines[:13], ""))
		test := modeltest.Write(t, source, "test.jsonl", strings.Join(lines[13:], "")) // It lacks the first class.
		for _, lora := range []string{"", ", lora: {rank: 2}"} {
			dir, job := tune(t, modeltest.Job(modeltest.Folder(t, family), lora, source, "")+"rounds: 3")
			sameScores(t, job, dir, test)
			sameScores(t, job, dir, source)
			sameScores(t, job, dir, source, "--split", "test")
		}
	}
}

func TestEvalGivesTheJobsOwnFiguresForModelsOfEveryKind(t *testing.T) {
	const fixtures = "../engine/onnx/testdata/"
	abs := func(name string) string {
		path, err := filepath.Abs(fixtures + name)
		jobtest.Check(t, err)
		return path
	}
	for _, c := range []struct{ data, options, model string }{
		{"images.npz", ", normalize: {mean: [0.4], std: [0.2]}", "resnet: {width: 2}"},
		{"images.npz", "", fmt.Sprintf("onnx: {path: %q, accept_folded: true}", abs("cnn_default.onnx"))},
		{"reals.npz", "", "mlp: {}"},
		{"text.txt", "", "gpt: {layers: 1, heads: 1, width: 8, context: 6}"},
	} {
		dir, job := tune(t, fmt.Sprintf("dataset: {source: %q%s}\nmodel: {%s}\nrounds: 2\nslots: 1\nbatch_size: 5",
			abs(c.data), c.options, c.model))
		sameScores(t, job, dir, abs(c.data), "--split", "test")
		if c.data != "text.txt" {
			sameScores(t, job, dir, abs(c.data))
		}
	}
	dir, job := tune(t, tinyJob+"loss: {cross_entropy: {label_smoothing: 0.1, class_weights: [3,1,1,1,1,1,1,1,1,2]}}")
	sameScores(t, job, dir, "mnist-small")
}

// TestTheManualRunsPretrainedModelsWithoutAssay runs the last two examples of the manual's page. The Python package's
// tests run the others.
func TestTheManualRunsPretrainedModelsWithoutAssay(t *testing.T) {
	python := jobtest.Python(t, "transformers", "peft")
	page, err := os.ReadFile("../../docs/using-models.md")
	jobtest.Check(t, err)
	blocks := regexp.MustCompile("(?s)```python\n(.*?)```").FindAllSubmatch(page, -1)
	dir := t.TempDir()
	for name, job := range map[string]string{
		"fine-tune":  modeltest.Job(modeltest.Folder(t, "llama"), ", lora: {rank: 8}", modeltest.Chats(t, 8), ""),
		"classifier": modeltest.Job(modeltest.Folder(t, "bert"), "", modeltest.Labelled(t, 16), ""),
	} {
		succeed(t, "train", jobtest.File(t, job+quickly), "--out", filepath.Join(dir, "runs", name), "--threads", "1")
	}
	answer := succeed(t, "predict", filepath.Join(dir, "runs/fine-tune"), "dog 1?", "--length", "20")["text"]
	want := fmt.Sprintf("%s\n%s\n", answer, predicted(t, filepath.Join(dir, "runs/classifier"), "meow 4", "classes")[0])

	var log bytes.Buffer
	code := string(blocks[len(blocks)-2][1]) + string(blocks[len(blocks)-1][1])
	cmd := exec.CommandContext(t.Context(), python, "-c", code)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), "HF_HUB_OFFLINE=1"), &log
	if got, err := cmd.Output(); err != nil || string(got) != want {
		t.Errorf("the examples print %q, want %q: %v\n%s", got, want, err, &log)
	}
}
