package schedule

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

// A docketScene is a docket whose requests are named JOB/TASK, and whose workers need a second for a task.
type docketScene struct {
	Docket[string]
	t *testing.T
}

func newDocket(t *testing.T, peers map[string]Kind) *docketScene {
	d := &docketScene{t: t}
	for id, kind := range peers {
		d.Join(Examiner{ID: id, Kind: kind, Takes: func(string) bool { return true }})
	}
	return d
}

func (d *docketScene) ask(r Request, names ...string) {
	for _, name := range names {
		r.JobID, _, _ = strings.Cut(name, "/")
		d.Ask(r, name)
	}
}

// want checks what goes out at a time, as PEER:REQUEST, and what is given up, as nobody:REQUEST.
func (d *docketScene) want(at time.Duration, want string) {
	d.t.Helper()
	assignments, unserved := d.Assign(epoch.Add(at), rand.New(rand.NewPCG(1, 1)), func(string) time.Duration {
		return patienceFactor * time.Second
	})
	var got []string
	for _, a := range assignments {
		got = append(got, a.Worker+":"+a.Task)
	}
	for _, name := range unserved {
		got = append(got, "nobody:"+name)
	}
	if strings.Join(got, " ") != want {
		d.t.Errorf("at %v: got %q, want %q", at, got, want)
	}
}

func (d *docketScene) answer(peer string, at time.Duration) bool {
	return d.Answered(peer, Delivered, epoch.Add(at))
}

func TestJobsTakeTurnsAtAReferee(t *testing.T) {
	d, r := newDocket(t, map[string]Kind{"r": GPUReferees}), Request{First: Referees, Cost: 100, Insist: true}
	d.ask(r, "a/1", "a/2", "a/3", "a/4", "a/5")
	d.want(0, "r:a/1 r:a/2")
	d.ask(r, "b/1", "b/2")
	d.answer("r", 0)
	d.want(0, "r:a/3")
	d.answer("r", 0)
	d.want(0, "") // the referee is kept free for job b
	d.answer("r", 0)
	d.want(0, "r:b/1")
	d.Withdraw("a/4")
	d.Withdraw("a/5")
	d.want(0, "r:b/2")
}

func TestAQuickJobDoesNotWaitBehindATaskOfTenMinutes(t *testing.T) {
	d := newDocket(t, map[string]Kind{"r": GPUReferees})
	d.ask(Request{First: Referees, Cost: 600 * slowRate, Insist: true}, "long/1")
	d.want(0, "r:long/1")
	d.ask(Request{First: Referees, Cost: 1}, "quick/1")
	d.want(time.Second, "")
	d.want(LeastAuditPatience+1, "nobody:quick/1")
	d.ask(Request{First: Referees, Cost: 1}, "quick/2")
	d.want(LeastAuditPatience+1, "nobody:quick/2")
	if !d.answer("r", 10*time.Minute) {
		t.Error("the long task's result is not wanted")
	}
}

func TestAVerifierGetsTheTimeThatItsOwnSpeedNeeds(t *testing.T) {
	d, r := newDocket(t, map[string]Kind{"v": Verifiers}), Request{First: Verifiers, Cost: 10 * slowRate}
	d.ask(r, "a/1")
	d.want(0, "v:a/1")
	d.want(39*time.Second, "") // the job's workers would have had 4 seconds
	d.want(41*time.Second, "nobody:a/1")
	d.answer("v", time.Minute)
	d.ask(r, "a/2")
	d.want(time.Minute, "v:a/2")
	d.want(4*time.Minute, "")
	if !d.answer("v", 4*time.Minute) {
		t.Error("the result is not wanted")
	}
	// A verifier that always answers just in time cannot raise its deadline for ever.
	d.ask(r, "a/3")
	d.want(4*time.Minute, "v:a/3")
	d.want(9*time.Minute, "nobody:a/3")
}

func TestASlowVerifierIsPassedOverOnlyForAQuickerOne(t *testing.T) {
	d, r := newDocket(t, map[string]Kind{"slow": Verifiers}), Request{First: Verifiers, Else: Referees, Cost: slowRate}
	d.ask(r, "a/1")
	d.want(0, "slow:a/1")
	d.answer("slow", 30*time.Second)
	d.Join(Examiner{ID: "quick", Kind: GPUReferees, Takes: func(string) bool { return true }})
	d.ask(r, "a/2", "a/3", "a/4")
	d.want(time.Minute, "quick:a/2 quick:a/3")
	d.Leave("quick")
	d.want(time.Minute, "slow:a/4 slow:a/2")
}
