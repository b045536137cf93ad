package netns

import (
	"io"
	"os"
	"os/exec"
	"os/user"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// Home returns the path at which the processes that Boot starts see their host's own files. It is the user's home.
func (h Host) Home() string {
	account, err := user.Current()
	jobtest.Check(h.t, err)
	return account.HomeDir
}

// Boot runs a script in the background on the host, with the folder dir as its home. The script and its descendants
// see no other host's processes or temporary files. They all die when the test ends, however that test ends.
func (h Host) Boot(dir, script string) {
	h.need("unshare")
	// This shell is the first process of its namespace, so the kernel kills the others when it ends.
	const boot = `
		mount --bind "$1" "$2"
		for private in /run "$3"; do [ ! -d "$private" ] || mount -t tmpfs tmpfs "$private"; done
		cd "$2"
		HOME=$2 sh -ec "$4" &
		cat >/dev/null`
	cmd := exec.Command("unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", boot, "sh",
		dir, h.Home(), os.TempDir(), script)
	cmd.Stderr = h.t.Output()
	h.runWhileOpen(cmd)
}

// runWhileOpen starts a command on the host that ends with its standard input, and returns that input. The input is
// closed when the test ends, or when the test's process dies.
func (h Host) runWhileOpen(cmd *exec.Cmd) io.Writer {
	input, err := cmd.StdinPipe()
	jobtest.Check(h.t, err)
	jobtest.Check(h.t, h.Do(cmd.Start))
	h.t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
	return input
}

// need skips the test if a program is not installed.
func (h Host) need(program string) {
	h.t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		jobtest.Lacking(h.t, program)
	}
}
