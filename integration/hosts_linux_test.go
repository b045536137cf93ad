package integration

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/netns"
)

// twoHosts returns an operator, who works on the near host until the test ends, and the far host.
func twoHosts(t *testing.T) (o operator, far netns.Host) {
	near := netns.New(t)
	far = netns.Connect(near)
	return operatorOn(t, near), far
}

func TestAWorkersJSONAloneBringsUpANetworkAcrossHosts(t *testing.T) {
	o, far := twoHosts(t)
	var config, known, entries string
	addHost := func(ip string) {
		home := t.TempDir()
		known += knownhosts.Line([]string{ip}, startSSHD(t, home, ip+":22")) + "\n"
		config += fmt.Sprintf("Host %s\n  IdentityFile %s/id\n", ip, home)
		entries += fmt.Sprintf(`{"host_ip": %q, "work_dir": %q},`, ip, home)
	}
	leave := far.Enter()
	addHost(netns.FarIP)
	leave()
	addHost(netns.NearIP)
	jobtest.Check(t, os.Mkdir(o.path(".ssh"), 0o700))
	writeFile(t, o.path(".ssh", "config"), "%s", config)
	inventory := writeFile(t, o.path("workers.json"), "[%s]", entries)
	deploy := func(status int, args ...string) outcome {
		return o.deploy(status, append(args, "--inventory", inventory)...)
	}

	refused := deploy(1)
	if _, err := os.Stat(o.path("cluster")); err == nil || !strings.Contains(refused.said, "host key is unknown") {
		t.Fatalf("a cluster was made for hosts that are not trusted:\n%s", refused.said)
	}
	writeFile(t, o.path(".ssh", "known_hosts"), "%s", known)
	t.Cleanup(func() { o.expect(deploy(0, "stop"), 0, "", "") })
	got := deploy(0)
	o.expect(got, 3, "", "")
	if got.up[netns.FarIP+"/coordinator"] == 0 {
		t.Fatalf("the first host has no coordinator:\n%s", got.said)
	}
	o.logIn()
	file := jobtest.File(t, leastSpec[:len(leastSpec)-1]+`, "rounds": 5, "slots": 2, "min_workers": 2}`)
	if got, want := assay[job](t, "job", "submit", "--wait", file), train(t, file); got.ModelHash != want.ModelHash {
		t.Errorf("the job is %+v, want the hash %s", got, want.ModelHash)
	}
	o.expect(deploy(0, "status"), 3, "", "")
	if got := deploy(1, "--cluster", o.path("mistyped")); !strings.Contains(got.said, "a coordinator has run in") {
		t.Errorf("a second cluster was not refused:\n%s", got.said)
	}
}

func TestARelayWithXDPSumsAcrossHosts(t *testing.T) {
	jobtest.OnlyLong(t)
	o, far := twoHosts(t)
	assay[struct{}](t, "init", "--dir", o.path("cluster"), "--hosts", netns.NearIP)
	start(t, "coordinator", "--config", o.path("cluster", "coordinator-1", "coordinator.yaml"))
	jobtest.Eventually(t, "the coordinator", func() bool {
		return exec.Command(program, "deploy", "probe", "127.0.0.1:3000").Run() == nil
	})
	o.logIn()
	peer := func(args ...string) []string {
		join := assay[struct{ Join string }](t, "invite", "worker").Join
		return append(args, "--join", join, "--data-dir", t.TempDir(), "--threads", "1")
	}
	relay := peer("relay", "--listen", "0.0.0.0:7500", "--xdp", netns.FarInterface, "--metrics-listen", ":9400")
	leave := far.Enter()
	start(t, relay...)
	leave()
	jobtest.Eventually(t, "the relay", func() bool {
		return exec.Command(program, "deploy", "probe", netns.FarIP+":9400").Run() == nil
	})
	start(t, peer("worker", "--relay", netns.FarIP+":7500", "--relay-udp")...)

	file := jobtest.File(t, fmt.Sprintf("{dataset: {source: %q}, model: {mlp: {hidden: [50]}}, batch_size: 2, "+
		"rounds: 20, slots: 2, bucket_size: 2}", idxtest.Noise(t, 100, 10, 1000)))
	if got, want := assay[job](t, "job", "submit", "--wait", file), train(t, file); got.ModelHash != want.ModelHash {
		t.Errorf("the job is %+v, want the hash %s", got, want.ModelHash)
	}
	if metricsOf(t, far)(`assay_relay_xdp_packets_total{outcome="summed"}`) == 0 {
		t.Error("the kernel has summed nothing")
	}
}
