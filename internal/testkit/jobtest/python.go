package jobtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// ONNXPython returns a Python that has the onnx and onnxruntime packages: $PYTHON, the one that .ci/run installs,
// or python3.
func ONNXPython(t testing.TB) string {
	t.Helper()
	_, source, _, _ := runtime.Caller(0)
	installed := filepath.Join(filepath.Dir(source), "../../../.tools/conda/bin/python")
	for _, python := range []string{os.Getenv("PYTHON"), installed, "python3"} {
		if exec.Command(python, "-c", "import onnx, onnxruntime").Run() == nil {
			return python
		}
	}
	Lacking(t, "Python with onnx and onnxruntime")
	return ""
}
