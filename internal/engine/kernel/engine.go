// Package kernel is arithmetic version 1: every floating-point operation that can move a bit of a trained model.
//
// The plain Go loops in this package are the specification. The AVX2, AVX-512 and NEON routines beside them give the
// same bits, on any number of threads, because lanes and threads only ever spread over outputs, or over the fixed lanes
// of a sum. docs/arithmetic.md states the rules.
//
// Two things must never appear here or in any caller that handles a model. The first is a product that feeds a sum
// without a conversion around it: the compiler may fuse x*y + z, and never fuses float32(x*y) + z. The second is a
// transcendental function from package math, whose last bit differs between machines.
package kernel

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// Version is the number of the arithmetic version. A job records the version that it was created under.
const Version = 1

// Portable names the CPU path that runs the plain Go loops, which are the specification.
const Portable = "portable"

// An Engine runs kernels on one CPU path: an instruction set such as AVX2, or Portable. It is safe for concurrent use.
type Engine struct {
	simd    *simd // nil on the portable path
	threads int
	crew
}

// Paths lists the CPU paths (instruction sets, and Portable) that this machine can run, fastest first.
func Paths() []string {
	var names []string
	for _, s := range supported() {
		names = append(names, s.name)
	}
	return append(names, Portable)
}

// New returns an engine that runs the named CPU path, such as "avx2", on at most the given number of threads.
func New(path string, threads int) (*Engine, error) {
	if threads < 1 {
		return nil, fmt.Errorf("threads is %d, and must be at least 1", threads)
	}
	if path == Portable {
		return &Engine{threads: threads}, nil
	}
	for _, s := range supported() {
		if s.name == path {
			return &Engine{simd: s, threads: threads}, nil
		}
	}
	return nil, fmt.Errorf("this machine has no %q kernels; choose one of %s", path, strings.Join(Paths(), ", "))
}

// Detect returns an engine for the CPU path that the environment variable ASSAY_KERNELS names, or else for the fastest
// path that this machine has.
func Detect(threads int) (*Engine, error) {
	path := os.Getenv("ASSAY_KERNELS")
	if path == "" {
		path = Paths()[0]
	}
	if !slices.Contains(Paths(), path) {
		return nil, fmt.Errorf("ASSAY_KERNELS is %q, which this machine cannot run; unset it, or choose one of %s",
			path, strings.Join(Paths(), ", "))
	}
	return New(path, threads)
}

// Threads returns the number of threads that the engine may use.
func (e *Engine) Threads() int { return e.threads }

// Path names the engine's CPU path.
func (e *Engine) Path() string {
	if e.simd == nil {
		return Portable
	}
	return e.simd.name
}

// Fallback returns an engine on the next slower path, for a second opinion
// that shares as little code with e as this machine allows.
func (e *Engine) Fallback() *Engine {
	paths := supported()
	if i := slices.Index(paths, e.simd); i >= 0 && i+1 < len(paths) {
		return &Engine{simd: paths[i+1], threads: e.threads}
	}
	return &Engine{threads: e.threads}
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }
