//go:build unix

package integration

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// An operator runs assay deploy in a test. Its hosts are directories of this machine, reached through sshd.
type operator struct {
	t               testing.TB
	dir, sshd, dead string
	hostKey         ssh.PublicKey
}

// An outcome is the JSON result of assay deploy. Processes are named HOST/ROLE.
type outcome struct {
	said   string
	errors map[string]string
	up     map[string]int // pids
	notes  map[string]string
}

func (o operator) path(parts ...string) string { return filepath.Join(o.dir, filepath.Join(parts...)) }

func (o operator) deploy(status int, args ...string) outcome {
	o.t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(program,
		slices.Concat([]string{"deploy", "--json", "--inventory", o.path("inventory.yaml")}, args)...)
	cmd.Stderr = &stderr
	out, _ := cmd.Output()
	got := outcome{string(out) + stderr.String(), map[string]string{}, map[string]int{}, map[string]string{}}
	if cmd.ProcessState.ExitCode() != status || secretText.MatchString(got.said) {
		o.t.Fatalf("%v: %v, want status %d and no secret:\n%s", args, cmd.ProcessState, status, got.said)
	}
	type process struct {
		Role, State, Note string
		PID               int
	}
	for _, h := range decode[struct {
		Hosts []struct {
			Name, Error string
			Processes   []process
		}
	}](o.t, out).Hosts {
		if h.Error != "" {
			got.errors[h.Name] = h.Error
		}
		for _, p := range h.Processes {
			got.notes[h.Name+"/"+p.Role] = p.Note
			if p.State == "up" {
				got.up[h.Name+"/"+p.Role] = p.PID
			}
		}
	}
	return got
}

// expect fails the test unless the outcome has the given number of processes up, and only the host named by failed, if
// any, reports an error.
func (o operator) expect(got outcome, up int, failed, says string) {
	o.t.Helper()
	if len(got.up) != up || len(got.errors) != min(len(failed), 1) || !strings.Contains(got.errors[failed], says) {
		o.t.Fatalf("want %d up, and %q of %q:\n%s", up, says, failed, got.said)
	}
}

// inventory writes an inventory file with three coordinators and three peers. The text in more is added to the
// verifier's settings.
func (o operator) inventory(more string) {
	_, port, _ := net.SplitHostPort(o.sshd)
	writeFile(o.t, o.path("inventory.yaml"), `defaults:
  port: %s
  key_file: id
  coordinator: {dashboard_listen: off}
  worker: {threads: 1, dashboard_listen: off}
hosts:
  - {name: a, host: 127.0.0.1, dir: "%[2]s/a", roles: [coordinator, worker], coordinator: {id: coordinator-1}}
  - {name: b, host: 127.0.0.1, dir: "%[2]s/b's place", roles: [coordinator, relay],
     coordinator: {id: coordinator-2}, relay: {listen: "127.0.0.1:0"}}
  - {name: c, host: 127.0.0.1, dir: "%[2]s/c", roles: [coordinator, verifier], referee: true,
     coordinator: {id: coordinator-3}, verifier: {dashboard_listen: off%s}}
`, port, o.path("hosts"), more)
}

func newOperator(t *testing.T) operator {
	ports, err := loopback.Reserve(5, 0)
	jobtest.Check(t, err)
	t.Cleanup(ports.Release)
	o := operator{t: t, dir: t.TempDir(), sshd: ports.Addrs()[3], dead: ports.Addrs()[4]}
	t.Setenv("HOME", o.dir)
	t.Setenv("SSH_AUTH_SOCK", "")
	o.hostKey = startSSHD(t, o.dir, o.sshd)
	jobtest.Check(t, os.Mkdir(o.path(".ssh"), 0o700))
	assay[struct{}](t, "init", "--invite-only", "--dir", o.path("cluster"), "--hosts",
		strings.Join(ports.Addrs()[:3], ","))
	t.Cleanup(func() {
		o.inventory("")
		// The test's result is already decided, so a failure to clean up is ignored.
		_ = exec.Command(program, "deploy", "stop", "--inventory", o.path("inventory.yaml")).Run()
	})
	return o
}

// logIn logs in as the admin of the cluster whose files are in the operator's folder.
func (o operator) logIn() {
	join, err := os.ReadFile(o.path("cluster", "join.txt"))
	jobtest.Check(o.t, err)
	token, err := os.ReadFile(o.path("cluster", "admin.token"))
	jobtest.Check(o.t, err)
	assay[struct{}](o.t, "login", "--join", string(join), "--token", string(token))
}

func TestARollOutOverSSH(t *testing.T) {
	o := newOperator(t)
	o.inventory("")
	o.trustNoStrangeKey()

	_, deadPort, _ := net.SplitHostPort(o.dead)
	o.inventory("}}\n  - {name: gone, host: 127.0.0.1, port: " + deadPort + ", worker: {")
	first := o.deploy(1, "--payout", someAddress)
	o.expect(first, 6, "gone", "connection refused")
	if got := o.deploy(1, "upgrade"); !maps.Equal(got.up, first.up) {
		t.Fatalf("an upgrade began though a host is dead:\n%s", got.said)
	}
	o.inventory("")
	if again := o.deploy(0, "--payout", someAddress); !maps.Equal(again.up, first.up) ||
		strings.Contains(again.said, "copied") || strings.Contains(again.said, "older") {
		t.Fatalf("a second run did something:\n%s", again.said)
	}

	o.logIn()
	file := jobtest.File(t, leastSpec[:len(leastSpec)-1]+`, "rounds": 5}`)
	id := assay[job](t, "job", "submit", "--wait", file).ID

	o.upgrade(first)
	if got, want := assay[job](t, "job", "status", id), train(t, file); got.ModelHash != want.ModelHash {
		t.Errorf("after the upgrade the job is %+v, want the hash %s", got, want.ModelHash)
	}
	listed := assay[struct{ Verifiers []struct{ Referee bool } }](t, "worker", "list")
	if len(listed.Verifiers) != 1 || !listed.Verifiers[0].Referee {
		t.Errorf("the verifiers are %+v, want one referee", listed.Verifiers)
	}
	o.useAWorkersJSON()
	o.logInBySSHConfig()
	o.logInByAgent()
	o.addACoordinator()
	o.stopOnlyItsOwn()
	jobtest.Check(t, filepath.WalkDir(o.path("hosts"), func(path string, entry fs.DirEntry, err error) error {
		if text, _ := os.ReadFile(path); entry.Name() == "ca-key.pem" || entry.Name() != "assay" &&
			secretText.Match(text) {
			t.Errorf("%s holds a secret", path)
		}
		return err
	}))
}

// trustNoStrangeKey checks that assay deploy refuses an unknown or changed host key. It then trusts the right key,
// using the known_hosts line that the refusal printed.
func (o operator) trustNoStrangeKey() {
	known := o.path(".ssh", "known_hosts")
	got := o.deploy(1, "--only", "a")
	o.expect(got, 0, "a", "host key is unknown: ssh-ed25519 SHA256:")
	refusal := got.errors["a"]
	writeFile(o.t, known, "%s\n", refusal[strings.LastIndex(refusal, "\n")+1:])
	o.expect(o.deploy(1, "status", "--only", "a"), 0, "a", "the host's coordinator is stopped")

	writeFile(o.t, known, "%s\n", knownhosts.Line([]string{o.sshd}, newKey(o.t, o.path("stranger")).PublicKey()))
	o.expect(o.deploy(1, "--only", "a"), 0, "a", "known_hosts:1 has another")
	if _, err := os.Stat(o.path("hosts")); err == nil {
		o.t.Fatal("something was written to a host")
	}
	writeFile(o.t, known, "%s\n", knownhosts.Line([]string{o.sshd}, o.hostKey))
}

// release writes a release archive such as make dist would, with data as the program in it.
func (o operator) release(data []byte) string {
	dist, name := o.t.TempDir(), fmt.Sprintf("assay_9.9.9_%s_%s", runtime.GOOS, runtime.GOARCH)
	jobtest.Check(o.t, os.Mkdir(filepath.Join(dist, name), 0o700))
	writeFile(o.t, filepath.Join(dist, name, "assay"), "%s", data)
	pack := exec.Command("sh", "-c", `tar -cf - "$0" | gzip -1 >"$0.tar.gz" && shasum -a 256 "$0.tar.gz" >SHA256SUMS`,
		name)
	pack.Dir = dist
	output(o.t, pack)
	return dist
}

func (o operator) upgrade(before outcome) {
	kept := func(got outcome) (names []string) {
		for name, pid := range got.up {
			if before.up[name] == pid {
				names = append(names, name)
			}
		}
		return slices.Sorted(slices.Values(names))
	}
	broken, token := o.release([]byte("#!/bin/false\n")), o.path("cluster", "admin.token")
	jobtest.Check(o.t, os.Rename(token, o.path("token")))
	o.expect(o.deploy(1, "upgrade", "--dist", broken, "--only", "a"), 2, "a", "no backup could be taken")
	o.expect(o.deploy(1, "upgrade", "--dist", broken, "--only", "a", "--no-backup"), 2, "a", "does not run there")
	jobtest.Check(o.t, os.Rename(o.path("token"), token))

	got := o.deploy(1, "upgrade", "--dist", broken)
	backups, _ := filepath.Glob(o.path("cluster", "backups", "*"))
	if len(backups) != 1 {
		o.t.Fatalf("the upgrade took the backups %q, want one:\n%s", backups, got.said)
	}
	assay[struct{}](o.t, "restore", backups[0], "--data-dir", o.path("restored"))
	o.expect(got, 6, "a", "the program does not run there")
	if len(kept(got)) != 6 {
		o.t.Fatalf("a broken program replaced a good one:\n%s", got.said)
	}

	text, err := os.ReadFile(program)
	jobtest.Check(o.t, err)
	dist := o.release(append(text, "another version"...))
	// This edit breaks the second coordinator's settings, so that it cannot start.
	site, err := os.ReadFile(o.path("cluster", "coordinator-2", "coordinator.yaml"))
	jobtest.Check(o.t, err)
	writeFile(o.t, o.path("cluster", "coordinator-2", "coordinator.yaml"), "%srate: 0\n", site)
	got = o.deploy(1, "upgrade", "--dist", dist)
	o.expect(got, 5, "b", "the host's coordinator has exited: --difficulty")
	if !slices.Equal(kept(got),
		[]string{"a/worker", "b/relay", "c/coordinator", "c/verifier"}) {
		o.t.Fatalf("the upgrade did not end at its first failure:\n%s", got.said)
	}

	writeFile(o.t, o.path("cluster", "coordinator-2", "coordinator.yaml"), "%s", site)
	jobtest.Check(o.t, os.Rename(token, o.path("token")))
	// A coordinator that is stopped has data too.
	o.expect(o.deploy(1, "upgrade", "--dist", dist, "--only", "b"), 1, "b", "no backup could be taken")
	jobtest.Check(o.t, os.Rename(o.path("token"), token))
	done := o.deploy(0, "upgrade", "--dist", dist)
	o.expect(done, 6, "", "")
	if sent := strings.Count(got.said, "sending"); sent != 3 || strings.Contains(done.said, "sending") {
		o.t.Errorf("the first run sent the program to %d hosts, or the second run sent it again:\n%s", sent, done.said)
	}
	if len(kept(done)) > 0 || done.up["a/coordinator"] != got.up["a/coordinator"] {
		o.t.Fatalf("the upgrade did not go on from there:\n%s", done.said)
	}
	if there, _ := os.ReadFile(o.path("hosts", "c", "bin", "assay")); !bytes.HasSuffix(there,
		[]byte("another version")) {
		o.t.Error("the new program is not on the host")
	}

	o.inventory(", name: renamed")
	got = o.deploy(0, "--only", "c")
	if got.up["c/verifier"] != done.up["c/verifier"] ||
		!strings.Contains(got.notes["c/verifier"], "assay deploy upgrade") {
		o.t.Errorf("new settings must wait for an upgrade:\n%s", got.said)
	}
}

func (o operator) useAWorkersJSON() {
	const password = `it's "s3cret"`
	server := startPasswordServer(o.t, password)
	_, port, _ := net.SplitHostPort(server.addr)
	inventory := func(password string) []string {
		return []string{"--known-hosts", o.path("others"), "--inventory", writeFile(o.t, o.path("workers.json"),
			`[{"host_ip": "127.0.0.1", "ssh_port": %s, "ssh_usr": "ada", "ssh_psw": %q, "work_dir": "~/work",},]`, port,
			password)}
	}
	o.expect(o.deploy(1, inventory(password)...), 0, "127.0.0.1", "host key is unknown")
	if sent, _ := server.seen(); len(sent) > 0 {
		o.t.Fatal("a password went to an unknown host")
	}
	writeFile(o.t, o.path("others"), "%s\n", knownhosts.Line([]string{server.addr}, server.key))
	o.expect(o.deploy(1, inventory("wrong")...), 0, "127.0.0.1", "refused the login of ada")

	defer func() { o.expect(o.deploy(0, append(inventory(password), "stop")...), 0, "", "") }()
	got := o.deploy(0, inventory(password)...)
	o.expect(got, 1, "", "")
	if workers := assay[struct{ Workers []member }](o.t, "cluster", "status").Workers; len(workers) != 2 {
		o.t.Errorf("the cluster has the workers %v", workers)
	}
	_, commands := server.seen()
	if shown := got.said + strings.Join(commands, "\n"); strings.Contains(shown, "s3cret") ||
		secretText.MatchString(shown) {
		o.t.Errorf("a secret is in:\n%s", shown)
	}
	_, err := os.Stat(filepath.Join(server.home, "work", "assay", "worker", "data", "key.pem"))
	jobtest.Check(o.t, err)
}

// logInBySSHConfig checks that assay deploy finds a host and its keys through ~/.ssh/config, refuses an unknown host
// key whatever that file says, and does not connect directly to a host that is behind a proxy.
func (o operator) logInBySSHConfig() {
	_, port, _ := net.SplitHostPort(o.sshd)
	config := writeFile(o.t, o.path(".ssh", "config"), `Host 127.0.0.1
  ProxyJump localhost
Host localhost
  HostName 127.0.0.1
  Port %s
  IdentityFile ~/id
  UserKnownHostsFile ~/configured
  StrictHostKeyChecking no
`, port)
	status := []string{"status", "--inventory",
		writeFile(o.t, o.path("alias.yaml"), "hosts: [{name: a, host: localhost, dir: %q}]", o.path("hosts", "a"))}
	o.expect(o.deploy(1, status...), 0, "a", "add this line to "+o.path("configured"))
	writeFile(o.t, o.path("configured"), "%s\n", knownhosts.Line([]string{o.sshd}, o.hostKey))
	o.expect(o.deploy(0, status...), 2, "", "")
	o.expect(o.deploy(1, "status", "--only", "a"), 0, "a", "sets ProxyJump for it")
	o.expect(o.deploy(0, "status", "--only", "a", "--ssh-config", "none"), 2, "", "")
	jobtest.Check(o.t, os.Remove(config))
}

// logInByAgent checks that assay deploy logs in through ssh-agent, with the host's key named in the inventory.
func (o operator) logInByAgent() {
	text, err := os.ReadFile(o.path("host-ed25519"))
	jobtest.Check(o.t, err)
	key, err := ssh.ParsePrivateKey(text)
	jobtest.Check(o.t, err)
	_, port, _ := net.SplitHostPort(o.sshd)
	status := func(key ssh.PublicKey) []string {
		return []string{"status", "--known-hosts", o.path("none"), "--inventory", writeFile(o.t, o.path("agent.yaml"),
			"hosts: [{name: a, host: 127.0.0.1, port: %s, dir: %q, host_key: %q}]", port, o.path("hosts", "a"),
			ssh.FingerprintSHA256(key))}
	}
	o.expect(o.deploy(1, status(key.PublicKey())...), 0, "a", "refused the login")
	o.t.Setenv("SSH_AUTH_SOCK", o.path("agent"))
	startDaemon(o.t, "unix", o.path("agent"), exec.Command(need(o.t, "ssh-agent"), "-D", "-a", o.path("agent")))
	output(o.t, exec.Command("ssh-add", o.path("id")))
	o.expect(o.deploy(0, status(key.PublicKey())...), 2, "", "")
	o.expect(o.deploy(1, status(newKey(o.t, o.path("stranger")).PublicKey())...), 0, "a", "not the host_key at")
}

// addACoordinator checks that assay deploy brings a coordinator from assay cert add into the group.
func (o operator) addACoordinator() {
	assay[struct{}](o.t, "cert", "add", freeAddrs(o.t, 1)[0], "--dir", o.path("cluster"))
	o.inventory(fmt.Sprintf("}}\n  - {name: d, host: 127.0.0.1, dir: %q, roles: [coordinator], "+
		"coordinator: {id: coordinator-4", o.path("hosts", "d")))
	defer o.inventory("")
	defer func() { o.expect(o.deploy(0, "stop", "--only", "d"), 0, "", "") }()
	o.expect(o.deploy(0, "--only", "d"), 1, "", "")
	group := assay[struct{ Coordinators []struct{ Joining bool } }](o.t, "cluster", "status").Coordinators
	if len(group) != 4 || slices.Contains(group, struct{ Joining bool }{true}) {
		o.t.Errorf("the coordinators are %+v, want four that vote", group)
	}
	assay[struct{}](o.t, "cluster", "remove", "coordinator-4")
}

// stopOnlyItsOwn checks that assay deploy stop spares another program that has taken a crashed worker's pid.
func (o operator) stopOnlyItsOwn() {
	before := o.deploy(0, "status")
	member{PID: before.up["a/worker"]}.signal(o.t, syscall.SIGKILL)
	bystander := exec.CommandContext(o.t.Context(), "sleep", "600")
	jobtest.Check(o.t, bystander.Start())
	writeFile(o.t, o.path("hosts", "a", "worker", "pid"), "%d\n", bystander.Process.Pid)
	o.expect(o.deploy(1, "status"), 5, "a", "the host's worker is stopped")

	o.expect(o.deploy(0, "stop"), 0, "", "")
	o.expect(o.deploy(0, "stop"), 0, "", "")
	for name, pid := range before.up {
		jobtest.Eventually(o.t, name+" to end", member{PID: pid}.gone)
	}
	jobtest.Check(o.t, bystander.Process.Signal(syscall.SIGINT))
	_ = bystander.Wait()
	if bystander.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGINT {
		o.t.Errorf("the bystander ended by %v", bystander.ProcessState)
	}
}
