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

// A securedCluster is a group of one that assay init has written.
type securedCluster struct {
	t         *testing.T
	dir, join string
	stop      func() error
}

func startSecuredCluster(t *testing.T, dir string) *securedCluster {
	c := &securedCluster{t: t, dir: dir}
	c.join = assay[struct{ Join string }](t, "init", "--dir", dir, "--hosts", freeAddrs(t, 1)[0]).Join
	c.start()
	return c
}

func (c *securedCluster) start() {
	config := filepath.Join(c.dir, "coordinator-1", "coordinator.yaml")
	_, c.stop = start(c.t, "coordinator", "--config", config, "--dashboard-listen", "off")
	jobtest.Eventually(c.t, "the coordinator", func() bool { return c.accepts(c.token()) })
}

func (c *securedCluster) token() string { return readText(c.t, filepath.Join(c.dir, "admin.token")) }

func (c *securedCluster) accepts(token string) bool {
	return exec.Command(program, "job", "list", "--join", c.join, "--token", token).Run() == nil
}

func readText(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	jobtest.Check(t, err)
	return strings.TrimSpace(string(text))
}

func TestASecondLoginKeepsTheFirst(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	first, second := startSecuredCluster(t, t.TempDir()), startSecuredCluster(t, t.TempDir())
	var kept string
	for _, c := range []*securedCluster{first, second, second} {
		kept += assay[map[string]string](t, "login", "--join", c.join, "--token", c.token())["kept_context"]
	}
	for want, flags := range map[string][][]string{
		second.join: {nil},
		first.join:  {{"--context", kept}, {"--join", first.join}},
	} {
		for _, given := range flags {
			if got := assay[struct{ Join string }](t,
				append([]string{"account", "show"}, given...)...).Join; got != want {
				t.Errorf("with %v the cluster is %s, want %s", given, got, want)
			}
		}
	}

	t.Setenv("ASSAY_TOKEN", first.token())
	assay[struct{}](t, "job", "list", "--join", first.join)
	refusal, _ := exec.Command(program, "job", "list", "--join", second.join).CombinedOutput()
	if !strings.Contains(string(refusal), "so it was not sent") {
		t.Errorf("with the other cluster's token: %s", refusal)
	}
}

func TestANewAdminTokenReplacesTheOldOneOnceItIsInstalled(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	for _, lost := range []bool{false, true} {
		c := startSecuredCluster(t, t.TempDir())
		old := c.token()
		if lost {
			jobtest.Check(t, os.Remove(filepath.Join(c.dir, "admin.token")))
		}
		kept := assay[map[string]any](t, "cert", "renew", "--dir", c.dir,
			"--admin-token")["replaced_token_file"].(string)
		if !lost && readText(t, kept) != old || !c.accepts(old) {
			t.Error("the old token is gone before the new one is installed")
		}
		jobtest.Check(t, c.stop())
		c.start()
		if c.accepts(old) {
			t.Error("the old token is still good")
		}
	}
}

func TestKeysStayOutOfGitAndWithinTheUmask(t *testing.T) {
	git, repository := need(t, "git"), t.TempDir()
	t.Setenv("HOME", repository)
	c := startSecuredCluster(t, filepath.Join(repository, "cluster"))
	strict := func(line string) {
		cmd := exec.Command("sh", "-c", "umask 077; "+program+" "+line)
		cmd.Dir = repository
		output(t, cmd)
	}
	strict("login --join " + c.join + " < cluster/admin.token")
	strict("cluster backup backup")
	strict("init --dir other --hosts 127.0.0.1")
	jobtest.Check(t, os.WriteFile(filepath.Join(repository, "notes.txt"), nil, 0o600))
	output(t, exec.Command(git, "-C", repository, "init"))
	output(t, exec.Command(git, "-C", repository, "add", "-A"))
	if added := string(output(t, exec.Command(git, "-C", repository, "ls-files"))); added != "notes.txt\n" {
		t.Errorf("git add -A has added:\n%s", added)
	}
	for _, dir := range []string{".assay", "backup", "other"} {
		jobtest.Check(t,
			filepath.Walk(filepath.Join(repository, dir), func(path string, info fs.FileInfo, err error) error {
				if err == nil && info.Mode().Perm()&0o077 != 0 {
					t.Errorf("%s has the mode %v", path, info.Mode())
				}
				return err
			}))
	}
}
