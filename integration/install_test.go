//go:build linux && amd64

package integration

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// shell runs a shell script in dir and returns its output. The test fails if any line of the script fails.
func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	cmd.Dir = dir
	return strings.TrimSpace(string(output(t, cmd)))
}

// runsTheDemo runs an installed program with no checkout, no Go and an empty home.
func runsTheDemo(t *testing.T, installed, version, commit string) {
	t.Helper()
	scratch := t.TempDir()
	run := func(command string) []byte {
		cmd := exec.Command(installed, command, "--json")
		cmd.Dir, cmd.Env = scratch, []string{"TMPDIR=" + scratch, "HOME=" + scratch}
		return output(t, cmd)
	}
	if got := decode[struct{ Version, Commit string }](t, run("version")); !strings.Contains(got.Version, version) ||
		got.Commit != commit {
		t.Errorf("%s is %+v, want %s and %s", installed, got, version, commit)
	}
	if got := decode[demo](t, run("demo")); got.ModelHash != digitsHash || got.ReferenceHash != digitsHash ||
		len(got.Convicted) != 2 {
		t.Errorf("%s: %+v", installed, got)
	}
}

func TestTheDemoRunsFromARelease(t *testing.T) {
	jobtest.OnlyLong(t)
	need(t, "dpkg-deb")
	need(t, "zip")
	dist := t.TempDir()
	commit := shell(t, "..", `make dist DIST="$1" VERSION=1.2.3-rc.1 >&2; git rev-parse HEAD`, dist)
	want := 6 + 6 + 2
	if targets := os.Getenv("TARGETS"); targets != "" { // Fewer platforms are quicker. linux/amd64 must be one of them.
		want = 2*len(strings.Fields(targets)) + strings.Count(targets, "linux/")
	}
	if sums := shell(t, dist, "sha256sum --check --strict SHA256SUMS"); strings.Count(sums, ": OK") != want {
		t.Errorf("want an archive and a wheel for each platform, and a package for each Linux:\n%s", sums)
	}
	shell(t, dist, `mkdir archive; tar -C archive --strip-components 1 -xf assay_1.2.3-rc.1_linux_amd64.tar.gz
		dpkg-deb -x assay_1.2.3-rc.1_amd64.deb deb
		test "$(dpkg-deb -f assay_1.2.3-rc.1_amd64.deb Version)" = 1.2.3~rc.1
		test -x archive/assay-cuda; cmp archive/assay-cuda deb/usr/bin/assay-cuda
		test -x archive/gpu-check; cmp archive/gpu-check deb/usr/lib/assay/gpu-check
		cmp archive/pytorch_bench.py deb/usr/lib/assay/pytorch_bench.py
		test -f deb/usr/lib/systemd/system/assay@.service; grep -q 'Mozilla Public License' archive/NOTICES
		. deb/usr/share/bash-completion/completions/assay; complete -p assay`)
	runsTheDemo(t, filepath.Join(dist, "archive", "assay"), "v1.2.3-rc.1", commit)
	runsTheDemo(t, filepath.Join(dist, "deb", "usr", "bin", "assay"), "v1.2.3-rc.1", commit)

	o, _ := oneHost(t, "")
	if got := o.deploy(0, "--dist", dist); strings.Count(got.said, `"version":"v1.2.3-rc.1"`) != 2 {
		t.Errorf("the release was not rolled out:\n%s", got.said)
	}

	// The manual names the oldest C library that assay-cuda takes.
	glibc := shell(t, dist,
		`objdump -p archive/assay-cuda | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1 | cut -d _ -f 2`)
	if page, _ := os.ReadFile("../docs/deploy.md"); !strings.Contains(string(page), "glibc "+glibc) {
		t.Errorf("docs/deploy.md does not say glibc %s", glibc)
	}
}

// A clone holds only committed files, so this test does not see uncommitted changes.
func TestTheDemoRunsFromAClone(t *testing.T) {
	jobtest.OnlyLong(t)
	t.Setenv("GOFLAGS", "-buildvcs=auto") // Go's default, which a machine's settings may have changed
	dir := t.TempDir()
	commit := shell(t, "..", `git clone --quiet "file://$PWD" "$1/clone"; cd "$1/clone"; git rev-parse HEAD
		make build BIN="$1/made" >&2; GOBIN="$1/installed" go install ./cmd/assay; rm -rf "$1/clone"`, dir)
	runsTheDemo(t, filepath.Join(dir, "made", "assay"), "v", commit)
	runsTheDemo(t, filepath.Join(dir, "installed", "assay"), "v", commit)
}

func TestSystemdTakesTheUnits(t *testing.T) {
	jobtest.OnlyLong(t)
	need(t, "systemd-analyze")
	// systemd-analyze only warns of an unknown key and still succeeds, so any output is a failure.
	if said := shell(t, t.TempDir(), `
		for unit in "$1"/*.service; do sed "s|/usr/bin/assay|$2|" "$unit" >"${unit##*/}"; done
		mkdir assay@verifier.service.d; cp "$1/cuda.conf" assay@verifier.service.d
		mkdir assay@relay.service.d; cp "$1/xdp.conf" assay@relay.service.d
		systemd-analyze verify ./assay-{coordinator,nvidia}.service ./assay@{worker,verifier,relay}.service 2>&1
		systemd-analyze security --offline=true --threshold=20 ./assay-coordinator.service ./assay@worker.service >&2`,
		shell(t, "../deploy/systemd", "pwd"), program); said != "" {
		t.Error(said)
	}
}

// oneHost returns an operator whose inventory has one host, with a coordinator and a worker that has the given
// settings. It also returns the directory that the host installs into.
func oneHost(t *testing.T, worker string) (o operator, dir string) {
	ports, err := loopback.Reserve(1, 0)
	jobtest.Check(t, err)
	t.Cleanup(ports.Release)
	t.Setenv("THE_PASSWORD", "s3cret")
	o, server := operator{t: t, dir: t.TempDir()}, startPasswordServer(t, "s3cret")
	assay[struct{}](t, "init", "--dir", o.path("cluster"), "--hosts", ports.Addrs()[0])
	_, port, _ := net.SplitHostPort(server.addr)
	writeFile(t, o.path("inventory.yaml"), `known_hosts: none
hosts: [{host: 127.0.0.1, port: %s, user: ada, password_env: THE_PASSWORD, host_key: %q,
  roles: [coordinator, worker], worker: {%s}}]`,
		port, ssh.FingerprintSHA256(server.key), worker)
	t.Cleanup(func() { o.expect(o.deploy(0, "stop"), 0, "", "") })
	return o, filepath.Join(server.home, "assay")
}

func TestARollOutToAHostWithAGPU(t *testing.T) {
	jobtest.OnlyLong(t)
	path := os.Getenv("PATH")
	for _, variable := range newGPUMachine(t).Env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	t.Setenv("PATH", os.Getenv("PATH")+":"+path)
	o, dir := oneHost(t, "cuda: true")
	got := o.deploy(0)
	o.expect(got, 2, "", "")
	if running, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", got.up["127.0.0.1/worker"])); running != filepath.Join(dir,
		"bin", "assay-cuda") {
		t.Errorf("the worker is %q", running)
	}
}
