package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
	"github.com/assay/assay/internal/testkit/netns"
)

// The short form finds the program on its hosts already, and ends after the partition.
func TestAFineTuneAcrossHostsSurvivesACheatAndItsOperator(t *testing.T) {
	w := newWorld(t)
	w.addCoordinators()
	home, office, stranger := w.addHome("home"), w.addOffice("office"), w.addHome("stranger")
	site, _ := w.addSite(siteLink, "site-1", "site-2")
	home.entry = "worker: {name: home}"
	office.entry = fmt.Sprintf("worker: {name: office}, https_proxy: %q", officeProxy)
	for _, m := range site {
		m.entry = fmt.Sprintf(`worker: {name: %s, relay: "%s:7500"}`, m.name, netns.PrivateIP(0))
	}
	site[0].entry += `, roles: [relay, worker], relay: {listen: ":7500", metrics_listen: ":9400"}`
	w.checkLinks(home, office)

	s := &story{world: w, jobs: &dev{t: t}, began: time.Now()}
	w.installProgram(jobtest.Size(w.machines, []*machine{stranger})...)
	w.withoutLoss(func() { w.expect(w.rollOut(), 9, "", "") })
	w.logIn()
	s.startCheat(stranger)
	s.tell("the cluster is up")

	rounds := jobtest.Size(60, 700)
	file := tuningFile(t, source(modeltest.Folder(t, "llama")), "lora: {rank: 2}", modeltest.Chats(t, 400),
		fmt.Sprintf("slots: 6\nbucket_size: 2\nbatch_size: 1\nlocal: {steps: 2}\nrounds: %d", rounds))
	s.id = s.jobs.job("submit", file).ID
	s.goesOn("the job runs")
	jobtest.Eventually(t, "the conviction", func() bool { return len(s.jobs.job("status", s.id).Convicted) > 0 })
	s.goesOn("the cheat is convicted")
	s.partitionLeader()
	if metricsOf(t, site[0].Host)("assay_relay_sums_total") == 0 {
		t.Error("the site's relay has summed nothing")
	}
	if jobtest.Long() {
		w.replaceLeader(w.addServer("d"))
		s.goesOn("the leader is replaced")
		w.withoutLoss(w.upgradeAll)
		s.goesOn("every process is upgraded")
	}

	// The job has rounds to spare, so that it outlasts the faults. They pass sooner on perfect links.
	for link := range w.links {
		link.Set(netns.Shape{})
	}
	s.jobs.finish(s.id, train(t, file).ModelHash)
	s.tell("the job has ended")
	w.checkWorkers(home, office, site[0], site[1])
	if exec.Command("grep", "-rq", "s3cret", filepath.Join(office.home, "assay", "worker")).Run() == nil {
		t.Error("the proxy's password is in a file on the office's host")
	}
}

// A story follows one job through what happens to its world.
type story struct {
	*world
	jobs  *dev
	id    string
	began time.Time
}

func (s *story) tell(event string) {
	s.t.Helper()
	s.t.Logf("%3.0f s: %s", time.Since(s.began).Seconds(), event)
}

// goesOn waits until the job has sealed more rounds than it has now. The job must still be running then.
func (s *story) goesOn(event string) {
	s.t.Helper()
	before := s.jobs.job("status", s.id)
	var now job
	jobtest.Eventually(s.t, "a seal after "+event, func() bool {
		now = s.jobs.job("status", s.id)
		if now.State != "running" && now.State != "waiting" {
			s.t.Fatalf("when %s, the job is %+v", event, now)
		}
		return now.SealedRound > before.SealedRound
	})
	s.tell(fmt.Sprintf("%s, and round %d is sealed", event, now.SealedRound))
}

// startCheat has a machine's owner join by hand with an invitation, and cheat from the job's third round.
func (s *story) startCheat(m *machine) {
	invitation := assay[struct{ Join string }](s.t, "invite", "worker").Join
	writeFile(s.t, filepath.Join(m.home, "invitation"), "%s", invitation)
	jobtest.Check(s.t, os.Mkdir(filepath.Join(m.home, "assay", "cheat"), 0o700))
	m.Boot(m.home, `assay/bin/assay worker --join "$(cat invitation)" --name cheat --threads 1 --attack sign_flip@2 `+
		`2>assay/cheat/log`)
	jobtest.Eventually(s.t, "the cheat", func() bool {
		for _, worker := range s.status().Workers {
			if worker.Name == "cheat" {
				s.jobs.Workers = []member{{ID: worker.ID, Attack: "sign_flip"}}
			}
		}
		return s.jobs.Workers != nil
	})
}

// partitionLeader cuts the leader's link until the job goes on under another leader, and then mends that link.
func (s *story) partitionLeader() {
	old, _ := s.leader()
	old.link.Set(netns.Cut)
	s.tell("the leader is cut off")
	s.goesOn("another coordinator leads")
	if now, _ := s.leader(); now == old {
		s.t.Fatal("the coordinator that is cut off still leads")
	}
	old.link.Set(serverLink)
	jobtest.Eventually(s.t, "the old leader's return", func() bool { return len(s.status().voters()) == 3 })
	s.tell("the old leader is back")
}

// checkLinks makes sure that the world is as hard as it is meant to be.
func (w *world) checkLinks(home, office *machine) {
	a, b := w.machines[0], w.machines[1]
	target := b.publicIP + ":22"
	if !a.reaches(target) || !home.reaches(target) || office.reaches(target) {
		w.t.Fatal("a server or a home cannot reach a server, or the office can without its proxy")
	}
	began := time.Now()
	if !a.reaches(target) || time.Since(began) < 80*time.Millisecond {
		w.t.Fatalf("a round trip between two servers takes only %v", time.Since(began))
	}
}

// checkWorkers checks that the worker of each machine has done a part of the job, from behind its router.
func (w *world) checkWorkers(machines ...*machine) {
	workers := w.status().Workers
	for _, m := range machines {
		i := slices.IndexFunc(workers, func(worker connectedWorker) bool { return worker.Name == m.name })
		if i < 0 || workers[i].Tasks == 0 || workers[i].Subnet != strings.TrimSuffix(m.publicIP, "1")+"0/24" {
			w.t.Errorf("%s has done no task from %s: %+v", m.name, m.publicIP, workers)
		}
	}
}
