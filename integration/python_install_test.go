//go:build linux && amd64

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// A venv is a new virtual environment outside the checkout, with a home of its own. It sees the packages of the Python
// that made it, so that pip needs no network.
type venv struct {
	t   *testing.T
	dir string
}

func newVenv(t *testing.T) venv {
	v := venv{t, t.TempDir()}
	output(t, exec.Command(packagePython(t), "-m", "venv", "--system-site-packages", v.dir))
	return v
}

// command returns a command from the environment's bin folder. Its PATH is empty, so it finds neither Go nor assay.
func (v venv) command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(v.t.Context(), filepath.Join(v.dir, "bin", name), args...)
	cmd.Dir, cmd.Env = v.dir, []string{"HOME=" + v.dir, "TMPDIR=" + v.dir, "PATH=" + filepath.Join(v.dir, "none")}
	return cmd
}

func (v venv) install(source string) *exec.Cmd {
	return v.command("pip", "install", "--no-index", "--no-build-isolation", source)
}

// runsTheExamples checks the installed command and package, and runs a copy of each example.
func (v venv) runsTheExamples() {
	t := v.t
	digits, err := filepath.Abs(digitsFile)
	jobtest.Check(t, err)
	if got := decode[job](t, output(t, v.command("assay", "train", digits, "--json"))); got.ModelHash != digitsHash {
		t.Errorf("the command gives %+v", got)
	}
	const train = `import assay, importlib.resources, sys
assert assay.__file__.startswith(sys.prefix) and (importlib.resources.files(assay) / "py.typed").is_file()
print(assay.train(sys.argv[1]).model_hash)`
	if got := string(output(t, v.command("python", "-c", train, digits))); got != digitsHash+"\n" {
		t.Errorf("the package gives %s", got)
	}
	examples, err := filepath.Glob("../examples/python/*.py")
	jobtest.Check(t, err)
	for _, example := range examples {
		text, err := os.ReadFile(example)
		jobtest.Check(t, err)
		name := filepath.Base(example)
		jobtest.Check(t, os.WriteFile(filepath.Join(v.dir, name), text, 0o600))
		t.Logf("%s: %s", name, output(t, v.command("python", name)))
	}
}

func TestThePythonExamplesRunFromAWheel(t *testing.T) {
	jobtest.OnlyLong(t)
	v, dist := newVenv(t), t.TempDir()
	wheel := shell(t, "..", `make dist DIST="$1" VERSION=1.2.3-rc.1 TARGETS=linux/amd64 PYTHON="$2" >&2
		ls "$1"/assay-1.2.3rc1-py3-none-manylinux*x86_64.whl`, dist, packagePython(t))
	output(t, v.install(wheel))
	shell(t, v.dir, "test -x lib/python3.[1-9][0-9]/site-packages/assay/_bin/assay-cuda")
	v.runsTheExamples()
}

// A clone holds only committed files, so this test does not see uncommitted changes.
func TestThePythonExamplesRunFromAGitURL(t *testing.T) {
	jobtest.OnlyLong(t)
	v, checkout := newVenv(t), shell(t, "..", "pwd")
	said, err := v.install(checkout).CombinedOutput()
	if err == nil || !strings.Contains(string(said), "needs Go 1.26, and go is not on PATH") {
		t.Errorf("without Go, pip ends with %v:\n%s", err, said)
	}
	install := v.install("git+file://" + checkout)
	install.Env = os.Environ()
	output(t, install)
	v.runsTheExamples()
}
