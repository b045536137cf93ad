package jobrun

import (
	"math"
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// cancelGrace is how long a cancelled job waits for its audits. The rounds that still lack one are then left out.
	cancelGrace = 3 * time.Second
	// leastYieldTime is the least time that a round gets to finish, when another account wants the job's memory.
	leastYieldTime = time.Minute
)

// A stop is the reason why a run begins no more rounds. The run then audits each worker's last task, waits for all of
// its audits, and seals its finished rounds. A stop with no field set gives the job's memory back after that.
type stop struct {
	// outcome ends the job. rerun rewinds it. needed is the escrow without which the job pauses.
	outcome *assayv1.Outcome
	rerun   *replicapb.Rerun
	needed  uint64

	diverged bool
	dropped  []*round // the finished rounds that a cancellation has left out of the model
	commit   *Commit  // the Rerun or Pause that is under way
}

// An ending is a job's cancellation, by its owner or by the leader.
type ending struct {
	reason string // empty unless the job is cancelled
	due    time.Time
	late   bool // set once the job has stopped waiting for audits
}

func (m *Machine) cancel(reason string) {
	if m.ending.reason == "" {
		m.ending = ending{reason: reason, due: m.now.Add(cancelGrace)}
	}
}

func (m *Machine) cancelled() *stop {
	return &stop{outcome: &assayv1.Outcome{State: assayv1.JobState_JOB_STATE_CANCELLED, Reason: m.ending.reason}}
}

// mustStop reports whether the job has been cancelled or must give way, so that it begins no more rounds.
func (m *Machine) mustStop() bool { return m.ending.reason != "" || m.mustGiveWay() }

// stopIfAsked stops a run that has been cancelled or must give way, and reports whether it has changed anything.
func (m *Machine) stopIfAsked(r *run) bool {
	if m.trainee != nil {
		return false
	}
	switch cancelled := m.ending.reason != ""; {
	case cancelled && (r.stop == nil || r.stop.outcome == nil && r.stop.rerun == nil && r.stop.commit == nil):
		m.stopRun(r, m.cancelled())
	case cancelled && !m.ending.late && !m.now.Before(m.ending.due):
		m.stopWaiting(r)
	case r.stop == nil && m.mustGiveWay() && (r.round == nil || m.roundIsStuck(r)):
		m.stopRun(r, new(stop))
	default:
		return false
	}
	return true
}

// roundIsStuck reports whether a job that must give way should no longer wait for its round to finish.
func (m *Machine) roundIsStuck(r *run) bool {
	if m.wantedSince.IsZero() { // the job lacks workers, but the remaining ones may be about to finish the round
		return m.now.Sub(m.staffedSince) > m.stallTime(r)
	}
	return m.now.Sub(m.wantedSince) > leastYieldTime+m.stallTime(r)
}

// stallTime returns how long a round may take before the job counts as stalled.
func (m *Machine) stallTime(r *run) time.Duration {
	const factor = 4
	pace := r.pace
	if pace == 0 {
		pace = time.Duration(min(float64(m.plan.CPUTime)*float64(m.plan.Slots), math.MaxInt64/(2*factor)))
	}
	return max(segmentTime, factor*pace)
}

// stopRun drops the round that is being computed, and begins the audits that end a run. These cover each worker's last
// task, and one of its evaluation tasks at random. If training has diverged, they cover all of the last round.
func (m *Machine) stopRun(r *run, s *stop) {
	r.stop = s
	m.dropRound(r)
	m.refereeLatest(func(*Result) bool { return true })
	if r.sealing != nil {
		m.coverLastTasks(r, r.sealing)
	}
	if r.last == nil {
		return
	}
	sampled := map[string]bool{}
	for _, i := range m.Dice.Perm(len(r.last.tasks)) {
		t := r.last.tasks[i]
		if peer := t.accepted.Peer; s.diverged || t.Split != dataset.Train && !sampled[peer] {
			sampled[peer] = true
			m.suspect(t.accepted, true)
		}
	}
}

// stopWaiting ends the audits of a cancelled job, and leaves the rounds out that cannot be sealed without them.
func (m *Machine) stopWaiting(r *run) {
	m.ending.late = true
	m.dropAudits()
	if s := r.sealing; s != nil && s.outcome != nil && !slices.ContainsFunc(s.rounds, unchecked) {
		return
	}
	old := r.stop
	r.stop = m.cancelled()
	if old.commit != nil {
		m.giveUp(old.commit)
	}
	if s := r.sealing; s != nil && slices.ContainsFunc(s.rounds, unchecked) {
		r.stop.dropped, r.open, r.spare = r.unsealed(), nil, 0
		m.dropSegment(r)
	} else if old.diverged || slices.ContainsFunc(r.open, unchecked) {
		r.stop.dropped, r.open = r.open, nil
	} else if i := slices.IndexFunc(r.open, func(rd *round) bool { return rd.number == m.plan.Rounds }); i >= 0 {
		r.stop.dropped, r.open = r.open[i:], r.open[:i] // a cancelled job has no evaluation
	}
}

// unchecked reports whether a round has a task whose audit was required and never ended.
func unchecked(rd *round) bool { return slices.ContainsFunc(rd.tasks, (*Task).unchecked) }

// advanceStop takes a stopped run a step toward what it has stopped for.
func (m *Machine) advanceStop(r *run) bool {
	s := r.stop
	switch {
	case r.sealing != nil || s.commit != nil || len(m.audits.open) > 0:
		return false
	case s.outcome != nil || len(r.open) > 0:
		m.closeSegment(r, s.outcome)
	case s.rerun != nil:
		s.commit = &Commit{Command: &replicapb.Command{Kind: &replicapb.Command_Rerun{Rerun: s.rerun}}}
		m.attempt(s.commit, "rerun the heal window", m.abandon)
	case s.needed == 0:
		m.abandon()
	case s.needed <= m.record.Escrow: // sealing has freed what was reserved for audits that were not drawn
		r.stop, r.unreserved, r.spare = nil, m.record.Escrow, 0
	default:
		pause := &replicapb.Pause{JobId: m.status().GetId(), Rewinds: r.rewinds, NeededEscrow: s.needed}
		s.commit = &Commit{Command: &replicapb.Command{Kind: &replicapb.Command_Pause{Pause: pause}}}
		m.attempt(s.commit, "pause the job", m.abandon)
	}
	return true
}
