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
	"regexp"
	"runtime"
	"time"

	"github.com/assay/assay/cuda"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/gpu"
)

var (
	only     = flag.String("only", "", "run only the checks whose name matches this regular `expression`")
	variants = flag.Bool("variants", true, "run every case with every tile of the matrix product too, and unmerged")
	rows     = flag.Int("rows", 8, "the batch on which whole models are compared")
	tokens   = flag.Int("tokens", 128, "the context on which LoRA on 135M and 1B is compared; 0 skips the large checks")
	seconds  = flag.Float64("seconds", 2, "how long to time each work; 0 times none")
	works    = flag.String("work", "", "time only the works with these comma-separated `names`")
	size     = flag.Int("size", 0,
		"the side of a matrix or the rows of a batch, for all timed works (default each one's own)")
	unmerged = flag.Bool("unmerged", false, "time the works without merging light launches")
	python   = flag.String("python", "python3", "the `program` that times the same works in PyTorch; empty for none")
	limit    = flag.Duration("limit", 9*time.Minute, "the time after which no further check or timing starts")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "gpu-check:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), *limit)
	defer cancel()
	chosen, err := regexp.Compile(*only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	timed, err := chooseWorks()
	if err != nil {
		return err
	}
	engine, err := kernel.Detect(runtime.GOMAXPROCS(0))
	if err != nil {
		return err
	}
	devices, err := gpu.Open(gpu.Config{Enabled: true}, gpu.MaxDevices)
	if err != nil {
		return err
	}
	defer devices.Close()
	machines, passed, failed := devices.Machines(training.CPU(engine)), 0, 0
	for i, m := range machines {
		fmt.Println(m)
		for _, c := range checks(ctx, m, devices[i]) {
			if !chosen.MatchString(c.name) {
				continue
			} else if ctx.Err() != nil {
				return fmt.Errorf("the time ran out before the check %q, with %d checks passed and %d failed; "+
					"raise -limit", c.name, passed, failed)
			}
			switch err := c.run(); {
			case err == nil:
				passed++
				fmt.Printf("  ok    %s\n", c.name)
			case errors.Is(err, gpu.ErrMemory) && c.large:
				fmt.Printf("  skip  %s: %v\n", c.name, err)
			default:
				failed++
				fmt.Printf("  FAIL  %s: %v\n", c.name, err)
			}
		}
	}
	if failed > 0 || passed == 0 {
		return fmt.Errorf("%d checks passed, and %d failed", passed, failed)
	}
	if *unmerged {
		machines[0].Device = cuda.Unmerged(devices[0])
	}
	return timeWorks(ctx, machines[0], timed)
}
