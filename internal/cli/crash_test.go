//go:build unix

package cli

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestAPanicDoesNotExitAsBadUsageDoes(t *testing.T) {
	const childMark = "PANIC_IN_THIS_TEST"
	if os.Getenv(childMark) != "" {
		Main([]string{"version"})
		go panic("a bug on another goroutine")
		select {}
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Dir, child.Env = t.TempDir(), append(os.Environ(), childMark+"=1", "GOTRACEBACK=")
	said, err := child.CombinedOutput()
	if !strings.Contains(string(said), "a bug on another goroutine") {
		t.Fatalf("it did not panic: %v: %s", err, said)
	}
	if end := child.ProcessState.Sys().(syscall.WaitStatus); end.Signal() != syscall.SIGABRT {
		t.Errorf("it ended with %v, want an abort", err)
	}
}
