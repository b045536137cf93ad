package schedule

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

var epoch = time.Unix(0, 0)

func willing(id string, parties ...string) Worker {
	return Worker{
		ID: id, Parties: parties, Takes: func(string) bool { return true }, Honesty: func() float64 { return 1 },
	}
}

func newBoard(slots int, workers ...string) *Board[string] {
	b := new(Board[string])
	for _, w := range workers {
		b.Join(willing(w), epoch)
	}
	b.Open(Job{ID: "job", Slots: slots})
	for slot := range slots {
		b.Post("job", slot, 1, fmt.Sprint(slot))
	}
	return b
}

// wantSent checks what goes out at a time, written as WORKER:TASK.
func wantSent(t *testing.T, b *Board[string], at time.Duration, want string) {
	t.Helper()
	var sent []string
	for _, a := range b.Assign(epoch.Add(at)) {
		sent = append(sent, a.Worker+":"+a.Task)
	}
	if got := strings.Join(sent, " "); got != want {
		t.Errorf("at %v: sent %q, want %q", at, got, want)
	}
}

func TestALateTaskAlsoGoesToAnIdleWorker(t *testing.T) {
	const ms = time.Millisecond
	b := newBoard(2, "a", "b")
	wantSent(t, b, 0, "a:0 b:1")
	b.Answered("b", Delivered, epoch.Add(100*ms))
	wantSent(t, b, firstPatience, "")
	wantSent(t, b, firstPatience+ms, "b:0")
	b.Answered("b", Delivered, epoch.Add(firstPatience+100*ms))

	// While a owes an answer, its slot does not wait for it.
	b.Post("job", 0, 1, "next")
	wantSent(t, b, 4*time.Second, "b:next")
	b.Answered("b", Delivered, epoch.Add(4100*ms))
	b.Answered("a", Late, epoch.Add(4200*ms))
	b.Post("job", 0, 1, "last")
	wantSent(t, b, 5*time.Second, "a:last")
}

func TestLostAndFailedTasksGoOutAtOnce(t *testing.T) {
	b := newBoard(3, "a", "b", "c")
	wantSent(t, b, 0, "a:0 b:1 c:2")
	b.Leave("a", true, epoch)
	wantSent(t, b, 0, "b:0")
	b.Answered("c", Delivered, epoch)
	b.Answered("b", Failed, epoch)
	wantSent(t, b, 0, "c:1")
}

func TestATaskWhoseResultIsInDoesNotGoRoundForEver(t *testing.T) {
	b := newBoard(3, "gone")
	wantSent(t, b, 0, "gone:0 gone:1")
	b.Join(willing("stays"), epoch)
	b.Leave("gone", false, epoch) // just as both of its results are accepted
	wantSent(t, b, 0, "stays:0 stays:1")
	b.Answered("stays", Late, epoch)
	b.Answered("stays", Late, epoch)
	wantSent(t, b, 0, "stays:2")
}

func TestABackupDoesNotWaitForAnIdleWorker(t *testing.T) {
	b := newBoard(1, "hung", "busy")
	wantSent(t, b, 0, "hung:0")
	b.Open(Job{ID: "other", Slots: 1})
	b.Post("other", 0, 1, "x")
	wantSent(t, b, firstPatience, "busy:x")
	wantSent(t, b, firstPatience+1, "busy:0")
}

func TestJoiningAgainDoesNotWinATaskBack(t *testing.T) {
	b := newBoard(2, "restless", "steady")
	wantSent(t, b, 0, "restless:0 steady:1")
	b.Leave("restless", true, epoch)
	b.Join(willing("restless"), epoch)
	wantSent(t, b, 0, "steady:0")
	b.Leave("steady", true, epoch)
	wantSent(t, b, 0, "restless:0 restless:1")
}

func TestADawdlerCannotRaiseItsOwnDeadline(t *testing.T) {
	var p pace[string]
	for range 100 {
		p.add("honest", 10*time.Millisecond)
		p.add("dawdler", p.patience()*9/10)
	}
	if p.patience() != leastPatience {
		t.Errorf("the patience grew to %v", p.patience())
	}
}

func TestAWorkerHoldsOnlyAFewTasks(t *testing.T) {
	b := newBoard(5, "a")
	wantSent(t, b, 0, "a:0 a:1")
	b.Answered("a", Delivered, epoch)
	wantSent(t, b, 0, "a:2")
}

func TestToleratedWorkersFollowTheSpread(t *testing.T) {
	for workers, want := range []int{0, 0, 0, 0, 1, 1, 1, 2, 2} {
		b := newBoard(1, strings.Split("abcdefgh"[:workers], "")...)
		b.Open(Job{ID: "robust", Slots: 7, Tolerates: 2})
		if got := b.Tolerated("robust"); got != want {
			t.Errorf("7 slots on %d workers tolerate %d, want %d", workers, got, want)
		}
	}
}

func TestSlotsStaySpreadAndMoveLittle(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	b := newBoard(23, "stays")
	for range 2000 {
		before, id := slices.Clone(b.jobs[0].home), fmt.Sprint(rng.IntN(12))
		changed := b.worker(id)
		if changed != nil {
			b.Leave(id, true, epoch)
		} else {
			b.Join(willing(id), epoch)
			changed = b.worker(id)
		}
		for slot, w := range b.jobs[0].home {
			if w != before[slot] && w != changed && before[slot] != changed {
				t.Fatalf("slot %d moved between two workers that stayed", slot)
			}
		}
		for _, w := range b.workers {
			if least := 23 / len(b.workers); w.homes < least || w.homes > least+1 {
				t.Fatalf("one of %d workers has %d slots", len(b.workers), w.homes)
			}
		}
	}
}

func TestJobsGetEqualSharesOfAWorker(t *testing.T) {
	type task struct {
		job string
		n   int
	}
	var (
		b      Board[task]
		held   []task
		served = map[string]uint64{}
		cost   = map[string]uint64{"light": 1, "heavy": 10}
	)
	b.Join(willing("w"), epoch)
	for job := range cost {
		b.Open(Job{ID: job, Slots: 4})
		for n := range 4 {
			b.Post(job, n, cost[job], task{job, n})
		}
	}
	for n := 4; n < 2000; n++ {
		for _, a := range b.Assign(epoch) {
			held = append(held, a.Task)
		}
		job := held[0].job
		held = held[1:]
		b.Answered("w", Delivered, epoch)
		b.Post(job, n, cost[job], task{job, n})
		served[job] += cost[job]
	}
	if ratio := float64(served["light"]) / float64(served["heavy"]); ratio < 0.95 || ratio > 1.05 {
		t.Errorf("served %v", served)
	}
}

func TestALongTaskIsNotLateBeforeItsJobHasAPace(t *testing.T) {
	b := newBoard(1, "a", "b")
	b.Withdraw("0")
	b.Open(Job{ID: "long", Slots: 2})
	for slot := range 2 {
		b.Post("long", slot, 600*slowRate, fmt.Sprint(slot))
	}
	wantSent(t, b, 0, "b:0 a:1")
	wantSent(t, b, time.Minute, "")

	// The first result shows that a task takes a minute, so the other task no longer has its ten.
	b.Answered("b", Delivered, epoch.Add(time.Minute))
	wantSent(t, b, 5*time.Minute, "")
	wantSent(t, b, 5*time.Minute+time.Second, "b:1")
}

func TestAQuickTaskBehindALongOneCostsNoReputation(t *testing.T) {
	b := new(Board[string])
	b.Join(willing("a"), epoch)
	b.Open(Job{ID: "long", Slots: 1})
	b.Open(Job{ID: "quick", Slots: 1})
	b.Post("long", 0, 600*slowRate, "long")
	b.Post("quick", 0, 1, "quick")
	wantSent(t, b, 0, "a:long a:quick")
	b.Join(willing("b"), epoch)
	wantSent(t, b, time.Minute, "b:quick")
	if got := b.Reliability("a", epoch.Add(time.Minute)); got != 1 {
		t.Errorf("the reliability of the busy worker is %v", got)
	}
}
