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

// lora returns a function that prepares rounds of LoRA on all the projections of a seeded model with this config.json.
func lora(settings string) func(training.Machine, int) (trial, error) {
	const context, batches = 512, 16
	return func(m training.Machine, batch int) (trial, error) {
		job, fetch, base, err := training.SyntheticTuning{
			Settings: settings, Tuning: pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 16, Alpha: 32}},
			Context: context, Rows: batches * batch,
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
	manifest, base, err := pretrained.Seeded(pretrained.SmolLM2Config, 1)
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
