package web

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// The unit tests of the pages' scripts are in scripttest, and run under Node.js's own test runner.
func TestTheScriptsLogic(t *testing.T) {
	if _, err := exec.LookPath("node"); err != nil {
		jobtest.Lacking(t, "Node.js")
	}
	files, err := filepath.Glob("scripttest/*.test.js")
	if err != nil || len(files) == 0 {
		t.Fatalf("there are no tests of the scripts: %v", err)
	}
	for _, file := range files {
		_, err := os.ReadFile(file) // Reading a file makes a change to it void the cached result.
		jobtest.Check(t, err)
	}
	if out, err := exec.Command("node", append([]string{"--test"}, files...)...).CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, out)
	}
}
