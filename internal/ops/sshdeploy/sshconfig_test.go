package sshdeploy

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestTheInventoryWinsOverTheSSHConfig(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	included := jobtest.File(t, "Host lax\n  UserKnownHostsFile /dev/null\n  StrictHostKeyChecking no\n")
	config, err := readSSHConfig(jobtest.File(t, "Include "+included+`
Host gpu?
  HostName %h.example.org
  Port 2222
  IdentityFile ~/.ssh/%r-%n
  UserKnownHostsFile ~/first /second
Host aliased
  Port 2223
  HostKeyAlias other
Match host irrelevant
  ForwardAgent yes
Host *
  User ada
  IdentityFile /any`))
	jobtest.Check(t, err)
	for _, c := range []struct {
		entry            entry
		knownHosts, want string
	}{
		{
			entry: entry{host: "gpu1"},
			want: "ada@gpu1.example.org:2222 [/home/me/.ssh/ada-gpu1 /any] gpu1.example.org:2222 " +
				"[/home/me/first /second]",
		},
		{
			entry: entry{host: "gpu1", port: "22", user: "bo"}, knownHosts: "/given",
			want: "bo@gpu1.example.org:22 [/home/me/.ssh/bo-gpu1 /any] gpu1.example.org:22 [/given]",
		},
		{entry: entry{host: "aliased"}, want: "ada@aliased:2223 [/any] other:22 [/home/me/.ssh/known_hosts]"},
		{entry: entry{host: "lax"}, want: "ada@lax:22 [/any] lax:22 [/home/me/.ssh/known_hosts]"},
	} {
		l, err := config.loginFor(c.entry, c.knownHosts)
		jobtest.Check(t, err)
		got := fmt.Sprintf("%s@%s %v %s %v", l.user, l.addr(), l.identityFiles, l.knownAs(), l.knownHostsFiles)
		if filepath.ToSlash(got) != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

func TestAHostBehindAProxyIsNeverReachedDirectly(t *testing.T) {
	const unclear = "cannot tell which hosts this line is for"
	included := jobtest.File(t, "Match host *.internal\n  ProxyJump bastion\n")
	for text, want := range map[string]string{
		"Host a\n  ProxyJump bastion":                       "sets ProxyJump for it",
		"proxycommand nc %h %p":                             "sets ProxyCommand for it",
		"CanonicalizeHostname yes":                          "sets CanonicalizeHostname for it",
		"Host a\n  Port ssh":                                "must be a whole number",
		"Host b\ta\n  ProxyJump bastion":                    unclear,
		"Host \"a\"\n  ProxyJump bastion":                   unclear,
		"Match host a,b\n  ProxyJump bastion":               unclear,
		"Include " + included:                               unclear,
		"Include \"" + included + "\"":                      "only with plain paths",
		"Match exec true\n  ProxyJump bastion":              "give --ssh-config another file",
		"Host b\n  ProxyJump bastion":                       "<nil>",
		"Host a\n  ProxyJump none\nHost *\n  ProxyJump far": "<nil>",
	} {
		config, err := readSSHConfig(jobtest.File(t, text))
		if err == nil {
			_, err = config.loginFor(entry{host: "a"}, "")
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestOnlyTheDefaultSSHConfigMayBeMissing(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	for path, wantError := range map[string]bool{"": false, "none": false, inSSHDir("missing"): true} {
		if _, err := readSSHConfig(path); (err != nil) != wantError {
			t.Errorf("%q: got %v", path, err)
		}
	}
}
