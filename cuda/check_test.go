package cuda_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	// The tests run these two packages in another program. Importing them makes a change void cached test results.
	_ "github.com/assay/assay/cuda/internal/launch"
	_ "github.com/assay/assay/internal/engine/graph/conformance"
	"github.com/assay/assay/internal/job/golden"
	"github.com/assay/assay/internal/testkit/fakecuda"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// planted returns a directory with a copy of the kernels in which one fault is planted: in the given file, the text
// right is replaced by wrong.
func planted(t *testing.T, file, right, wrong string) string {
	dir := t.TempDir()
	jobtest.Check(t, os.CopyFS(dir, os.DirFS("kernels")))
	text := string(read(t, filepath.Join(dir, file)))
	if !strings.Contains(text, right) {
		t.Fatalf("%s no longer has %q", file, right)
	}
	jobtest.Check(t, os.WriteFile(filepath.Join(dir, file), []byte(strings.Replace(text, right, wrong, 1)), 0o644))
	return dir
}

// fakePython stands in for a Python that runs pytorch_bench.py, and has no bfloat16.
const fakePython = `#!/bin/sh
case "$*" in
*--bfloat16) printf 'Traceback\nno such type\n' >&2; exit 3 ;;
*/pytorch_bench.py\ --cuda\ --work\ *\ --size\ 2\ *) echo '{"results": [{"rate": 4.5}]}' ;;
esac
`

func TestTheKernelsOnTheStandIn(t *testing.T) {
	fakecuda.Headers(t)
	bin := t.TempDir()
	fakecuda.Make(t, "gpu-check", "BIN="+bin)
	if size := len(read(t, filepath.Join(bin, "gpu-check"))); size >= 50e6 {
		t.Errorf("gpu-check has %d bytes", size)
	}
	check := func(t *testing.T, libraries string, args ...string) (*fakecuda.Machine, []byte, error) {
		machine := fakecuda.NewMachine(t, libraries)
		cmd := exec.CommandContext(t.Context(), filepath.Join(bin, "gpu-check"), args...)
		cmd.Env = machine.Env
		out, err := cmd.CombinedOutput()
		return machine, out, err
	}
	sound := t.TempDir()
	fakecuda.Build(t, sound, "kernels")

	t.Run("equal the portable ones", func(t *testing.T) {
		t.Parallel()
		_, out, err := check(t, sound, "-rows", jobtest.Size("2", "8"), "-variants="+jobtest.Size("false", "true"),
			"-tokens", "0", "-seconds", "0")
		hashes := 2 * (len(golden.Jobs) + len(golden.Tunings)) // the machine has two GPUs
		if err != nil || bytes.Count(out, []byte("ok    golden hash")) != hashes {
			t.Fatalf("%v:\n%s", err, out)
		}
	})

	t.Run("are timed beside PyTorch", func(t *testing.T) {
		t.Parallel()
		rival := filepath.Join(t.TempDir(), "python")
		jobtest.Check(t, os.WriteFile(rival, []byte(fakePython), 0o755))
		_, out, err := check(t, sound, "-only", "random numbers", "-work", "sgemm,mlp", "-seconds", "0.001",
			"-size", "2", "-python", rival)
		for _, want := range []string{
			"samples/s", "of PyTorch in float32, which makes 4.5",
			"bfloat16 was not timed: exit status 3: no such type",
		} {
			if err != nil || !bytes.Contains(out, []byte(want)) {
				t.Errorf("%v, and want %q in:\n%s", err, want, out)
			}
		}
	})

	t.Run("do not pass unchecked", func(t *testing.T) {
		t.Parallel()
		for flag, want := range map[string]string{
			"-limit=0s": "the time ran out", "-only=nothing": "0 checks passed", "-only=(": "-only: error parsing",
			"-work=sgem": `no work "sgem"`,
		} {
			if _, out, err := check(t, sound, flag); err == nil || !bytes.Contains(out, []byte(want)) {
				t.Errorf("%s: %v:\n%s", flag, err, out)
			}
		}
	})

	t.Run("all run in the self-test", func(t *testing.T) {
		t.Parallel()
		machine, out, err := check(t, sound, "-only", "self-test", "-seconds", "0")
		if err != nil {
			t.Fatalf("%v:\n%s", err, out)
		}
		for _, entry := range regexp.MustCompile(`\.entry (\w+)`).FindAllSubmatch(read(t, "kernels.ptx"), -1) {
			// The CPU verifies each proof of work, so a fault in that kernel convicts nobody.
			if kernel := string(entry[1]); kernel != "search" && !machine.Ran("0", kernel) {
				t.Errorf("the self-test does not run the kernel %s", kernel)
			}
		}
	})

	faults := []struct{ name, file, right, wrong, check string }{
		{"a missing barrier", "product.cuh", "__syncthreads();  // the next steps are staged", "", "products"},
		{
			"an unfused multiply", "product.cuh",
			"__fmaf_rn(down[i], along[j], sums[i][j])", "down[i] * along[j] + sums[i][j]", "products",
		},
		{"no barrier after the tables", "product.cuh", "__syncthreads();  // the tables are written", "//", "products"},
		{
			"no barrier after the first steps", "product.cuh",
			"__syncthreads();  // the first steps are staged", "", "products",
		},
		{
			"a step of padding", "product.cuh",
			"done < stop; done++", "done % Depth != 0 || done < stop; done++", "products",
		},
		{"a store past the end", "fused.cuh", "if (i + 3 < size) in.out", "in.out", "broadcasts"},
		{"a misaligned quad", "move.cuh", "if (d.quads) {", "if (true) {", "rearrangements"},
		{
			"lanes folded in another order", "functions.cuh",
			"half = Lanes / 2; half > 0; half /= 2) x +=", "half = 1; half < Lanes; half *= 2) x +=", "reductions",
		},
		{
			"no barrier before attention's next product", "attention.cuh",
			"__syncthreads();  // the last product has been read", "", "attention",
		},
		{"a sort without barriers", "lookup.cuh", "__syncthreads();  // the last exchanges are done", "", "gathers"},
		{"a tie given to every tap", "pool.cuh", "takes = place == own;", "", "pooling"},
		{"a tail that starts early", "merged.cuh", "== at.part.blocks - 1,", "== 0,", "norms"},
		{"a count of blocks that is not reset", "merged.cuh", "arrived, at.part.blocks - 1)", "arrived, ~0u)", "norms"},
		{"no barrier between pieces", "merged.cuh", "__syncthreads();  // the block has ended", "//", "light work"},
		{"no barrier in a strip's sum", "merged.cuh", "__syncthreads();  // every block of the", "//", "light work"},
		{"no barrier after the flips", "encode.cuh", "__syncthreads();  // the flips are drawn", "", "encodings"},
		{
			"no barrier between the transform's passes", "encode.cuh",
			"gap *= 4) {  // each pass does two stages of the Hadamard transform\n    __syncthreads();", "gap *= 4) {",
			"encodings",
		},
		{"no barrier before the sums", "encode.cuh", "__syncthreads();  // the magnitudes are", "//", "encodings"},
		{"an encoder that reads past the end", "encode.cuh", "i < size ? values", "true ? values", "encodings"},
	}
	for i, f := range faults {
		// Planting a fault fails the test if the kernel no longer has the text to replace.
		// So the short form of this test plants every fault too, though it builds and runs only the first.
		kernels := planted(t, f.file, f.right, f.wrong)
		if i >= jobtest.Size(1, len(faults)) {
			continue
		}
		t.Run(fmt.Sprint("fail with ", f.name), func(t *testing.T) {
			t.Parallel()
			faulty := t.TempDir()
			fakecuda.Build(t, faulty, kernels)
			machine, out, err := check(t, faulty, "-only", f.check, "-variants=false", "-tokens", "0", "-seconds", "0")
			if err == nil || !machine.Ran("0", "*") {
				t.Errorf("%v:\n%s", err, out)
			}
		})
	}
}
