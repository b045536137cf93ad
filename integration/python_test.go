//go:build unix

package integration

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// packagePython returns a Python that has all that the package, its tests and its build need.
func packagePython(t *testing.T) string {
	return jobtest.Python(t, "pytest", "hatchling", "tqdm", "numpy", "onnx", "safetensors", "torch", "torchvision",
		"transformers")
}

func TestThePythonPackage(t *testing.T) {
	python := packagePython(t)
	// Go runs a cached test again only if a file that the test itself has looked at changes.
	jobtest.Check(t, filepath.WalkDir("../python", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".py") {
			_, err = os.Stat(path)
		}
		return err
	}))
	cmd := exec.CommandContext(t.Context(), python, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider")
	cmd.Dir, cmd.Env = "..", append(os.Environ(), "ASSAY_PROGRAM="+program)
	t.Logf("%s", output(t, cmd))
}
