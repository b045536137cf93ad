// Package fakecuda builds libraries that take the place of NVIDIA's, so that the real kernels run under
// the real launch code without a GPU. It is for tests only.
//
// The stand-in libraries show that the kernels' source gives the right bits, and they catch missing barriers, stray
// addresses and misaligned vector accesses. They show nothing about the PTX, true concurrency or speed.
package fakecuda

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/cpu"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// Root returns the path of the repository's root. The test must run in a directory directly below the root.
func Root(t testing.TB) string {
	root, err := filepath.Abs("..")
	jobtest.Check(t, err)
	return root
}

// Make runs make in the repository, and returns what it printed.
func Make(t testing.TB, args ...string) string {
	t.Helper()
	return run(t, "make", append([]string{"--silent", "--no-print-directory", "-C", Root(t)}, args...)...)
}

func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, out)
	}
	return strings.TrimSpace(string(out))
}

// Headers returns the directory that holds cuda.h. It skips the test if this machine cannot build the stand-in
// driver.
func Headers(t testing.TB) string {
	t.Helper()
	if runtime.GOOS != "linux" || !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		t.Skip("the stand-in driver needs Linux on x86-64 with AVX2")
	}
	for _, tool := range []string{"make", "g++"} {
		if _, err := exec.LookPath(tool); err != nil {
			jobtest.Lacking(t, tool)
		}
	}
	dir := Make(t, "cuda-headers")
	if dir == "" {
		jobtest.Lacking(t, "CUDA's toolkit, for its headers,")
	}
	return dir
}

// Build compiles the stand-ins for libcuda and NVML into dir. kernels is the directory of the kernels' source.
func Build(t testing.TB, dir, kernels string) {
	t.Helper()
	for source, library := range map[string]string{"libcuda.cc": "libcuda.so.1", "libnvml.cc": "libnvidia-ml.so.1"} {
		run(t, "g++", "-std=c++17", "-O2", "-mavx2", "-mfma", "-mf16c",
			"-ffp-contract=off", "-fno-strict-aliasing", "-fcf-protection=none",
			"-fsanitize=alignment", "-fsanitize-undefined-trap-on-error",
			"-Wall", "-Werror", "-Wno-unknown-pragmas",
			"-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,"+library,
			"-isystem", Headers(t), "-I", kernels, "-o", filepath.Join(dir, library),
			filepath.Join(Root(t), "internal/testkit/fakecuda/driver", source), "-ldl")
	}
}

// A Machine is a simulated computer with GPUs. It holds the settings of the stand-in driver, and the driver's record
// of the kernels that have run.
type Machine struct {
	t   testing.TB
	dir string
	// Env lists the environment variables that make a process use this machine's stand-in driver.
	Env []string
}

// NewMachine returns a Machine with two GPUs. libraries is the directory that Build wrote to.
func NewMachine(t testing.TB, libraries string) *Machine {
	dir := t.TempDir()
	return &Machine{t: t, dir: dir, Env: []string{"LD_LIBRARY_PATH=" + libraries, "STANDIN_DIR=" + dir}}
}

// Set changes a setting of the stand-in driver, even for a process that is already running. The source files in the
// folder driver define the settings' names.
func (m *Machine) Set(name string, value int) *Machine {
	path := filepath.Join(m.dir, name)
	jobtest.Check(m.t, os.WriteFile(path+".new", fmt.Append(nil, value), 0o644))
	jobtest.Check(m.t, os.Rename(path+".new", path))
	return m
}

// Ran reports whether the numbered device has run the named kernel. Either argument may be "*", which matches any.
func (m *Machine) Ran(device, kernel string) bool {
	found, _ := filepath.Glob(filepath.Join(m.dir, "ran-"+device+"-"+kernel))
	return len(found) > 0
}

// Traffic lists the bytes of each copy up to the devices and down from them, and counts the kernels that were launched.
// Each node of a CUDA graph counts as a launch.
type Traffic struct {
	Up, Down []int
	Launches int
}

// Traffic returns what all the machine's processes have asked of its devices so far.
func (m *Machine) Traffic() (t Traffic) {
	text, err := os.ReadFile(filepath.Join(m.dir, "traffic"))
	jobtest.Check(m.t, err)
	for line := range strings.Lines(string(text)) {
		var (
			what   string
			amount int
		)
		_, err := fmt.Sscan(line, &what, &amount)
		jobtest.Check(m.t, err)
		switch what {
		case "up":
			t.Up = append(t.Up, amount)
		case "down":
			t.Down = append(t.Down, amount)
		default:
			t.Launches += amount
		}
	}
	return t
}
