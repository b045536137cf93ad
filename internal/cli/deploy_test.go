package cli

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/deploy/clusterfiles"
	"github.com/assay/assay/internal/cli/rolecmd"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// Every inventory here is refused before any host is dialled.
func TestABadInventorySaysWhereAndWhy(t *testing.T) {
	dir := t.TempDir()
	_, err := clusterfiles.Init(clusterfiles.InitConfig{
		Dir: dir, Hosts: []string{"127.0.0.1:7400", "127.0.0.1:7401", "localhost"},
	})
	jobtest.Check(t, err)
	for text, says := range map[string]string{
		"":                                 "has no hosts",
		"hosts: {host: localhost}":         ":1: hosts: must be a list",
		"\nhost: [localhost]":              `:2: host: unknown key; did you mean "hosts"`,
		"hosts:\n- host: ada@localhost":    ":2: host: must be a host's name",
		"hosts:\n- port: 22":               ":2: this entry has no host",
		"hosts:\n- localhost\n- localhost": ":3: localhost is listed at",
		"[\n// was: one\n{host_ip: a}]":    "start a comment with #",
		"defaults: {port: 22.5}":           ":1: port: must be a whole number",
		"defaults: {roles: [workr]}":       `"workr" is not a role`,
		"defaults: {dir: $HOME/x}":         "no shell expands it",
		"defaults: {host_key: abc}":        "must be a fingerprint",
		"defaults: {password: !s3cret }":   "password: must be one value; put it in quotes",
		"defaults: {password: *s3cret}":    "put it in quotes",
		"defaults:\n  worker: {thread: 2}": `:2: thread: unknown key; did you mean "threads"`,

		"defaults: {relay: {payout: x}}":                       "payout: unknown key",
		"defaults: {worker: {threads: many}}":                  `"many" is no value for --threads`,
		"defaults: {worker: {metrics_listen: auto}}":           "must be HOST:PORT",
		"defaults: {worker: {join: assay_invite_0123_s3cret}}": "join: a join string is",
		"hosts: [{host: localhost, worker: {payout: 4abc}}]": "the worker of localhost: " +
			"the payout address",
		"hosts: [{host: localhost, verifier: {}}]":       "add it to its roles",
		"hosts: [{host: 127.0.0.1, roles: coordinator}]": "2 folders in",
		`[{"host_ip": "localhost", "ssh_pwd": "s3cret"},]`: "ssh_pwd: unknown key; " +
			`did you mean "ssh_psw"`,
		`[{"host_ip": "localhost", "ssh_psw": "s3cret", "ssh_psw": "too"}]`: "ssh_psw: is given twice",

		"defaults: {roles: coordinator}\n" +
			"hosts: [localhost, {host: 127.0.0.1, coordinator: {id: coordinator-3}}]": "coordinator-3 is on " +
			"localhost already",
	} {
		status, _, stderr := execute(t, "deploy", "--inventory", jobtest.File(t, text), "--cluster", dir,
			"--known-hosts", filepath.Join(dir, "none"))
		if status != 2 || !strings.Contains(stderr, says) || strings.Contains(stderr, "s3cret") {
			t.Errorf("%q: status %d and %q, want 2 and %q", text, status, stderr, says)
		}
	}
	_, _, stderr := execute(t, "deploy", "status", "--inventory", "../../examples/inventory.yaml", "--only", "none")
	if !strings.Contains(stderr,
		"its names are a.example.org, b.example.org, c.example.org, w1.example.org, w2.example.org") {
		t.Errorf("the example: %s", stderr)
	}
}

func TestUnitsAndContainersUseOnlyFlagsThatExist(t *testing.T) {
	var (
		command = regexp.MustCompile(
			`(?m)(?:^ExecStart=/usr/bin/assay |(?:command|args): \[|CMD, /usr/bin/assay, )(.*)$`)
		variable = regexp.MustCompile(`ASSAY_([A-Z_]+)`)
		checked  int
	)
	jobtest.Check(t, filepath.WalkDir("../../deploy", func(path string, _ fs.DirEntry, err error) error {
		if !slices.Contains([]string{"systemd", "docker", "kubernetes"}, filepath.Base(filepath.Dir(path))) {
			return err
		}
		text, _ := os.ReadFile(path) // a folder has none
		for _, match := range variable.FindAllStringSubmatch(string(text), -1) {
			flag := strings.ToLower(strings.ReplaceAll(match[1], "_", "-"))
			if flag != "token" && rolecmd.Flags("worker")[flag] == nil && rolecmd.Flags("coordinator")[flag] == nil {
				t.Errorf("%s: %s sets nothing", path, match[0])
			}
		}
		for _, match := range command.FindAllStringSubmatch(string(text), -1) {
			checked++
			for _, role := range []string{"worker", "verifier", "relay"} {
				words := strings.Fields(strings.NewReplacer("%i", role, ",", "", `"`, "", "]", "").Replace(match[1]))
				cmd, rest, err := Commands().Find(words)
				jobtest.Check(t, err)
				if !cmd.HasParent() || cmd.ParseFlags(rest) != nil || cmd.ValidateArgs(cmd.Flags().Args()) != nil {
					t.Errorf("%s: assay does not take %q", path, words)
				}
			}
		}
		return nil
	}))
	if checked < 7 {
		t.Errorf("only %d command lines were found", checked)
	}
}
