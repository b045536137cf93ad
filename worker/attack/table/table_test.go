package main

import (
	"testing"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestATrialIsTheJobThatAClusterRuns(t *testing.T) {
	data, err := ingest.InMemory(t.Context(), ingest.Config{})
	jobtest.Check(t, err)
	accuracy := func(r rule, kind string) float64 {
		got, err := trial{data: data, rule: r, rounds: 15, kind: kind}.run(100, 2)
		jobtest.Check(t, err)
		return got
	}
	const spec = "dataset: {name: mnist-small}\nmodel: {mlp: {}}\noptimizer: {adam: {lr: 0.003}}\nrounds: 15\nseed: 2\n"
	for _, rule := range rules {
		job := jobtest.Load(t, spec+"aggregation: "+rule.spec)
		if got, want := accuracy(rule, "none"), job.Train(t).Test.Accuracy; got != want {
			t.Errorf("%s: %g, want %g", rule.name, got, want)
		}
	}
	mean := accuracy(rule{spec: `{"mean": {}}`}, "sign_flip")
	krum := accuracy(rule{spec: `{"multi_krum": {}}`}, "sign_flip")
	guarded := accuracy(rule{spec: `{"mean": {}}`, guarded: true}, "sign_flip")
	if mean > 0.2 || krum < 0.6 || guarded < 0.6 {
		t.Errorf("under a crude attack the mean has %g, Multi-Krum %g, and the guarded mean %g", mean, krum, guarded)
	}
}
