package predict_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// untuned returns a Text for a seeded model in which nothing is trained.
func untuned(t *testing.T, family string) *predict.Text {
	config := strings.Replace(pretrained.Small[family], "256", "72", 1)
	manifest, base, err := pretrained.Seeded(config, 1)
	jobtest.Check(t, err)
	m, err := pretrained.New(manifest, pretrained.Tuning{Freeze: []string{"*"}})
	jobtest.Check(t, err)
	text := predict.NewText(m, nil, base, jobtest.CPU(t))
	t.Cleanup(text.Close)
	return text
}

func generate(t *testing.T, text *predict.Text, prompt []int32, most int, s predict.Sampling) (tokens []int32) {
	jobtest.Check(t, text.Generate(prompt, most, s, func(token int32) bool {
		tokens = append(tokens, token)
		return true
	}))
	return tokens
}

// The tests of package pretrained compare Logits with transformers.
func TestGeneratingFromTheCacheEqualsReadingTheWholeText(t *testing.T) {
	for _, family := range []string{"llama", "mistral", "qwen2", "qwen3", "gpt2"} {
		text, whole := untuned(t, family), []int32{7, 1, 90}
		// Sampling keeps the text from settling on one token.
		s := predict.Sampling{Temperature: 1, Seed: 4}
		tokens := generate(t, text, whole, 1000, s)
		if len(whole)+len(tokens) != 73 {
			t.Errorf("%s: generation stops after %d tokens, and the model has 72 positions", family, len(tokens))
		}
		for _, token := range tokens {
			if again := generate(t, text, whole, 1, s); again[0] != token {
				t.Fatalf("%s: token %d is %d from the cache, and %d from the whole text",
					family, len(whole), token, again)
			}
			whole = append(whole, token)
		}
	}
}

func TestSamplingFollowsTheProbabilities(t *testing.T) {
	text, prompt := untuned(t, "mistral"), []int32{3, 4}
	logits, err := text.Logits(prompt)
	jobtest.Check(t, err)
	best := int32(kernel.ArgMax(logits))
	for _, s := range []predict.Sampling{{}, {Temperature: 1e-44}, {Temperature: 5, TopP: 1e-6}} {
		if got := generate(t, text, prompt, 1, s); got[0] != best {
			t.Errorf("%+v takes token %d, and the likeliest is %d", s, got[0], best)
		}
	}
	const temperature, draws = 0.5, 1000
	chances := make([]float32, len(logits))
	jobtest.Engine(t).DivScalar(chances, logits, temperature)
	jobtest.Engine(t).LogSoftmax(logits, chances, len(logits))
	jobtest.Engine(t).Exp(chances, logits)
	hits, want := 0.0, draws*float64(chances[best])
	for seed := range uint64(draws) {
		if generate(t, text, prompt, 1, predict.Sampling{Temperature: temperature, Seed: seed})[0] == best {
			hits++
		}
	}
	if math.Abs(hits-want) > 3*math.Sqrt(want) {
		t.Errorf("the likeliest token is drawn %g times, and %.0f are expected", hits, want)
	}
}

func TestGenerationStopsWhenAskedAndRefusesBadInput(t *testing.T) {
	text, calls := untuned(t, "gpt2"), 0
	stop := func(int32) bool { calls++; return false }
	jobtest.Check(t, text.Generate([]int32{1}, 9, predict.Sampling{}, stop))
	_, notAnEncoder := text.Classify([]int32{1})
	for want, err := range map[string]error{
		"has 0 tokens":   text.Generate(nil, 9, predict.Sampling{}, stop),
		"has 73 tokens":  text.Generate(make([]int32, 73), 9, predict.Sampling{}, stop),
		"token 96":       text.Generate([]int32{96}, 9, predict.Sampling{}, stop),
		"temperature":    text.Generate([]int32{1}, 9, predict.Sampling{Temperature: -1}, stop),
		"top-p":          text.Generate([]int32{1}, 9, predict.Sampling{TopP: 2}, stop),
		"has no classes": notAnEncoder,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, and should mention %q", err, want)
		}
	}
	if calls != 1 {
		t.Errorf("%d tokens were generated, want 1", calls)
	}
}

func TestClassifyingAgreesWithTheEvaluationOfPackedRows(t *testing.T) {
	s := training.SmallTunings[slices.IndexFunc(training.SmallTunings,
		func(s training.SyntheticTuning) bool { return s.Name == "distilbert" })]
	s.HeldOut = 9
	job, fetch, base, err := s.JobAndBase()
	jobtest.Check(t, err)
	state, err := job.Start(fetch)
	jobtest.Check(t, err)
	solo := job.NewSolo(state, jobtest.CPU(t), fetch)
	defer solo.Close()
	metrics, err := solo.Evaluate()
	jobtest.Check(t, err)

	text := predict.NewText(job.Model.Pretrained, state.Weights, base, jobtest.CPU(t))
	defer text.Close()
	confusion := slices.Collect(slices.Chunk(make([]int, 9), 3))
	var loss float64
	for row := range s.HeldOut {
		for _, e := range s.Row(dataset.Test, row, job.Data.Vocabulary) {
			chances, err := text.Classify(e.IDs)
			jobtest.Check(t, err)
			confusion[e.Class][kernel.ArgMax(chances)]++
			loss -= float64(kernel.Log(chances[e.Class]))
		}
	}
	examples := float64(job.Data.Test.Examples)
	accuracy := float64(confusion[0][0]+confusion[1][1]+confusion[2][2]) / examples
	if !slices.EqualFunc(confusion, metrics.Confusion, slices.Equal) || metrics.Test.Accuracy != accuracy ||
		math.Abs(metrics.Test.Loss-loss/examples) > 1e-6 {
		t.Errorf("the evaluation gives %+v, and the texts alone %v with the loss %g", metrics, confusion, loss/examples)
	}
}
