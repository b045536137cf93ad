// Package jobrun is what a leader does for one job, as a state machine: it runs the job's rounds, has tasks audited,
// seals segments and convicts cheats.
//
// The machine has no goroutine, lock, clock, socket or tensor. Events go in, and effects come out. Package leader
// carries the effects out for real, and package sim carries them out in a simulation that a seed replays.
//
// Everything here may be lost at any moment. A job always goes on from its last sealed segment, so a failover and a
// rewind are handled alike: the job's run is dropped, and a new run starts from the replicated state. Nothing may be
// promised to anyone unless it is in that state.
package jobrun

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// idleTime is how long a job that lacks workers keeps its memory. Workers need some seconds to find a new leader.
const idleTime = 10 * time.Second

// Config describes a Machine.
type Config struct {
	ClusterID string
	// Term is the number of the leader's Raft term.
	Term uint64
	// Dice choose the audits that no replay needs to repeat. Peers must not be able to predict them.
	Dice *rand.Rand
	// NewKeyTasks is how many tasks of an uninvited key are confirmed.
	NewKeyTasks uint64
}

// A Plan is what the machine needs to know of a job beyond its record.
type Plan struct {
	*training.Job
	// Key is the hash from which the ids of the job's tasks are derived.
	Key blob.Hash
	// Guarded says that package guard picks the job's outsized updates for audits.
	Guarded bool
	// MostAwaited is how many earlier rounds' weights may be kept for audits before training waits.
	MostAwaited int
	// CPUTime is about how long the leader's CPU takes over the job's largest task.
	CPUTime time.Duration
	// LeaderReferees says that the leader recomputes a task when no referee does. Small says that it also confirms on
	// its CPU what a referee's GPU has found.
	LeaderReferees, Small bool
}

// A holding is how far the machine has got with something that it must ask for.
type holding int

const (
	lacked holding = iota
	requested
	held
)

// A Machine is the leader's state for one unfinished job throughout a term. It outlasts the job's runs, of which each
// rewind starts another. It is not safe for concurrent use.
type Machine struct {
	Config
	now     time.Time
	effects []Effect
	// releases are the step's last effects, so that a tensor which the step takes up again is never gone by then.
	releases []Effect
	record   Record
	ended    bool

	plan           *Plan // nil before the job is first opened
	opened, memory holding
	staffed        bool
	staffedSince   time.Time // when staffed last changed
	referees       Referees
	refereesSince  time.Time // when referees last changed
	wantedSince    time.Time // when another account asked for the job's memory, or zero
	// trainee is the run for which a Load, Step, Choose, Evaluate or Checkpoint is under way, or nil.
	trainee *run
	models  int // how many rounds' weights the machine holds

	run     *run
	runs    uint32
	setback backoff // delays the next run after a failure
	ending  ending

	audits  audits
	retried []Retried // the effects that are under way, or wait to be issued again
	totals  *replicapb.Totals
	unpaid  unpaid
}

// New returns the machine of a job. Its first event must be the job's Record.
func New(c Config) *Machine {
	return &Machine{Config: c, unpaid: unpaid{}, audits: audits{latest: map[string]*Result{}}}
}

// Step applies an event that happened at the time now, and returns what must be done about it.
func (m *Machine) Step(now time.Time, e Event) []Effect {
	m.now, m.effects, m.releases = now, nil, m.releases[:0]
	e.apply(m)
	for m.advance() {
	}
	return append(m.effects, m.releases...)
}

func (m *Machine) emit(e Effect) { m.effects = append(m.effects, e) }

func (m *Machine) release(t Tensor) {
	if t != nil {
		m.releases = append(m.releases, Release{t})
	}
}

func (m *Machine) status() *assayv1.Job { return m.record.Job.GetStatus() }

func (m *Machine) auditRate() float64 { return m.status().GetSpec().GetAuditRate() }

func (e Record) apply(m *Machine) {
	if e.Index < m.record.Index {
		return
	}
	m.record = e
	if m.totals == nil {
		m.totals = new(replicapb.Totals)
		proto.Merge(m.totals, e.Job.GetTotals())
	}
	if e.Job.GetCancelling() {
		m.cancel("cancelled by its owner")
	}
	m.shutOut(e.Job.GetDismissed()...)
	r := m.run
	if r == nil {
		return
	}
	sameRun := m.status().GetRewinds() == r.rewinds
	if s := r.sealing; sameRun && s != nil && s.commit != nil && e.Job.GetSegments() == r.segments+1 &&
		bytes.Equal(e.Last.GetTranscriptHead(), s.GetTranscriptHead()) {
		m.sealed(r)
	}
	if !sameRun || e.Job.GetSegments() != r.segments || m.paused() {
		m.abandon()
	}
}

// paused reports whether the job waits for money. A paused job that is cancelled goes on to its end.
func (m *Machine) paused() bool { return m.status().GetPauseTime() != nil && m.ending.reason == "" }

func (e Tick) apply(m *Machine) {
	m.followReferees(e.Referees)
	if staffed := e.Staffed && !m.lacksReferee(); staffed != m.staffed {
		m.staffed, m.staffedSince = staffed, m.now
	}
	if e.PauseOver && m.paused() {
		m.cancel("cancelled, since it ran out of money and was not topped up in time")
	}
	m.retryWhatIsDue()
	for _, t := range slices.Clone(m.audits.open) {
		m.examine(t)
	}
}

func (e Opened) apply(m *Machine) {
	if e.Err != nil {
		m.opened = lacked
		m.fail(e.Err)
		return
	}
	m.plan, m.opened = e.Plan, held
	m.staffed, m.staffedSince = false, m.now
	if m.ended {
		m.emit(Close{})
	} else if len(m.audits.shutOut) > 0 {
		m.emit(Shutout{slices.Clone(m.audits.shutOut)})
	}
}

func (e Reserved) apply(m *Machine) {
	m.memory = held
	if e.Err != nil {
		m.unreserve()
		m.fail(e.Err)
	}
}

func (Wanted) apply(m *Machine) {
	if m.memory == held && m.wantedSince.IsZero() {
		m.wantedSince = m.now
	}
}

// advance does the next thing that the machine's state allows, and reports whether more may follow from it.
func (m *Machine) advance() bool {
	switch {
	case m.ended:
		return false
	case jobinfo.Ended(m.status()):
		m.end()
		return false
	case m.run != nil:
		return m.advanceRun(m.run)
	case m.audits.spoiled > 0: // the conviction will rewind the job
		return false
	case m.ending.reason != "":
		return m.begin()
	case m.paused(), m.memory == held && m.mustGiveWay():
		return m.retire()
	case m.setback.waits(m.now):
		return false
	case m.opened == lacked:
		m.opened = requested
		m.emit(Open{m.record.Job})
	case m.memory == lacked && m.opened == held && m.staffed:
		m.memory = requested
		m.emit(Reserve{})
	case m.memory == requested && !m.staffed:
		m.unreserve()
	case m.memory == held:
		return m.begin()
	}
	return false
}

// mustGiveWay reports whether the job should give its memory back, because it lacks workers or has had its turn.
func (m *Machine) mustGiveWay() bool {
	return !m.wantedSince.IsZero() || !m.staffed && m.now.Sub(m.staffedSince) >= idleTime
}

// retire gives back the memory of a job that has no run, once its audits are over. A paused job also leaves the
// schedule, which frees its workers' memory.
func (m *Machine) retire() bool {
	m.refereeLatest(func(*Result) bool { return true })
	if len(m.audits.open) > 0 || m.trainee != nil {
		return false
	}
	wasHeld := m.memory == held
	m.unreserve()
	if m.paused() {
		m.close()
	}
	return wasHeld
}

func (m *Machine) unreserve() {
	if m.memory != lacked {
		m.memory, m.wantedSince = lacked, time.Time{}
		m.emit(Unreserve{})
	}
}

func (m *Machine) close() {
	if m.opened == held {
		m.opened = lacked
		m.emit(Close{})
	}
}

// end lets go of all that the machine holds, once the replicated state says that the job has ended.
func (m *Machine) end() {
	m.abandon()
	m.dropAudits()
	if len(m.audits.open) > 0 || m.trainee != nil { // a conviction or some arithmetic is still under way
		return
	}
	m.ended, m.retried = true, nil
	m.unreserve()
	m.close()
	m.emit(End{})
}

// fail drops the job's run because of an error. Another run begins after a pause, unless the error would come again.
func (m *Machine) fail(err error) {
	m.abandon()
	if _, isBug := errors.AsType[*BugError](err); isBug {
		m.emit(Warning{"the job is ended", err})
		m.cancel(fmt.Sprint("cancelled, since ", err))
		return
	}
	m.emit(Warning{"the job is held up, and will go on from its last checkpoint", err})
	m.setback.fail(m.now, err)
}
