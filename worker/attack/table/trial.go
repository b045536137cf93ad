package main

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
	"github.com/assay/assay/worker/attack/internal/forge"
)

// hostile is the number of the job's seven slots that cheat. They are the first slots.
const hostile = 2

// specFormat is the JSON of the demo's job, with verbs for its rounds, its seed and its aggregation rule.
const specFormat = `{
	"dataset": {"name": "mnist-small"}, "model": {"mlp": {"hidden": [128]}}, "optimizer": {"adam": {"lr": 0.003}},
	"rounds": %d, "seed": %d, "aggregation": %s
}`

// A trial is the demo's job under one aggregation rule and one kind of attack.
type trial struct {
	data   *ingest.Memory
	rule   rule
	rounds int
	kind   string
}

// run trains the trial's job with this strength of attack and this seed. It returns the test accuracy, or -Inf if the
// job diverges.
func (t trial) run(strength float64, seed int) (float64, error) {
	var spec assayv1.JobSpec
	if err := protojson.Unmarshal(fmt.Appendf(nil, specFormat, t.rounds, seed, t.rule.spec), &spec); err != nil {
		return 0, err
	}
	_, job, resolveErr := jobspec.Resolve(&spec, t.data.Manifest, t.data.Fetch)
	engine, engineErr := kernel.Detect(1)
	if err := errors.Join(resolveErr, engineErr); err != nil {
		return 0, err
	}
	solo := job.NewSolo(job.Initial(), training.CPU(engine), t.data.Fetch)
	defer solo.Close()
	var forgers []*forge.Forger
	for t.kind != "none" && len(forgers) < hostile {
		f := forge.New(job, engine, t.data.Fetch, t.kind, strength)
		defer f.Close()
		forgers = append(forgers, f)
	}
	evader := newEvader(job, engine)
	solo.Inspect = func(tasks []training.Task, updates []training.Update) (err error) {
		honest := slices.Clone(updates)
		for slot, f := range forgers {
			updates[slot] = slices.Clone(honest[slot])
			err = errors.Join(err, f.Spoil(updates[slot], solo.State.Weights, tasks[slot], honest))
		}
		if t.rule.guarded {
			evader.stayUnder(solo.State.Round, updates[:job.Slots], honest)
		}
		return err
	}
	var (
		metrics training.Metrics
		err     error
	)
	for err == nil && solo.State.Round < job.Rounds {
		err = solo.Round()
	}
	solo.Inspect = nil
	if err == nil {
		metrics, err = solo.Evaluate()
	}
	if _, diverged := errors.AsType[*training.DivergedError](err); diverged {
		return math.Inf(-1), nil
	}
	return metrics.Test.Accuracy, err
}
