package cuda_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/fakecuda"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func read(t *testing.T, path string) []byte {
	text, err := os.ReadFile(path)
	jobtest.Check(t, err)
	return text
}

// tool returns the path of a program from the CUDA release that kernels.ptx is compiled with.
func tool(t *testing.T, name string) string {
	path := filepath.Join(fakecuda.Root(t), ".tools/cuda/bin", name)
	if _, err := os.Stat(path); err != nil {
		jobtest.Lacking(t, name+" 12.0, in .tools/cuda,")
	}
	return path
}

// compile returns the PTX of the kernels in a directory.
func compile(t *testing.T, kernels string) []byte {
	path := filepath.Join(t.TempDir(), "kernels.ptx")
	fakecuda.Make(t, "ptx", "NVCC="+tool(t, "nvcc"), "KERNELS="+kernels, "PTX="+path)
	return read(t, path)
}

func TestThePTXIsUpToDate(t *testing.T) {
	if !bytes.Equal(compile(t, "cuda/kernels"), read(t, "kernels.ptx")) {
		t.Error("the kernels have changed; run make ptx")
	}
}

var (
	instruction = regexp.MustCompile(`(?m)^\s+(?:@!?%p\d+\s+)?([a-z][a-z0-9.]+)\s`)
	floating    = regexp.MustCompile(`\.(?:f16|bf16|tf32|f32|f64)|^call`)
	// exact matches the instructions that have a single correct result under IEEE 754, or that only move bits.
	// Without the suffix .rn, the assembler may fuse an add with a multiply.
	exact = regexp.MustCompile(`^(?:` + strings.Join([]string{
		`(?:add|sub|mul|div|rcp|sqrt|fma)\.rn\.f(?:32|64)`,
		`(?:mov|selp|neg|abs)\.f(?:32|64)`,
		`(?:ld|st)(?:\.(?:global|global\.nc|shared|param))?(?:\.v[24])?\.f(?:32|64)`,
		`setp\.[a-z]+\.f(?:32|64)`,
		`cvt\.f64\.f32`, `cvt\.f32\.f16`, `cvt\.rn\.f(?:32|64)\.(?:f64|s32|u32)`,
		`cvt\.r[nm]i\.f(?:32|64)\.f(?:32|64)`, `cvt\.rzi\.[su]32\.f(?:32|64)`,
	}, "|") + `)$`)
)

// inexact lists the floating-point instructions in the PTX that are not known to be exact. It also returns the total
// number of floating-point instructions.
func inexact(ptx []byte) (found []string, all int) {
	for _, match := range instruction.FindAllSubmatch(ptx, -1) {
		if name := string(match[1]); floating.MatchString(name) {
			all++
			if !exact.MatchString(name) && !slices.Contains(found, name) {
				found = append(found, name)
			}
		}
	}
	return found, all
}

func TestEveryFloatInstructionIsExact(t *testing.T) {
	if found, all := inexact(read(t, "kernels.ptx")); len(found) > 0 || all < 1000 {
		t.Errorf("of %d, these are not on the list: %v", all, found)
	}
}

func TestAnApproximationIsNoticed(t *testing.T) {
	found, _ := inexact(compile(t, planted(t, "fused.cuh", "exponential(a))", "__expf(a))")))
	if !slices.Contains(found, "ex2.approx.f32") {
		t.Errorf("found only %v", found)
	}
}

func TestThePTXAssemblesWithoutSpills(t *testing.T) {
	kernels := bytes.Count(read(t, "kernels.ptx"), []byte(".entry "))
	for _, architecture := range []string{"sm_75", "sm_90"} {
		cubin := filepath.Join(t.TempDir(), "cubin")
		out, err := exec.Command(tool(t, "ptxas"), "-v", "-arch", architecture, "-o", cubin, "kernels.ptx").
			CombinedOutput()
		clean := bytes.Count(out, []byte(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"))
		if err != nil || clean != kernels {
			t.Errorf("%s: %v; %d of %d kernels keep to their registers:\n%s", architecture, err, clean, kernels, out)
		}
	}
}
