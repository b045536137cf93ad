package pretrained_test

import (
	"encoding/json"
	"flag"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/jobtest"
)

var update = flag.Bool("update", false, "renew the fixtures with transformers and peft")

// A comparison is a job that both Assay and testdata/oracle.py train.
type comparison struct {
	training.SyntheticTuning
	job    *training.Job
	fetch  dataset.Fetch
	base   *graph.Base
	source string // the Hub's name of the base, or "" if the base is seeded
	stride int    // only every so many weights are compared, which keeps the fixtures small
}

// tuning returns a job of five rounds of SGD with three slots. Its rows are longer than one block of attention.
func tuning(name, settings string, t pretrained.Tuning, examples int) training.SyntheticTuning {
	if strings.Contains(settings, "bert") {
		t.Classes = 4
	}
	return training.SyntheticTuning{
		Name: name, Settings: settings, Tuning: t, Context: 80, Rows: 13, HeldOut: 5, Examples: examples,
		Config: training.Config{
			Seed: 3, Rounds: 5, Slots: 3, BatchSize: 2, Optimizer: training.SGD{Rate: 0.1}, Rule: aggregate.Mean{},
		},
	}
}

// with returns a config.json with more settings, which replace any earlier ones of the same names.
func with(config, settings string) string {
	return strings.TrimSuffix(config, "}") + ", " + settings + "}"
}

func smallComparisons(t *testing.T) (all []comparison) {
	lora := pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 2, Alpha: 6}}
	targeted := func(targets ...string) pretrained.Tuning {
		return pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 3, Alpha: 3, Targets: targets}}
	}
	small := pretrained.Small
	tunings := []training.SyntheticTuning{
		tuning("llama-options", with(small["llama"], `"attention_bias": true, "mlp_bias": true, "head_dim": 6,
			"hidden_act": "gelu_pytorch_tanh", "rope_scaling": {"type": "linear", "factor": 2.5}`),
			targeted("q_proj", "layers.1.mlp.up_proj"), 4),
		tuning("gpt2-options", with(small["gpt2"], `"scale_attn_by_inverse_layer_idx": true, "n_inner": 20,
			"tie_word_embeddings": false, "activation_function": "relu"`),
			pretrained.Tuning{Freeze: []string{"wte", "h.*.attn"}}, 4),
		tuning("bert-targets", small["bert"], targeted("query", "output.dense"), 4),
	}
	for _, family := range slices.Sorted(maps.Keys(small)) {
		tunings = append(tunings,
			tuning(family+"-packed", small[family], lora, 4),
			tuning(family+"-unpacked", small[family], lora, 1),
			tuning(family+"-full", small[family], pretrained.Tuning{}, 4))
	}
	for _, s := range tunings {
		job, fetch, base, err := s.JobAndBase()
		jobtest.Check(t, err)
		c := comparison{SyntheticTuning: s, job: job, fetch: fetch, base: base, stride: 1}
		if s.Tuning.LoRA == nil {
			c.stride = 11
		}
		all = append(all, c)
	}
	return all
}

func (c comparison) model() *pretrained.Model { return c.job.Model.Pretrained }

func (c comparison) examples(split dataset.Split, rows []int) (all []dataset.Example) {
	for _, row := range rows {
		all = append(all, c.Row(split, row, c.model().Config.Vocabulary)...)
	}
	return all
}

// batch returns the examples that a slot reads in a round.
func (c comparison) batch(round, slot int) []dataset.Example {
	order := dataset.Order{Seed: c.job.Seed, Rows: c.Rows, Slots: c.job.Slots, BatchSize: c.job.BatchSize}
	return c.examples(dataset.Train, order.Batch(round, slot))
}

// probe returns the text whose logits are compared. It is too long for prediction to read in one run.
func (c comparison) probe() []int32 {
	return training.SyntheticTuning{Context: 75}.Row(dataset.Validation, 99, c.model().Config.Vocabulary)[0].IDs
}

func (c comparison) start(t *testing.T) *training.State {
	state, err := c.job.Start(c.fetch)
	jobtest.Check(t, err)
	return state
}

// describe writes the files that oracle.py reads into a folder.
func (c comparison) describe(t *testing.T, dir string) {
	m := c.model()
	var trained []pretrained.Tensor
	for _, tensor := range m.Trained {
		trained = append(trained, pretrained.Tensor{Name: tensor.Name, Element: codec.F32, Shape: tensor.Shape})
	}
	rounds := make([][]dataset.Example, c.job.Rounds)
	for round := range rounds {
		for slot := range c.job.Slots {
			rounds[round] = append(rounds[round], c.batch(round, slot)...)
		}
	}
	description, err := json.Marshal(map[string]any{
		"Source": c.source, "Architecture": m.Architecture(), "Classes": m.Tuning.Classes, "Base": m.Base.Tensors,
		"LoRA": m.Tuning.LoRA, "Adapter": m.Adapter(), "Trained": trained, "Stride": c.stride,
		"Rate": c.job.Optimizer.(training.SGD).Rate, "Rounds": rounds, "Probe": c.probe(),
		"Test": c.examples(dataset.Test, graph.Axes(0, c.HeldOut)),
	})
	jobtest.Check(t, err)
	files := map[string][]byte{"case.json": description, "start.bin": codec.Bytes(c.start(t).Weights)}
	if c.source == "" {
		files["config.json"], files["base.bin"] = []byte(m.Base.Config), slices.Concat(c.base.Tensors...)
	}
	for name, data := range files {
		jobtest.Check(t, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
}

// askOracle has transformers and peft train the comparisons, and returns the results of each.
func askOracle(t *testing.T, all ...comparison) (results [][]byte) {
	python, dirs := jobtest.Python(t, "torch", "transformers", "peft"), make([]string, len(all))
	for i, c := range all {
		dirs[i] = t.TempDir()
		c.describe(t, dirs[i])
	}
	output, err := exec.CommandContext(t.Context(), python, append([]string{"testdata/oracle.py"}, dirs...)...).
		CombinedOutput()
	if err != nil {
		t.Fatalf("oracle.py: %v\n%s", err, output)
	}
	for _, dir := range dirs {
		data, err := os.ReadFile(filepath.Join(dir, "results.f32"))
		jobtest.Check(t, err)
		results = append(results, data)
	}
	return results
}

func (c comparison) logits(t *testing.T, weights []float32) []float32 {
	text := predict.NewText(c.model(), weights, c.base, jobtest.CPU(t))
	defer text.Close()
	logits, err := text.Logits(c.probe())
	jobtest.Check(t, err)
	return logits
}

// check trains the job, and compares it with the oracle's results. tolerance is relative to the largest value of each
// result, and for the weights to their largest change.
func (c comparison) check(t *testing.T, results []byte, tolerance float64) {
	oracle := make([]float32, len(results)/4)
	copy(codec.Bytes(oracle), results)
	expect := func(what string, got []float32, scale float64) {
		t.Helper()
		if len(oracle) < len(got) {
			t.Fatalf("the oracle's results end before %s", what)
		}
		miss := distance(got, oracle[:len(got)]) / scale
		if !(miss <= tolerance) {
			t.Errorf("%s: the relative error is %.2g, and the tolerance is %g", what, miss, tolerance)
		}
		t.Logf("%s: %.1e", what, miss)
		oracle = oracle[len(got):]
	}
	solo := c.job.NewSolo(c.start(t), jobtest.CPU(t), c.fetch)
	defer solo.Close()
	solo.SetBase(func() (*graph.Base, error) { return c.base, nil })
	first := slices.Clone(solo.State.Weights)
	logits := c.logits(t, first)
	expect("the first logits", logits, largest(logits))

	var losses []float32
	for range c.job.Rounds {
		jobtest.Check(t, solo.Round())
		losses = append(losses, solo.State.Loss)
	}
	metrics, err := solo.Evaluate()
	jobtest.Check(t, err)
	expect("the losses", append(losses, float32(metrics.Test.Loss)), largest(losses))
	last := solo.State.Weights
	logits = c.logits(t, last)
	expect("the last logits", logits, largest(logits))

	var sample []float32
	for i := 0; i < len(last); i += c.stride {
		sample = append(sample, last[i])
	}
	expect("the weights", sample, distance(first, last))
	if len(oracle) > 0 {
		t.Errorf("the oracle has %d more weights", len(oracle))
	}
}

// distance returns the largest difference between two lists.
func distance(a, b []float32) (most float64) {
	for i := range a {
		most = max(most, math.Abs(float64(a[i])-float64(b[i])))
	}
	return most
}

func largest(values []float32) float64 { return distance(values, make([]float32, len(values))) }

const smallTolerance = 2e-5

// fixture returns the path of the oracle's stored results.
func (c comparison) fixture() string { return filepath.Join("testdata", c.Name+".f32") }

func (c comparison) checkWithFixture(t *testing.T) {
	results, err := os.ReadFile(c.fixture())
	jobtest.Check(t, err)
	c.check(t, results, smallTolerance)
}

func TestEveryFamilyTrainsAsTransformersAndPEFTDo(t *testing.T) {
	all := smallComparisons(t)
	if *update {
		for i, results := range askOracle(t, all...) {
			jobtest.Check(t, os.WriteFile(all[i].fixture(), results, 0o644))
		}
	}
	for _, c := range all {
		t.Run(c.Name, c.checkWithFixture)
	}
}

// One local step of SGD, whose change the job applies in full, is the oracle's round by another route.
func TestALocalStepWeighsEveryTrainedTokenAlike(t *testing.T) {
	for _, c := range smallComparisons(t) {
		if !strings.HasSuffix(c.Name, "-packed") {
			continue
		}
		c.Config.Local = training.Local{Steps: 1, Optimizer: c.Config.Optimizer}
		c.Config.Optimizer = training.SGD{Rate: 1}
		var err error
		c.job, c.fetch, err = c.Job()
		jobtest.Check(t, err)
		t.Run(c.Name, c.checkWithFixture)
	}
}

func TestEveryFamilyAgreesWithTheInstalledLibraries(t *testing.T) {
	jobtest.OnlyLong(t)
	all := smallComparisons(t)
	for i, results := range askOracle(t, all...) {
		t.Run(all[i].Name, func(t *testing.T) { all[i].check(t, results, smallTolerance) })
	}
}

// The comparisons could not tell a mean of the slots' means from the right loss if the slots trained equal counts.
func TestTheComparedSlotsTrainDifferentNumbersOfTokens(t *testing.T) {
	for _, c := range smallComparisons(t) {
		if c.model().Config.Encoder && c.Examples == 1 {
			continue // Each row then has exactly one label.
		}
		differs := false
		for round := range c.job.Rounds {
			differs = differs || trainedIn(c.batch(round, 0)) != trainedIn(c.batch(round, 1))
		}
		if !differs {
			t.Errorf("%s: two slots train the same number of tokens in every round", c.Name)
		}
	}
}

func trainedIn(examples []dataset.Example) (count int) {
	for _, e := range examples {
		if e.Labels == nil {
			count++
			continue
		}
		count += len(slices.DeleteFunc(slices.Clone(e.Labels[1:]), func(label int32) bool { return label < 0 }))
	}
	return count
}
