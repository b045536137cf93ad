//go:build cuda

package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/ops/bench"
)

// chooseWorks returns the works that the flags ask to time.
func chooseWorks() (chosen []bench.Work, err error) {
	var known []string
	named := strings.FieldsFunc(*works, func(r rune) bool { return r == ',' })
	for _, w := range bench.Works {
		if w.LargeSize == 0 {
			continue
		}
		known, w.LargeSize = append(known, w.Name), cmp.Or(max(*size, 0), w.LargeSize)
		if *seconds > 0 && (len(named) == 0 || slices.Contains(named, w.Name)) {
			chosen = append(chosen, w)
		}
	}
	for _, name := range named {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("-work: a GPU has no work %q; it has %s", name, strings.Join(known, ", "))
		}
	}
	return chosen, nil
}

// timeWorks prints the speed of each work on a machine, and its ratio to PyTorch's speed on the same machine.
func timeWorks(ctx context.Context, m training.Machine, works []bench.Work) error {
	for _, w := range works {
		var r bench.Result
		err := ctx.Err()
		if err == nil {
			r, err = w.Measure(ctx, m, time.Duration(*seconds*float64(time.Second)))
		}
		switch {
		case errors.Is(err, gpu.ErrMemory):
			fmt.Printf("%v; try a smaller -size\n", err)
			continue
		case errors.Is(err, context.DeadlineExceeded):
			fmt.Printf("%s was not timed, since the time ran out; raise -limit\n", w.Name)
			continue
		case err != nil:
			return err
		}
		fmt.Printf("%-9s size %-5d %12.1f %s\n", r.Work, r.Size, r.Rate, r.Unit)
		if *python != "" {
			compare(ctx, r, "float32")
			compare(ctx, r, "bfloat16", "--bfloat16")
		}
	}
	return nil
}

// compare prints a result's ratio to the speed of PyTorch in one precision, or why that speed is unknown.
func compare(ctx context.Context, r bench.Result, precision string, flags ...string) {
	rate, err := rateInPyTorch(ctx, r, flags)
	if err != nil {
		fmt.Printf("  PyTorch in %s was not timed: %v\n", precision, err)
		return
	}
	fmt.Printf("  %.2f of PyTorch in %s, which makes %.1f\n", r.Rate/rate, precision, rate)
}

// rateInPyTorch times a result's work with the pytorch_bench.py that lies beside this program.
func rateInPyTorch(ctx context.Context, r bench.Result, flags []string) (float64, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	args := append([]string{
		filepath.Join(filepath.Dir(self), "pytorch_bench.py"), "--cuda", "--work", r.Work,
		"--size", fmt.Sprint(r.Size), "--seconds", fmt.Sprint(*seconds),
	}, flags...)
	cmd := exec.CommandContext(ctx, *python, args...)
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return 0, errors.New("the time ran out; raise -limit")
	} else if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		said := bytes.TrimSpace(exit.Stderr)
		return 0, fmt.Errorf("%w: %.200s", err, said[bytes.LastIndexByte(said, '\n')+1:])
	} else if err != nil {
		return 0, err
	}
	var report struct{ Results []bench.Result }
	if json.Unmarshal(out, &report) != nil || len(report.Results) != 1 {
		return 0, fmt.Errorf("pytorch_bench.py printed %.200q, which is not one result", out)
	}
	return report.Results[0].Rate, nil
}
