//go:build cuda

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/assay/assay/cuda"
	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/conformance"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/golden"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/ops/bench"
	"github.com/assay/assay/internal/wire/identity/pow"
)

type check struct {
	name string
	run  func() error
	// large is set for a check that a small card may have no room for.
	large bool
}

// A source returns a job, and the Fetch that serves its data.
type source func() (*training.Job, dataset.Fetch, error)

// checks lists the checks of the machine m, which computes on the device.
func checks(ctx context.Context, m training.Machine, device gpu.Device) (all []check) {
	add := func(name string, run func() error) { all = append(all, check{name: name, run: run}) }
	backends, encoded := []graph.Backend{m}, 20_000
	if *variants {
		backends = append(backends, cuda.Variants(device)...)
	}
	for _, c := range conformance.Cases {
		add(c.Name, func() error { return c.Check(backends...) })
	}
	if *tokens > 0 {
		encoded = 1<<24 + 5 // this takes several launches in every format
	}
	add("encodings", func() error { return training.CheckEncodings(m.Device, encoded) })
	add("self-test", func() error { return training.SelfTest(m) })
	add("proof of work", func() error { return prove(device) })
	for _, g := range golden.Jobs {
		job := func() (*training.Job, dataset.Fetch, error) { return g.Load(ctx) }
		add("golden hash of "+g.Name, func() error { return trainTo(g.Hash, job, m) })
	}
	for _, t := range training.SmallTunings {
		add("golden hash of tuning "+t.Name, func() error { return trainTo(golden.Tunings[t.Name], t.Job, m) })
	}
	for _, w := range bench.Works {
		if w.Model != nil {
			job := func() (*training.Job, dataset.Fetch, error) { return w.Job(*rows, 64) }
			add("training "+w.Name, func() error { return trainAlike(job, m) })
		}
	}
	if *tokens > 0 {
		all = append(all,
			check{"LoRA on 135M", func() error { return trainAlike(lora(pretrained.SmolLM2Config), m) }, true},
			check{"LoRA on 1B", func() error { return trainAlike(lora(pretrained.Llama1BConfig), m) }, true})
	}
	return all
}

// lora returns a job that tunes a seeded model with this config.json.
func lora(settings string) source {
	return training.SyntheticTuning{
		Settings: settings, Tuning: pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 16, Alpha: 32}},
		Context: *tokens, Rows: 2,
		Config: training.Config{
			Rounds: 2, Slots: 1, BatchSize: 1, Rule: aggregate.Mean{}, Optimizer: training.SGD{Rate: 0.1}, ClipNorm: 1,
		},
	}.Job
}

// prove checks that a device can find an easy proof of work. The solver verifies the proof on the CPU.
func prove(device gpu.Device) error {
	const difficulty, fresh = 1 << 12, 1 << 20
	asked := false
	solver := pow.Solver{Devices: []pow.Searcher{device}, UpdateInterval: fresh, Report: func(pow.Progress) {}}
	_, _, err := solver.Solve(context.Background(), func() (pow.Puzzle, error) {
		if asked {
			return pow.Puzzle{}, errors.New("the GPU found no proof of work in a range of nonces that has hundreds")
		}
		asked = true
		return pow.NewPuzzle([]byte("challenge"), []byte("key"), difficulty), nil
	})
	return err
}

// train trains some rounds of a job, and returns the model's hash.
func train(job *training.Job, fetch dataset.Fetch, rounds int, m training.Machine) (hash string, err error) {
	state, err := job.Start(fetch)
	if err != nil {
		return "", err
	}
	solo := job.NewSolo(state, m, fetch)
	defer solo.Close()
	solo.StayOnDevice()
	for err == nil && state.Round < rounds {
		err = solo.Round()
	}
	err = errors.Join(err, solo.Sync())
	return job.ModelHash(training.Hash(state.Weights)).String(), err
}

// trainTo checks that a whole job ends with a known hash.
func trainTo(want string, load source, m training.Machine) error {
	job, fetch, err := load()
	if err != nil {
		return err
	}
	got, err := train(job, fetch, job.Rounds, m)
	if err == nil && got != want {
		err = fmt.Errorf("the model is %s, and must be %s", got, want)
	}
	return err
}

// trainAlike checks that two rounds of a job end with the same model on a GPU and on the CPU.
func trainAlike(load source, m training.Machine) error {
	const rounds = 2
	job, fetch, err := load()
	if err != nil {
		return err
	}
	got, err := train(job, fetch, rounds, m)
	if err != nil {
		return err
	}
	want, err := train(job, fetch, rounds, m.Fallback())
	if err == nil && got != want {
		err = fmt.Errorf("the model is %s, and on the CPU %s", got, want)
	}
	return err
}
