package jobtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// ONNXPython returns a Python interpreter that has the onnx and onnxruntime packages. It tries $PYTHON, the interpreter
// that .ci/run installs, and python3. If none has them, ONNXPython calls Lacking.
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
