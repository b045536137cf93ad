package sshdeploy

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/assay/assay/internal/testkit/jobtest"
)

func twoFlags(string) map[string]field {
	take := func(*yaml.Node) error { return nil }
	return map[string]field{"threads": take, "cuda.dev-id": take}
}

func TestBothFormatsGiveTheirHosts(t *testing.T) {
	for text, want := range map[string][]string{
		"\ufeff[\r\n\t{\"host_ip\": \" 10.0.0.1\", \"ssh_port\": \"2222\", \"ssh_usr\": \"ada\", " +
			"\"ssh_psw\": \" 007\", \"work_dir\": \"/srv/ps/\",},\r\n" +
			"\t{\"host_ip\": \"10.0.0.1\", \"ssh_port\": 22.0, \"ssh_psw\": 0123, \"work_dir\": \"~\"},\r\n]": {
			`10.0.0.1 ada@10.0.0.1:2222 " 007" /srv/ps/assay [worker] threads=`,
			`10.0.0.1-2 @10.0.0.1:22 "0123" assay [worker] threads=`,
		},
		"hosts:\n- a\n- {host: '::1', user: bo, dir: ~/x, roles: [relay, worker], worker: {threads: 1}}\n- b\n" +
			"defaults: {user: ada, worker: {threads: 8, cuda.dev_id: [0, 1]}}": {
			`a ada@a:22 "" assay [worker] threads=8`,
			`::1 bo@[::1]:22 "" x [relay worker] threads=1`,
			`b ada@b:22 "" assay [worker] threads=8`,
		},
	} {
		in, err := readInventory(jobtest.File(t, text), twoFlags)
		jobtest.Check(t, err)
		noConfig, err := readSSHConfig("none")
		jobtest.Check(t, err)
		var got []string
		for _, e := range in.hosts {
			l, err := noConfig.loginFor(e, "")
			jobtest.Check(t, err)
			got = append(got, fmt.Sprintf("%s %s@%s %q %s %v threads=%s",
				e.name, e.user, l.addr(), e.password, e.dir, e.roles, e.settings["worker"].text("threads")))
		}
		if !slices.Equal(got, want) {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	}
}

func TestOnlyAVerifierCanBeAReferee(t *testing.T) {
	in, err := readInventory(jobtest.File(t, "hosts: [{host: a, roles: verifier, referee: true}, b]"), twoFlags)
	jobtest.Check(t, err)
	if !in.hosts[0].referee || in.hosts[1].referee {
		t.Errorf("the hosts are %+v", in.hosts)
	}
	for text, want := range map[string]string{
		"hosts: [{host: a, referee: true}]":                     "add verifier to its roles",
		"hosts: [{host: a, roles: verifier, referee: perhaps}]": "must be true or false",
	} {
		if _, err := readInventory(jobtest.File(t, text), twoFlags); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gave %v, want %s", text, err, want)
		}
	}
}

func TestABadProxyIsRefusedWithoutShowingItsPassword(t *testing.T) {
	for _, proxy := range []string{"ada:s3cret@proxy:3128", "socks5://ada:s3cret@proxy", "http://ada:s3cret@proxy:x"} {
		_, err := readInventory(jobtest.File(t, fmt.Sprintf("hosts: [{host: a, https_proxy: %q}]", proxy)), twoFlags)
		if said := fmt.Sprint(err); !strings.Contains(said, "must be http://") || strings.Contains(said, "s3cret") {
			t.Errorf("%s gave %v", proxy, err)
		}
	}
}

func TestLocalPathsAreRelativeToTheInventory(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	file := jobtest.File(t, "cluster: here\nhosts: [{host: a, key_file: ~/id}]")
	in, err := readInventory(file, twoFlags)
	jobtest.Check(t, err)
	wantCluster, wantKey := filepath.Join(filepath.Dir(file), "here"), filepath.Join(os.Getenv("HOME"), "id")
	if in.cluster != wantCluster || in.hosts[0].keyFile != wantKey {
		t.Errorf("%s and %s", in.cluster, in.hosts[0].keyFile)
	}
}
