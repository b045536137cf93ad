package bench

import (
	"math"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/training"
)

// This file has the workloads of pretrained language models. Their weights are seeded, so nothing is downloaded.

// These are the configs of the models.
const (
	smallLlama, largeLlama = pretrained.SmolLM2Config, pretrained.Llama1BConfig

	distilBERT = `{"model_type": "distilbert", "vocab_size": 30522, "max_position_embeddings": 512, "n_layers": 6,
"dim": 768, "hidden_dim": 3072, "n_heads": 12, "dropout": 0.1, "attention_dropout": 0.1, "seq_classif_dropout": 0.2}`
)

// lora adapts all the projections, and classify tunes the whole model to tell two classes apart.
var (
	lora     = pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 16, Alpha: 32}}
	classify = pretrained.Tuning{Classes: 2}
)

// tune returns a function that prepares rounds of tuning a seeded model, on rows of context tokens.
func tune(settings string, tuning pretrained.Tuning, context int) func(training.Machine, int) (trial, error) {
	const batches = 16
	return func(m training.Machine, batch int) (trial, error) {
		job, fetch, base, err := training.SyntheticTuning{
			Settings: settings, Tuning: tuning, Context: context, Rows: batches * batch,
			Config: training.Config{
				Rounds: math.MaxInt32, Slots: 1, BatchSize: batch, Rule: aggregate.Mean{},
				Optimizer: adamW, ClipNorm: 1,
			},
		}.JobAndBase()
		if err != nil {
			return trial{}, err
		}
		state, err := job.Start(fetch)
		if err != nil {
			return trial{}, err
		}
		solo := job.NewSolo(state, m, fetch)
		solo.SetBase(func() (*graph.Base, error) { return base, nil })
		return rounds(job, solo, job.TokensPerRound()), nil
	}
}

// generate prepares a trial in which each run reads a short prompt, and continues it greedily by so many tokens.
func generate(m training.Machine, tokens int) (trial, error) {
	const promptTokens = 32
	manifest, base, err := pretrained.Seeded(smallLlama, 1)
	if err != nil {
		return trial{}, err
	}
	untuned, err := pretrained.New(manifest, pretrained.Tuning{Freeze: []string{"*"}})
	if err != nil {
		return trial{}, err
	}
	text, prompt := predict.NewText(untuned, nil, base, m), make([]int32, promptTokens)
	for i := range prompt {
		prompt[i] = int32(i)
	}
	run := func() error {
		return text.Generate(prompt, tokens, predict.Sampling{}, func(int32) bool { return true })
	}
	return trial{run: run, close: text.Close, units: float64(tokens)}, nil
}
