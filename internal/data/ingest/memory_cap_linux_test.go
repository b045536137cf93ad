//go:build !race

package ingest

import (
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// capBytes is how much address space a capped process may map beyond what it has at the start of its test.
const capBytes = 384 << 20

// Each file is read in a process of its own, which the kernel denies memory past the cap.
func TestForgedTablesAreRefusedUnderACapOnMemory(t *testing.T) {
	const greedy = "allocate past the cap"
	if source := os.Getenv("ASSAY_TEST_SOURCE"); source != "" {
		size := regexp.MustCompile(`VmSize:\s*(\d+) kB`).FindSubmatch(must(os.ReadFile("/proc/self/status")))
		limit := must(strconv.ParseUint(string(size[1]), 10, 64))<<10 + capBytes
		must(0, syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: limit, Max: limit}))
		if source == greedy {
			runtime.KeepAlive(make([]byte, 2*capBytes))
		}
		refused(t, source, "", os.Getenv("ASSAY_TEST_WANT"))
		return
	}
	run := func(source, want string) (string, error) {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		// Each thread of the C library would otherwise reserve an arena of its own.
		child.Env = append(os.Environ(), "ASSAY_TEST_SOURCE="+source, "ASSAY_TEST_WANT="+want,
			"GOMAXPROCS=2", "MALLOC_ARENA_MAX=1")
		out, err := child.CombinedOutput()
		return string(out), err
	}
	if out, _ := run(greedy, ""); !strings.Contains(out, "out of memory") {
		t.Fatalf("the cap does not hold: %.500s", out)
	}
	for _, f := range forgeries() {
		if out, err := run(file(t, "t", f.content), f.want); err != nil {
			t.Errorf("%s: %v: %.500s", f.want, err, out)
		}
	}
}
