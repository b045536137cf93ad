package jobspec_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/job/guard"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const least = "dataset: {name: mnist-small}\nmodel: {linear: {}}\n"

// A change to a default needs a line in CHANGELOG.md.
func TestDefaults(t *testing.T) {
	job := jobtest.Load(t, "dataset: {name: mnist-small}\nmodel: {mlp: {}}")
	var want assayv1.JobSpec
	jobtest.Check(t, protojson.Unmarshal(fmt.Appendf(nil, `{
		"name": "", "seed": 1, "dataset": {"name": "mnist-small", "hash": %q, "standardize": false, "flip": false, "crop": 0}, "model": {"mlp": {"hidden": [128]}},
		"rounds": 300, "slots": 7, "batch_size": 32,
		"optimizer": {"adam": {"lr": 0.001, "betas": [0.9, 0.999], "eps": 1e-8, "weight_decay": 0}},
		"schedule": {"constant": {}, "warmup": 0}, "aggregation": {"mean": {}},
		"audit_rate": 0.1, "heal_window": 500, "min_workers": 1, "arithmetic": 1, "gradient_noise": 0,
		"loss": {"cross_entropy": {"label_smoothing": 0}}, "clip_norm": 0, "validate_every": 23,
		"encoding": {"float32": {}}, "bucket_size": 1}`, job.Data.Hash()), &want))
	if !proto.Equal(job.Spec, &want) {
		t.Errorf("got  %v\nwant %v", job.Spec, &want)
	}
	// The resolved job is a job file too, and means the same.
	if again := jobtest.Load(t, protojson.Format(job.Spec)).Spec; !proto.Equal(again, &want) {
		t.Errorf("resolved twice: %v", again)
	}
	for slots, want := range map[int]int{1: 0, 4: 0, 5: 1, 6: 1, 7: 2, 50: 23} {
		job := jobtest.Load(t, fmt.Sprint(least, "slots: ", slots))
		if guard.Tolerates(job.Job) != want || job.Spec.GetAggregation().GetMean() == nil {
			t.Errorf("%d slots: %v", slots, job.Spec.GetAggregation())
		}
	}
}

func TestEpochsReadEveryRow(t *testing.T) {
	// The largest share of 4,097 rows over 4 slots is 1,025: 33 batches, and 65 for two epochs.
	for epochs, want := range map[int]int{1: 33, 2: 65} {
		job := jobtest.Load(t, fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}\nslots: 4\nepochs: %d", idxtest.Line(t, 4097, 1), epochs))
		if job.Rounds != want || job.Spec.GetRounds() != uint32(want) || job.Spec.GetDataset().GetSource() != "" {
			t.Errorf("%d epochs: %v", epochs, job.Spec)
		}
	}
}

func TestLocalStepsAndBucketsCountInTheDefaults(t *testing.T) {
	job := jobtest.Load(t, least+"slots: 20\nbucket_size: 4\nbatch_size: 5\nepochs: 2\nlocal: {steps: 10}\nencoding: {int8: {}}")
	if job.Rounds != 10 || guard.Tolerates(job.Job) != 1 || job.ValidateEvery != 5 || len(jobspec.Warnings(job.Job)) != 1 {
		t.Errorf("%v, with the warnings %q", job.Spec, jobspec.Warnings(job.Job))
	}
}

func TestSpellingsOfOneJob(t *testing.T) {
	want := jobtest.Load(t, least+"batch_size: 1000\noptimizer: {sgd: {lr: 0.001}}").Spec
	for name, text := range map[string]string{
		"blocks":       "dataset:\n  name: mnist-small\nmodel:\n  linear:\nbatch_size: 1_000\noptimizer:\n  sgd:\n    lr: 1e-3\n",
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll("---\n# a job\n"+least+"batch_size: 1e3\noptimizer: {sgd: {}}\n", "\n", "\r\n"),
		"JSON":         "{\n\t\"dataset\": {\"name\": \"mnist-small\"}, \"model\": {\"linear\": {}}, \"batchSize\": \"1000\", \"optimizer\": {\"sgd\": {}}}",
	} {
		if got := jobtest.Load(t, text).Spec; !proto.Equal(got, want) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestJSONEscapes(t *testing.T) {
	job := jobtest.Load(t, `{"name": "\ud83d\udd2c a\/b \"c\" \\u0041", "dataset": {"name": "mnist-small"}, "model": {"linear": {}}}`)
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

func TestBadFilesNameTheLineAndField(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "job.yaml: dataset: is required",
		"dataset: {name: mnist-small}":   "job.yaml: model: is required",
		"dataset: {name: a}\nmodel: mlp": ":2: model: must be a mapping, such as {mlp: {}}",
		"dataset: {name: a}\nmodel: {mlp: {hidden: 128}}":                        ":2: model.mlp.hidden: must be a list, such as [128]",
		"dataset: {name: a}\nmodel: {mlp: {hidden: [0]}}":                        ":2: model.mlp.hidden: is 0",
		least + "batchsize: 3":                                                   `:3: batchsize: unknown key; did you mean`,
		least + "optimizer:\n  adam:\n    rl: 1":                                 ":5: optimizer.adam.rl: unknown key",
		least + "slots: 3\nslots: 4":                                             ":4: slots: is given twice",
		least + "rounds: 3\nepochs: 4":                                           ":4: epochs: cannot stand beside rounds",
		"```yaml\n" + least + "```":                                              "Markdown fence",
		"name:\u00a0a\n" + least:                                                 "non-breaking spaces",
		least + "slots: 10\naggregation: {bulyan: {byzantine: 2}}":               ":4: aggregation.bulyan: needs at least 11 slots",
		least + "slots: 2\naggregation: {bulyan: {byzantine: 0}}":                ":4: aggregation.bulyan: needs at least 3 slots",
		least + "slots: 4\naggregation: {trimmed_mean: {byzantine: 2}}":          ":4: aggregation.trimmed_mean: needs at least 5 slots",
		least + "aggregation: {median: {}, mixing: {byzantine: 4}}":              ":3: aggregation.mixing: needs at least 9 slots to withstand 4",
		least + "aggregation: {clipping: {norm: -1}}":                            ":3: aggregation.clipping.norm: is -1",
		least + "local: {steps: 0}":                                              ":3: local.steps: is 0",
		least + "local: {optimizer: {sgd: {lr: -1}}}":                            ":3: local.optimizer.sgd.lr: is -1",
		least + "encoding: {onebit: {}}":                                         ":3: encoding.onebit: unknown key; did you mean",
		least + "bucket_size: 0":                                                 ":3: bucket_size: is 0",
		least + "bucket_size: 2":                                                 ":3: bucket_size: is 2, and must divide the 7 slots",
		least + "slots: 24\nbucket_size: 4\naggregation: {krum: {byzantine: 2}}": ":5: aggregation.krum: needs at least 7 buckets",
		least + "gradient_noise: -1":                                             ":3: gradient_noise: is -1",
		"dataset: {name: a, resize: [8, 8]}\nmodel: {linear: {}}":                ":1: dataset.resize: says how a source is read",
		"dataset: {name: a}\nmodel: {resnet: {depth: 20}}":                       ":2: model.resnet.depth: is 20",
		"dataset: {name: a}\nmodel: {gpt: {heads: 5}}":                           ":2: model.gpt.heads: is 5",
		"dataset: {name: a}\nmodel: {onnx: {}}":                                  ":2: model.onnx: needs a path",
		least + "rounds: 0":                                                      ":3: rounds: is 0",
		least + "rounds: -1":                                                     `:3: rounds: is "-1"`,
		least + "rounds: 1.000":                                                  `:3: rounds: is "1.000"`,
		least + "slots:":                                                         ":3: slots: is empty",
		least + "slots: 4294967297":                                              ":3: slots: is",
		least + "audit_rate: 1.5":                                                ":3: audit_rate: is 1.5",
		least + "audit_rate: 0":                                                  ":3: audit_rate: is 0, so no audit guards",
		least + "workers: 4":                                                     `:3: workers: is "4", and must be invited or anyone`,
		least + "audit_rate: NaN":                                                ":3: audit_rate: is NaN",
		least + "arithmetic: 2":                                                  ":3: arithmetic: is 2",
		least + "budget: lots":                                                   ":3: budget:",
		least + "optimizer: {sgd: {lr: -1}}":                                     ":3: optimizer.sgd.lr: is -1",
		least + "optimizer: {sgd: {nesterov: true}}":                             ":3: optimizer.sgd.nesterov: needs a momentum",
		least + "optimizer: {adam: {betas: [0.9]}}":                              ":3: optimizer.adam.betas: must be two numbers",
		least + "schedule: {step: {}}":                                           ":3: schedule.step.at: must list",
		least + "slots: 5\naggregation: {krum: {byzantine: 2}}":                  ":4: aggregation.krum: needs at least 7 slots",
		least + "slots: 6\naggregation: {multi_krum: {byzantine: 2}}":            ":4: aggregation.multi_krum: needs at least 7 slots",
		least + "aggregation: {krum: {byzantine: 4294967295}}":                   ":3: aggregation.krum: needs at least",
	} {
		if _, err := jobfile.Read(jobtest.File(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q:\ngot  %v\nwant %s", text, err, want)
		}
	}
}

func TestJobsThatDoNotFitAreRefusedBeforeAllocating(t *testing.T) {
	data := jobtest.Load(t, fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}", idxtest.Noise(t, 1000, 3, 784))).Data
	for settings, want := range map[string]string{
		"model: {linear: {}}\nslots: 1001":                      "slots: is 1001, but the dataset has only 1000 training rows",
		"model: {mlp: {hidden: [1000000, 1000000]}}":            "model: ",
		"model: {mlp: {hidden: [20000, 20000]}}":                "model: has 415780003 parameters",
		"model: {mlp: {hidden: [30000]}}\nbatch_size: 65536":    "batch_size: makes a task take",
		"model: {mlp: {hidden: [8192]}}\nslots: 1000":           "slots: makes a round's updates take",
		"model: {linear: {}}\nrounds: 100000000\nlocal: {}":     "local.steps: comes to",
		"model: {linear: {}}\nepochs: 100000000\nbatch_size: 1": "epochs: comes to",
	} {
		file, err := jobfile.Read(jobtest.File(t, "dataset: {name: noise}\n"+settings))
		jobtest.Check(t, err)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err = jobspec.Resolve(file.Spec, data, nil)
		runtime.ReadMemStats(&after)
		if _, named := errors.AsType[*jobspec.Error](err); !named || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q:\ngot  %v\nwant %s", settings, err, want)
		}
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 1<<20 {
			t.Errorf("%q: allocated %d bytes", settings, allocated)
		}
	}
}

func TestWhatDoesNotSuitTheDataIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"}\nmodel: {gpt: {}}":                                                  "model: it takes plain text, and the data is pixels of shape [1 28 28]",
		"}\nmodel: {cnn: {channels: [1, 1, 1, 1, 1]}}":                         "model: images of shape [1 28 28] are too small",
		"}\nmodel: {linear: {}, freeze: [fc2]}":                                `model.freeze: "fc2" names no tensor`,
		"}\nmodel: {linear: {}, freeze: ['*']}":                                "model: it has nothing to train",
		"}\nmodel: {linear: {}}\nloss: {mse: {}}":                              "loss.mse: does not suit labels of 10 classes",
		"}\nmodel: {linear: {}}\nloss: {cross_entropy: {class_weights: [1]}}":  "loss.cross_entropy.class_weights: has 1, and must have 10",
		", standardize: true}\nmodel: {linear: {}}":                            "dataset.standardize: is for a table",
		", normalize: {mean: [0, 0, 0], std: [1, 1, 1]}}\nmodel: {linear: {}}": "dataset.normalize: needs one mean",
		", normalize: {mean: [0], std: [0]}}\nmodel: {linear: {}}":             "dataset.normalize.std: is 0",
	} {
		if _, err := jobtest.Try(t, "dataset: {name: mnist-small"+text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got  %v\nwant %s", err, want)
		}
	}
}

func TestAHashPinsTheData(t *testing.T) {
	spec := jobtest.Load(t, least).Spec
	other := jobtest.Load(t, fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}", idxtest.Line(t, 10, 1))).Data
	if _, _, err := jobspec.Resolve(spec, other, nil); err == nil || !strings.HasPrefix(err.Error(), "dataset.hash:") {
		t.Errorf("got %v", err)
	}
}

func TestSettingsOfALaterVersionAreRefused(t *testing.T) {
	spec := jobtest.Load(t, least).Spec
	spec.GetOptimizer().ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	if err := jobspec.Check(spec); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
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
