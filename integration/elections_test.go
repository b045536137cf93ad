//go:build linux

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/assay/assay/internal/sys/proc"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/shaper"
)

// A trio is a cluster of three coordinators that a test starts by hand, so that it can choose their disks, links and
// flags, and read their logs.
type trio struct {
	*dev
	logs []string // the path of each coordinator's log
}

// A trioSetting says how a trio differs from three coordinators with default flags on loopback.
type trioSetting struct {
	syncDelay time.Duration // added to every fsync and fdatasync of a coordinator
	linkDelay time.Duration // added to each direction of every connection between two coordinators
	flags     []string
	workers   int
}

func startTrio(t *testing.T, s trioSetting) trio {
	addrs := freeAddrs(t, 3*3)
	c := trio{dev: &dev{t: t}}
	for i := range 3 {
		var peers []string
		for j := range 3 {
			addr := addrs[j]
			if s.linkDelay > 0 && j != i {
				addr = addrs[3*((j-i+3)%3)+i]
				wire, err := shaper.Open(addr, addrs[j])
				jobtest.Check(t, err)
				wire.Set(shaper.Shape{Delay: s.linkDelay})
				t.Cleanup(wire.Close)
			}
			peers = append(peers, fmt.Sprintf("c%d=%s", j, addr))
		}
		id, dir := fmt.Sprint("c", i), t.TempDir()
		command := slices.Concat([]string{program, "coordinator", "--id", id, "--peers", strings.Join(peers, ","),
			"--data-dir", filepath.Join(dir, "data"), "--dashboard-listen", "off"}, s.flags)
		if s.syncDelay > 0 { // with -D, the coordinator is the child, and strace ends with it
			command = append([]string{need(t, "strace"), "-D", "-f", "--seccomp-bpf", "-o", os.DevNull,
				"-e", "trace=fsync,fdatasync",
				"-e", fmt.Sprint("inject=fsync,fdatasync:delay_enter=", s.syncDelay.Microseconds())}, command...)
		}
		c.logs = append(c.logs, filepath.Join(dir, "log"))
		c.Coordinators = append(c.Coordinators, member{ID: id, Addr: addrs[i], PID: startLogged(t, c.logs[i], command)})
	}
	for range s.workers {
		start(t, c.on("worker", "--data-dir", t.TempDir(), "--threads", "1", "--grace", "0", "--log-level", "warn",
			"--dashboard-listen", "off")...)
	}
	return c
}

// startLogged runs a command until the end of the test, and returns its process id. Its log goes to a file, which a
// failed test prints.
func startLogged(t *testing.T, path string, command []string) int {
	log, err := os.Create(path)
	jobtest.Check(t, err)
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stderr, cmd.SysProcAttr = log, proc.Attributes()
	jobtest.Check(t, cmd.Start())
	t.Cleanup(func() {
		_, _, _ = cmd.Process.Kill(), cmd.Wait(), log.Close() // the test may have killed it already
		if text, _ := os.ReadFile(path); t.Failed() {
			t.Logf("%s:\n%s", path, text)
		}
	})
	return cmd.Process.Pid
}

// wins returns how often a coordinator has been elected, by its own log.
func (c trio) wins(i int) int {
	text, err := os.ReadFile(c.logs[i])
	jobtest.Check(c.t, err)
	return strings.Count(string(text), `msg="leader elected" leader=`+c.Coordinators[i].ID)
}

// wantElections fails the test unless the cluster has had exactly this many elections.
func (c trio) wantElections(want int) {
	c.t.Helper()
	if got := c.wins(0) + c.wins(1) + c.wins(2); got != want {
		c.t.Errorf("there were %d elections, want %d", got, want)
	}
}

// firstLeader waits for the first election, and returns the index of its winner.
func (c trio) firstLeader() (index int) {
	jobtest.Eventually(c.t, "the first election", func() bool {
		index = slices.IndexFunc([]int{0, 1, 2}, func(i int) bool { return c.wins(i) > 0 })
		return index >= 0
	})
	return index
}

// replace sends a signal to the first leader, and returns the time until another coordinator has been elected.
func (c trio) replace(signal syscall.Signal) time.Duration {
	leader, began := c.firstLeader(), time.Now()
	c.Coordinators[leader].signal(c.t, signal)
	jobtest.Eventually(c.t, "the next election", func() bool { return c.wins((leader+1)%3)+c.wins((leader+2)%3) > 0 })
	return time.Since(began)
}

const smallJob = "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [8]}}\nbatch_size: 8\nslots: 2\nrounds: "

// work has the cluster commit an entry and, in the long tests, train a job.
func (c trio) work() {
	c.t.Helper()
	output(c.t, exec.Command(program, c.on("cluster", "terms", "--account-jobs", "20")...))
	if jobtest.Long() {
		file := jobtest.File(c.t, smallJob+"1000")
		if got, want := c.job("submit", file, "--wait"), train(c.t, file); got.ModelHash != want.ModelHash {
			c.t.Errorf("the hash is %s, want %s", got.ModelHash, want.ModelHash)
		}
	}
}

func TestALeaderIsElectedKeptAndReplacedOnSlowDisksAndDistantLinks(t *testing.T) {
	for name, s := range map[string]trioSetting{
		"100 ms for each fsync":       {syncDelay: 100 * time.Millisecond},
		"150 ms between coordinators": {linkDelay: 150 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // both mostly wait
			s.workers = jobtest.Size(0, 1)
			c := startTrio(t, s)
			c.firstLeader()
			c.work()
			status := string(output(t, exec.Command(program, c.on("cluster", "status")...)))
			if s.syncDelay > 0 && strings.Count(status, "with a slow disk") != 3 {
				t.Errorf("the status does not name three slow disks:\n%s", status)
			}
			c.wantElections(1)
			t.Logf("the next leader was elected %v after the kill", c.replace(syscall.SIGKILL))
			c.work()
			c.wantElections(2)
		})
	}
}

// A killed leader is found out at once, so even an election timeout of 20 seconds must not delay its replacement.
func TestAKilledLeaderIsReplacedWithoutWaitingForTheTimeout(t *testing.T) {
	c := startTrio(t, trioSetting{flags: []string{"--election-timeout", "20s"}})
	c.leader()
	if took := c.replace(syscall.SIGKILL); took > 15*time.Second {
		t.Errorf("the failover took %v", took)
	}
}

func TestALeaderThatStallsBrieflyKeepsItsPlace(t *testing.T) {
	c := startTrio(t, trioSetting{})
	leader := c.leader()
	leader.signal(t, syscall.SIGSTOP)
	jobtest.Check(t, wait.For(t.Context(), time.Second)) // the length of the stall
	leader.signal(t, syscall.SIGCONT)
	c.job("submit", jobtest.File(t, smallJob+"1"))
	c.wantElections(1)
}

// The time runs until a survivor has committed a job. This test measures time, so it is among the long tests, which run
// one package at a time.
func TestAFailoverOnLoopbackTakesUnderThreeSeconds(t *testing.T) {
	jobtest.OnlyLong(t)
	for _, signal := range slices.Repeat([]syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP}, 3) {
		t.Run(signal.String(), func(t *testing.T) {
			c, file := startTrio(t, trioSetting{}), jobtest.File(t, smallJob+"1")
			c.job("submit", file)
			survivor, began := c.Coordinators[(c.firstLeader()+1)%3], time.Now()
			elected := c.replace(signal)
			assay[job](t, "job", "submit", file, "--coordinator", survivor.Addr)
			took := time.Since(began)
			t.Logf("a leader was elected after %v, and had committed a job after %v", elected, took)
			if took > 3*time.Second {
				t.Error("want under 3 seconds")
			}
			c.wantElections(2)
		})
	}
}
