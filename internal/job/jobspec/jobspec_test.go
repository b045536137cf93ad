package jobspec_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/guard"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const least = "dataset: {name: mnist-small}\nmodel: {linear: {}}\n"

// manifestOf reads the dataset at source, and returns its manifest.
func manifestOf(t *testing.T, source string) *dataset.Manifest {
	return jobtest.Load(t, fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}", source)).Data
}

// A change to a default needs a line in CHANGELOG.md.
func TestDefaults(t *testing.T) {
	job := jobtest.Load(t, "dataset: {name: mnist-small}\nmodel: {mlp: {}}")
	var want assayv1.JobSpec
	jobtest.Check(t, protojson.Unmarshal(fmt.Appendf(nil, `{
		"name": "", "seed": 1,
		"dataset": {"name": "mnist-small", "hash": %q,
			"standardize": false, "flip": false, "crop": 0},
		"model": {"mlp": {"hidden": [128]}},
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
		job := jobtest.Load(t, fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}\nslots: 4\nepochs: %d",
			idxtest.Line(t, 4097, 1), epochs))
		if job.Rounds != want || job.Spec.GetRounds() != uint32(want) || job.Spec.GetDataset().GetSource() != "" {
			t.Errorf("%d epochs: %v", epochs, job.Spec)
		}
	}
}

func TestLocalStepsAndBucketsCountInTheDefaults(t *testing.T) {
	job := jobtest.Load(t, least+"slots: 20\nbucket_size: 4\nbatch_size: 5\nepochs: 2\n"+
		"local: {steps: 10}\nencoding: {int8: {}}")
	if job.Rounds != 10 || guard.Tolerates(job.Job) != 1 || job.ValidateEvery != 5 ||
		len(jobspec.Warnings(job.Job)) != 1 {
		t.Errorf("%v, with the warnings %q", job.Spec, jobspec.Warnings(job.Job))
	}
}

func TestJobsThatDoNotFitAreRefusedBeforeAllocating(t *testing.T) {
	data := manifestOf(t, idxtest.Noise(t, 1000, 3, 784))
	for settings, want := range map[string]string{
		"model: {linear: {}}\nslots: 1001": "slots: is 1001, but the dataset has " +
			"only 1000 training rows",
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
	for _, c := range []struct{ text, want string }{
		{"}\nmodel: {gpt: {}}", "model: a GPT takes plain text, and the data is pixels of shape [1 28 28]"},
		{"}\nmodel: {cnn: {channels: [1, 1, 1, 1, 1]}}", "model: images of shape [1 28 28] are too small"},
		{"}\nmodel: {linear: {}, freeze: [fc2]}", `model.freeze: "fc2" names no tensor`},
		{"}\nmodel: {linear: {}, freeze: ['*']}", "model: the model has nothing to train"},
		{"}\nmodel: {linear: {}}\nloss: {mse: {}}", "loss.mse: does not suit labels of 10 classes"},
		{
			"}\nmodel: {linear: {}}\nloss: {cross_entropy: {class_weights: [1]}}",
			"loss.cross_entropy.class_weights: has 1, and must have 10",
		},
		{", standardize: true}\nmodel: {linear: {}}", "dataset.standardize: is for a table"},
		{", normalize: {mean: [0, 0, 0], std: [1, 1, 1]}}\nmodel: {linear: {}}", "dataset.normalize: needs one mean"},
		{", normalize: {mean: [0], std: [0]}}\nmodel: {linear: {}}", "dataset.normalize.std: is 0"},
	} {
		_, err := jobtest.Try(t, "dataset: {name: mnist-small"+c.text)
		if err == nil || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("got  %v\nwant %s", err, c.want)
		}
	}
}

func TestAHashPinsTheData(t *testing.T) {
	spec := jobtest.Load(t, least).Spec
	other := manifestOf(t, idxtest.Line(t, 10, 1))
	_, _, err := jobspec.Resolve(spec, other, nil)
	if err == nil || !strings.HasPrefix(err.Error(), "dataset.hash:") {
		t.Errorf("got %v", err)
	}
}

func TestSettingsOfALaterVersionAreRefused(t *testing.T) {
	spec := jobtest.Load(t, least).Spec
	unknown := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1)
	spec.GetOptimizer().ProtoReflect().SetUnknown(unknown)
	if err := jobspec.Check(spec); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}
