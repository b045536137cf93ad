package pretrained_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// withoutDropout returns a copy of a manifest whose config has no dropout, which PyTorch would draw differently.
func withoutDropout(t *testing.T, m pretrained.Manifest) *pretrained.Manifest {
	var settings map[string]json.RawMessage
	jobtest.Check(t, json.Unmarshal([]byte(m.Config), &settings))
	for key := range settings {
		if strings.Contains(key, "drop") {
			settings[key] = []byte("0")
		}
	}
	config, err := json.Marshal(settings)
	jobtest.Check(t, err)
	m.Config = string(config)
	return &m
}

func TestRealCheckpointsAgreeWithTransformersAndPEFT(t *testing.T) {
	jobtest.OnlyLong(t)
	t.Setenv("HF_HUB_OFFLINE", "1")
	var all []comparison
	for _, name := range []string{
		"HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2",
		"distilbert/distilbert-base-uncased", "google-bert/bert-base-cased",
	} {
		files, err := modelfolder.Open(t.Context(), name, hub.Config{})
		if err != nil && strings.HasSuffix(name, "-Instruct") { // Some mirrors of the Hub lack the chat model.
			t.Logf("leaving out %s: %v", name, err)
			continue
		} else if err != nil {
			t.Fatalf("%v; run internal/testkit/hubtest/download.py --weights", err)
		}
		t.Cleanup(files.Close)
		s := tuning(name, files.Manifest.Config, pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 4, Alpha: 8}}, 2)
		s.Context, s.HeldOut = 24, 1
		s.Config.Rounds, s.Config.Slots, s.Config.BatchSize, s.Config.Optimizer = 2, 2, 1, training.SGD{Rate: 0.01}
		job, fetch, err := s.JobOn(withoutDropout(t, *files.Manifest), files.Fetch)
		jobtest.Check(t, err)
		all = append(all, comparison{s, job, fetch, files.Base(), name, 1})
	}
	for i, results := range askOracle(t, all...) {
		t.Run(all[i].Name, func(t *testing.T) { all[i].check(t, results, 2e-4) })
	}
}
