//go:build cuda

// Command check tests and times the CUDA back end on a machine that needs only NVIDIA's driver. It
// exits with status 1 unless every GPU gives the CPU's bits. make gpu-check builds it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/cuda"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/conformance"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/ops/bench"
	"github.com/assay/assay/internal/wire/identity/pow"
)

var (
	only     = flag.String("only", "", "run only the checks whose name holds this `text`")
	seconds  = flag.Float64("seconds", 2, "how long to time each work; 0 times none")
	variants = flag.Bool("variants", true, "run every case with every tile of the matrix product too")
	rows     = flag.Int("rows", 8, "the batch on which whole models are compared")
	works    = flag.String("work", "", "time only the works with these comma-separated `names`")
	size     = flag.Int("size", 0,
		"the side of a matrix or the rows of a batch, for all timed works (default each one's own)")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "gpu-check:", err)
		os.Exit(1)
	}
}

func run() error {
	engine, err := kernel.Detect(runtime.GOMAXPROCS(0))
	if err != nil {
		return err
	}
	devices, err := gpu.Open(gpu.Config{Enabled: true}, gpu.MaxDevices)
	if err != nil {
		return err
	}
	defer devices.Close()
	cpu, passed, failed := training.CPU(engine), 0, 0
	for i, m := range devices.Machines(cpu) {
		fmt.Println(m)
		for _, c := range checks(m, cpu, devices[i]) {
			if !strings.Contains(c.name, *only) {
				continue
			} else if err := c.run(); err != nil {
				failed++
				fmt.Printf("  FAIL  %s: %v\n", c.name, err)
			} else {
				passed++
				fmt.Printf("  ok    %s\n", c.name)
			}
		}
	}
	if failed > 0 || passed == 0 {
		return fmt.Errorf("%d checks passed, and %d failed", passed, failed)
	}
	return timeWorks(devices.Machines(cpu)[0])
}

type check struct {
	name string
	run  func() error
}

func checks(m, cpu training.Machine, device gpu.Device) []check {
	var all []check
	backends := []graph.Backend{m}
	if *variants {
		backends = append(backends, cuda.Variants(device)...)
	}
	for _, c := range conformance.Cases {
		all = append(all, check{c.Name, func() error { return c.Check(backends...) }})
	}
	all = append(all,
		check{"self-test", func() error { return training.SelfTest(m) }},
		check{"proof of work", func() error { return prove(device) }})
	for _, w := range bench.Works {
		if w.Model != nil {
			job := func() (*training.Job, dataset.Fetch, error) { return w.Job(*rows, 64) }
			all = append(all, check{"training " + w.Name, func() error { return trainAlike(job, m, cpu) }})
		}
	}
	for _, t := range training.SmallTunings {
		all = append(all, check{"tuning " + t.Name, func() error { return trainAlike(t.Job, m, cpu) }})
	}
	return all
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

// trainAlike checks that two rounds of a job end with the same model on both machines.
func trainAlike(build func() (*training.Job, dataset.Fetch, error), m, cpu training.Machine) error {
	job, fetch, err := build()
	if err != nil {
		return err
	}
	var hashes []string
	for _, m := range []training.Machine{m, cpu} {
		state, startErr := job.Start(fetch)
		if startErr != nil {
			return startErr
		}
		solo := job.NewSolo(state, m, fetch)
		solo.StayOnDevice()
		err = errors.Join(err, solo.Round(), solo.Round(), solo.Sync())
		solo.Close()
		hashes = append(hashes, training.Hash(solo.State.Weights).String())
	}
	if err == nil && hashes[0] != hashes[1] {
		err = fmt.Errorf("the model is %s, and on the CPU %s", hashes[0], hashes[1])
	}
	return err
}

func timeWorks(m training.Machine) error {
	for _, w := range bench.Works {
		named := *works == "" || slices.Contains(strings.Split(*works, ","), w.Name)
		if *seconds <= 0 || w.LargeSize == 0 || !named {
			continue
		} else if *size > 0 {
			w.LargeSize = *size
		}
		r, err := w.Measure(context.Background(), m, time.Duration(*seconds*float64(time.Second)))
		switch {
		case errors.Is(err, gpu.ErrMemory):
			fmt.Printf("%v; try a smaller -size\n", err)
		case err != nil:
			return err
		default:
			fmt.Printf("%-9s size %-5d %12.1f %s\n", r.Work, r.Size, r.Rate, r.Unit)
		}
	}
	return nil
}
