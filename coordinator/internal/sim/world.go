// Package sim simulates a cluster around the real job machine, the real scheduler and the real replicated state.
//
// Time, the network, the Raft log and the peers are stand-ins, and a tensor is only a hash. One goroutine runs events
// in the order of a simulated clock, and all chance comes from one seed, so a seed replays a run exactly. Campaign
// throws faults at a cluster and checks its promises. Play sets a cheat's strategy against the audit rules.
package sim

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"hash"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
)

// A world is all that outlasts a leader: the clock, the replicated state, the blobs, the peers and the jobs.
type world struct {
	dice   *rand.Rand
	now    time.Time
	agenda agenda

	store *state.Store
	index uint64
	// These are the durable blobs, by their hashes.
	checkpoints map[blob.Hash]trainingState
	pieces      map[blob.Hash][]byte

	leader *leader // nil during a failover
	terms  uint64
	peers  []*peer
	byID   map[string]*peer
	jobs   []*job
	// ring has the tasks that a worker has faked and has told its accomplices of.
	ring map[blob.Hash]bool

	newKeyTasks uint64
	// jobsAtOnce is how many jobs the leader's memory holds.
	jobsAtOnce int
	weather    weather
	report     Report
	trace      io.Writer
	digest     hash.Hash64
}

// A Report says what happened in one simulated run.
type Report struct {
	// Faults and Outcomes count the faults and the notable events of each kind.
	Faults, Outcomes map[string]int
	// Digest is a hash of the run's history. Equal seeds give equal digests.
	Digest uint64
	// Broken is the first promise that the run broke, or nil.
	Broken *Violation
}

// A Promise is something that must hold in every run.
type Promise string

// These are the promises that the simulator checks.
const (
	AuditedSeals  Promise = "no seal has an open audit"
	PaidOnce      Promise = "each slot of each round is paid once"
	HonestAreSafe Promise = "no honest peer is convicted"
	WithinQuote   Promise = "a job costs at most its quote"
	HonestHash    Promise = "every job ends with the honest hash"
	Progress      Promise = "every job ends once faults stop"
	SoundEffects  Promise = "the machine uses only what it holds, and gives all of it back"
)

// A Violation is a broken Promise.
type Violation struct {
	Promise Promise
	Detail  string
}

func (v *Violation) Error() string { return fmt.Sprintf("broken: %s: %s", v.Promise, v.Detail) }

// require ends the run unless a promise holds.
func require(holds bool, p Promise, format string, args ...any) {
	if !holds {
		panic(&Violation{p, fmt.Sprintf(format, args...)})
	}
}

// simulate runs a story in a new world, whose state file is in dir. Unless trace is nil, the history is written to it.
func simulate(seed uint64, dir string, trace io.Writer, story func(*world)) (report Report, err error) {
	path := filepath.Join(dir, "state.db")
	store, err := state.OpenScratch(path)
	if err != nil {
		return report, err
	}
	w := &world{
		dice: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1e9, 0), store: store,
		checkpoints: map[blob.Hash]trainingState{}, pieces: map[blob.Hash][]byte{},
		byID: map[string]*peer{}, ring: map[blob.Hash]bool{},
		report: Report{Faults: map[string]int{}, Outcomes: map[string]int{}}, trace: trace, digest: fnv.New64a(),
	}
	defer func() {
		switch p := recover().(type) {
		case nil:
		case *Violation:
			w.report.Broken = p
		default:
			w.report.Broken = &Violation{SoundEffects, fmt.Sprintf("a panic: %v\n%s", p, debug.Stack())}
		}
		report, report.Digest, err = w.report, w.digest.Sum64(), errors.Join(store.Close(), os.Remove(path))
	}()
	raise := &replicapb.RaiseVersion{Version: state.Version}
	w.mustApply(&replicapb.Command{Kind: &replicapb.Command_RaiseVersion{RaiseVersion: raise}})
	w.mustApply(&replicapb.Command{Kind: &replicapb.Command_Found{Found: &replicapb.Found{ClusterId: "sim"}}})
	story(w)
	return report, nil
}

// note adds a line to the run's history.
func (w *world) note(format string, args ...any) {
	out := io.Writer(w.digest)
	if w.trace != nil {
		out = io.MultiWriter(w.digest, w.trace)
	}
	_, _ = fmt.Fprintf(out, "%10.4f %s\n", w.now.Sub(time.Unix(1e9, 0)).Seconds(), fmt.Sprintf(format, args...))
}

// apply commits a command, and returns the state's rejection of it, if any.
func (w *world) apply(c *replicapb.Command) error {
	w.index++
	c.Time = timestamppb.New(w.now)
	_, err := w.store.Apply(w.index, c)
	if _, rejected := errors.AsType[*state.Rejection](err); err != nil && !rejected {
		panic(err)
	}
	return err
}

func (w *world) mustApply(c *replicapb.Command) {
	if err := w.apply(c); err != nil {
		panic(err)
	}
}

// request commits a user's command, which the state may reject, and has the leader follow it.
func (w *world) request(c *replicapb.Command) {
	if w.apply(c) == nil && w.leader != nil {
		w.leader.catchUp()
	}
}

func (w *world) view(read func(tx *state.Tx)) {
	if err := w.store.View(read); err != nil {
		panic(err)
	}
}

func (w *world) chance(p float64) bool { return w.dice.Float64() < p }

// between returns a random duration in a range.
func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.dice.Int64N(int64(most-least)+1))
}

func pick[T any](w *world, choices ...T) T { return choices[w.dice.IntN(len(choices))] }

// after has something happen later.
func (w *world) after(d time.Duration, happen func()) {
	w.agenda.added++
	heap.Push(&w.agenda, appointment{at: w.now.Add(d), order: w.agenda.added, happen: happen})
}

// runUntil runs events until done reports true or the time is up, and reports whether done did.
func (w *world) runUntil(limit time.Duration, done func() bool) bool {
	for end := w.now.Add(limit); !done(); {
		if w.agenda.Len() == 0 || w.agenda.due[0].at.After(end) {
			return false
		}
		next := heap.Pop(&w.agenda).(appointment)
		w.now = next.at
		next.happen()
	}
	return true
}

// An appointment is something that happens at a time. Appointments at the same time keep their order.
type appointment struct {
	at     time.Time
	order  uint64
	happen func()
}

// An agenda is a heap of appointments, the earliest first.
type agenda struct {
	due   []appointment
	added uint64
}

func (a *agenda) Len() int      { return len(a.due) }
func (a *agenda) Swap(i, j int) { a.due[i], a.due[j] = a.due[j], a.due[i] }
func (a *agenda) Push(x any)    { a.due = append(a.due, x.(appointment)) }

func (a *agenda) Less(i, j int) bool {
	return cmp.Or(a.due[i].at.Compare(a.due[j].at), cmp.Compare(a.due[i].order, a.due[j].order)) < 0
}

func (a *agenda) Pop() any {
	last := a.due[len(a.due)-1]
	a.due = a.due[:len(a.due)-1]
	return last
}
