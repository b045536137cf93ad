package jobtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// Python returns a Python interpreter that has the given packages. It tries $PYTHON, the interpreter that .ci/run
// installs, and python3. If none has the packages, Python calls Lacking.
func Python(t testing.TB, packages ...string) string {
	t.Helper()
	const hasAll = "import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))"
	_, source, _, _ := runtime.Caller(0)
	installed := filepath.Join(filepath.Dir(source), "../../../.tools/conda/bin/python")
	for _, python := range []string{os.Getenv("PYTHON"), installed, "python3"} {
		if exec.Command(python, append([]string{"-c", hasAll}, packages...)...).Run() == nil {
			return python
		}
	}
	Lacking(t, "Python with "+strings.Join(packages, ", "))
	return ""
}
