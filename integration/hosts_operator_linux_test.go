package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/netns"
)

// This file has the steps that the manual gives an operator, as the operator of a world takes them.

// operatorOn returns an operator who works on the given host until the test ends.
func operatorOn(t testing.TB, h netns.Host) operator {
	t.Cleanup(h.Enter())
	o := operator{t: t, dir: t.TempDir()}
	t.Setenv("HOME", o.dir)
	t.Setenv("XDG_CACHE_HOME", o.path("cache"))
	t.Setenv("SSH_AUTH_SOCK", "")
	t.Setenv("NO_PROXY", "*")
	return o
}

// A clusterStatus is what assay cluster status says.
type clusterStatus struct {
	Leader       string
	Coordinators []struct {
		ID, Addr, Trouble  string
		Reachable, Joining bool
	}
	Workers []connectedWorker
}

type connectedWorker struct {
	ID, Name, Subnet string
	Tasks            int
}

func (w *world) status() clusterStatus { return assay[clusterStatus](w.t, "cluster", "status") }

// voters returns the ids of the coordinators that are up and take part.
func (s clusterStatus) voters() (ids []string) {
	for _, c := range s.Coordinators {
		if c.Reachable && !c.Joining && c.Trouble == "" {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// leader returns the machine and the id of the coordinator that leads.
func (w *world) leader() (*machine, string) {
	s := w.status()
	for _, c := range s.Coordinators {
		i := slices.IndexFunc(w.machines, func(m *machine) bool { return m.publicIP+":7400" == c.Addr })
		if c.Addr == s.Leader {
			return w.machines[i], c.ID
		}
	}
	w.t.Fatalf("no coordinator leads in %+v", s)
	return nil, ""
}

// writeInventory lists the machines that have an entry.
func (w *world) writeInventory() {
	text := "defaults:\n  worker: {threads: 1}\n  verifier: {threads: 1}\nhosts:\n"
	for _, m := range w.machines {
		if m.entry != "" {
			text += fmt.Sprintf("  - {name: %s, host: %s, port: %d, %s}\n", m.name, m.publicIP, m.sshPort, m.entry)
		}
	}
	writeFile(w.t, w.path("inventory.yaml"), "%s", text)
}

// addCoordinators makes three servers, and writes the files of a cluster that has its coordinators on them. The last
// server also has a verifier.
func (w *world) addCoordinators() {
	var hosts []string
	for _, name := range []string{"a", "b", "c"} {
		m := w.addServer(name)
		m.entry, hosts = "roles: [coordinator]", append(hosts, m.publicIP)
	}
	w.machines[len(w.machines)-1].entry = "roles: [coordinator, verifier]"
	assay[struct{}](w.t, "init", "--dir", w.path("cluster"), "--hosts", strings.Join(hosts, ","))
}

// rollOut runs assay deploy on the machines that have an entry, which must all succeed.
func (w *world) rollOut() outcome {
	w.writeInventory()
	return w.deploy(0, "--payout", someAddress)
}

// replaceLeader moves the coordinator that leads to a new server.
func (w *world) replaceLeader(successor *machine) {
	old, id := w.leader()
	assay[struct{}](w.t, "cert", "add", successor.publicIP, "--dir", w.path("cluster"))
	successor.entry = old.entry
	w.rollOut()
	assay[struct{}](w.t, "cluster", "remove", id)
	assay[struct{}](w.t, "cert", "remove", id, "--dir", w.path("cluster"))
	w.expect(w.deploy(0, "stop", "--only", old.name), 0, "", "")
	old.entry = ""
	w.writeInventory()
	if voters := w.status().voters(); len(voters) != 3 || slices.Contains(voters, id) {
		w.t.Fatalf("after the replacement of %s, the coordinators are %v", id, voters)
	}
}

// upgradeAll rolls another build of the program out, which must restart every process.
func (w *world) upgradeAll() {
	text, err := os.ReadFile(program)
	jobtest.Check(w.t, err)
	dist := w.release(append(text, "another version"...))
	before := w.deploy(0, "status")
	after := w.deploy(0, "upgrade", "--payout", someAddress, "--dist", dist)
	w.expect(after, len(before.up), "", "")
	for name := range before.up {
		if after.up[name] == before.up[name] {
			w.t.Errorf("the upgrade did not restart %s:\n%s", name, after.said)
		}
	}
}
