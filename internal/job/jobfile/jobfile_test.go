package jobfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/testkit/jobtest"
)

const least = "dataset: {name: mnist-small}\nmodel: {linear: {}}\n"

func TestSpellingsOfOneJob(t *testing.T) {
	want := jobtest.Load(t, least+"batch_size: 1000\noptimizer: {sgd: {lr: 0.001}}").Spec
	for name, text := range map[string]string{
		"blocks": "dataset:\n  name: mnist-small\nmodel:\n  linear:\n" +
			"batch_size: 1_000\noptimizer:\n  sgd:\n    lr: 1e-3\n",
		"bare words": "dataset: {name: mnist-small}\nmodel: linear\nbatch_size: 1000\noptimizer: sgd\n" +
			"encoding: float32\nschedule: constant\n",
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(
			"---\n# a job\n"+least+"batch_size: 1e3\noptimizer: {sgd: {}}\n", "\n", "\r\n"),
		"JSON": "{\n\t\"dataset\": {\"name\": \"mnist-small\"}, \"model\": {\"linear\": {}}, " +
			"\"batchSize\": \"1000\", \"optimizer\": {\"sgd\": {}}}",
	} {
		if got := jobtest.Load(t, text).Spec; !proto.Equal(got, want) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestJSONEscapes(t *testing.T) {
	job := jobtest.Load(t, `{"name": "\ud83d\udd2c a\/b \"c\" \\u0041", `+
		`"dataset": {"name": "mnist-small"}, "model": {"linear": {}}}`)
	if got, want := job.Spec.GetName(), "\U0001f52c a/b \"c\" \\u0041"; got != want {
		t.Errorf("%q, want %q", got, want)
	}
}

func TestSourceIsRelativeToTheFile(t *testing.T) {
	path := jobtest.File(t, "dataset: {source: data}\nmodel: {linear: {}}")
	file, err := jobfile.Read(path)
	jobtest.Check(t, err)
	if got, want := file.Spec.GetDataset().GetSource(), filepath.Join(filepath.Dir(path), "data"); got != want {
		t.Errorf("%s, want %s", got, want)
	}
}

func TestAModelsSourceIsAFolderIfItCanBeAndOtherwiseAName(t *testing.T) {
	home, path := t.TempDir(), jobtest.File(t, least)
	t.Setenv("HOME", home)
	file, err := jobfile.Read(path)
	jobtest.Check(t, err)
	dir := filepath.Dir(path)
	jobtest.Check(t, os.MkdirAll(filepath.Join(dir, "ada", "here"), 0o755))
	for source, want := range map[string]string{
		"ada/here": filepath.Join(dir, "ada", "here"), "ada/tiny@main": "ada/tiny@main",
		"./ada/tiny": filepath.Join(dir, "ada", "tiny"), "~/tiny": filepath.Join(home, "tiny"),
	} {
		if got := file.ModelSource(source); got != want {
			t.Errorf("%s: got %s, want %s", source, got, want)
		}
	}
}

func TestBadFilesNameTheLineAndField(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"", "job.yaml: dataset: is required"},
		{"dataset: {name: mnist-small}", "job.yaml: model: is required"},
		{least + "encoding: int9", ":3: encoding: must be a mapping, with keys among"},
		{"dataset: {name: a}\nmodel: onnx", ":2: model.onnx"},
		{"dataset: {name: a}\nmodel: {mlp: {hidden: 128}}", ":2: model.mlp.hidden: must be a list, such as [128]"},
		{"dataset: {name: a}\nmodel: {mlp: {hidden: [0]}}", ":2: model.mlp.hidden: is 0"},
		{"dataset: {name: a}\nmodel: {pretrained: ada/tiny}", "must be a mapping, such as {source: ada/tiny}"},
		{"dataset:\n  source:\u00a0a.csv", "the file has a no-break space"},
		{least + "learning_rate: 0.1", ":3: learning_rate: unknown key; write the rate as in optimizer:"},
		{"dataset: {name: a}\nmodel: {pretrained: {source: a, revision: b}}", "end the source in @REVISION"},
		{least + "lora: {rank: 4}", ":3: lora: unknown key; it belongs under model"},
		{least + "round: 3", ":3: round: unknown key; did you mean"},
		{least + "batchsize: 3", `:3: batchsize: unknown key; did you mean`},
		{least + "optimizer:\n  adam:\n    rl: 1", ":5: optimizer.adam.rl: unknown key"},
		{least + "slots: 3\nslots: 4", ":4: slots: is given twice"},
		{least + "rounds: 3\nepochs: 4", ":4: epochs: cannot stand beside rounds"},
		{"```yaml\n" + least + "```", "Markdown fence"},
		{"name:\u00a0a\n" + least, "non-breaking spaces"},
		{least + "slots: 10\naggregation: {bulyan: {byzantine: 2}}", ":4: aggregation.bulyan: needs at least 11 slots"},
		{least + "slots: 2\naggregation: {bulyan: {byzantine: 0}}", ":4: aggregation.bulyan: needs at least 3 slots"},
		{
			least + "slots: 4\naggregation: {trimmed_mean: {byzantine: 2}}",
			":4: aggregation.trimmed_mean: needs at least 5 slots",
		},
		{
			least + "aggregation: {median: {}, mixing: {byzantine: 4}}",
			":3: aggregation.mixing: needs at least 9 slots to withstand 4",
		},
		{least + "aggregation: {clipping: {norm: -1}}", ":3: aggregation.clipping.norm: is -1"},
		{least + "local: {steps: 0}", ":3: local.steps: is 0"},
		{least + "local: {optimizer: {sgd: {lr: -1}}}", ":3: local.optimizer.sgd.lr: is -1"},
		{least + "encoding: {onebit: {}}", ":3: encoding.onebit: unknown key; did you mean"},
		{least + "bucket_size: 0", ":3: bucket_size: is 0"},
		{least + "bucket_size: 2", ":3: bucket_size: is 2, and must divide the 7 slots"},
		{
			least + "slots: 24\nbucket_size: 4\naggregation: {krum: {byzantine: 2}}",
			":5: aggregation.krum: needs at least 7 buckets",
		},
		{least + "gradient_noise: -1", ":3: gradient_noise: is -1"},
		{"dataset: {name: a, resize: [8, 8]}\nmodel: {linear: {}}", ":1: dataset.resize: says how a source is read"},
		{"dataset: {name: a}\nmodel: {resnet: {depth: 20}}", ":2: model.resnet.depth: is 20"},
		{"dataset: {name: a}\nmodel: {gpt: {heads: 5}}", ":2: model.gpt.heads: is 5"},
		{"dataset: {name: a}\nmodel: {onnx: {}}", ":2: model.onnx: needs a path"},
		{least + "rounds: 0", ":3: rounds: is 0"},
		{least + "rounds: -1", `:3: rounds: is "-1"`},
		{least + "rounds: 1.000", `:3: rounds: is "1.000"`},
		{least + "slots:", ":3: slots: is empty"},
		{least + "slots: 4294967297", ":3: slots: is"},
		{least + "audit_rate: 1.5", ":3: audit_rate: is 1.5"},
		{least + "audit_rate: 0", ":3: audit_rate: is 0, so no audit guards"},
		{least + "workers: 4", `:3: workers: is "4", and must be invited or anyone`},
		{least + "audit_rate: NaN", ":3: audit_rate: is NaN"},
		{least + "arithmetic: 2", ":3: arithmetic: is 2"},
		{"name: caf\xe9\n" + least, "save the file as UTF-8"},
		{"s\x00e\x00e\x00d\x00:\x00 \x001\x00", "UTF-16 without a byte-order mark"},
		{least + "budget: lots", ":3: budget:"},
		{least + "optimizer: {sgd: {lr: -1}}", ":3: optimizer.sgd.lr: is -1"},
		{least + "optimizer: {sgd: {nesterov: true}}", ":3: optimizer.sgd.nesterov: needs a momentum"},
		{least + "optimizer: {adam: {betas: [0.9]}}", ":3: optimizer.adam.betas: must be two numbers"},
		{least + "schedule: {step: {}}", ":3: schedule.step.at: must list"},
		{least + "slots: 5\naggregation: {krum: {byzantine: 2}}", ":4: aggregation.krum: needs at least 7 slots"},
		{
			least + "slots: 6\naggregation: {multi_krum: {byzantine: 2}}",
			":4: aggregation.multi_krum: needs at least 7 slots",
		},
		{least + "aggregation: {krum: {byzantine: 4294967295}}", ":3: aggregation.krum: needs at least"},
	} {
		_, err := jobfile.Read(jobtest.File(t, c.text))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q:\ngot  %v\nwant %s", c.text, err, c.want)
		}
	}
}

func FuzzReadFile(f *testing.F) {
	f.Add(least + "optimizer: {adam: {betas: [0.5, 0.9]}}\nschedule: {step: {at: [1]}}")
	f.Add("dataset: &a {name: *a}\nmodel: *a")
	f.Fuzz(func(t *testing.T, text string) {
		path := filepath.Join(t.TempDir(), "job.yaml")
		jobtest.Check(t, os.WriteFile(path, []byte(text), 0o644))
		if _, err := jobfile.Read(path); err != nil && !strings.Contains(err.Error(), path) {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
