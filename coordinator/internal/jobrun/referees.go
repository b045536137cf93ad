package jobrun

import (
	"slices"
	"time"
)

// refereePatience is how long a job keeps its unsealed work and its memory for a referee that is away.
const refereePatience = 5 * time.Minute

// small reports whether the leader's CPU confirms the job's convictions. Until the cluster knows of dismissals, it must
// do that however long it takes.
func (m *Machine) small() bool { return m.plan.Small || !m.record.Upgraded }

// leaderReferees reports whether the leader recomputes a task when no referee does.
func (m *Machine) leaderReferees() bool { return m.plan.LeaderReferees || m.referees == NoReferees }

// lacksReferee reports whether nobody could referee the job's tasks now. The job then waits as it does for workers.
func (m *Machine) lacksReferee() bool {
	return m.plan != nil && !m.plan.LeaderReferees && m.referees == RefereesAway
}

// awaitsReferee reports whether a task's audit waits for a referee for however long that takes.
func (t *Task) awaitsReferee() bool {
	ask, _ := t.asking.(*Ask)
	return ask != nil && ask.Request.Insist
}

// followReferees keeps a job from waiting for ever for a referee.
func (m *Machine) followReferees(now Referees) {
	if now != m.referees {
		m.referees, m.refereesSince = now, m.now
	}
	switch {
	case now == NoReferees:
		for _, t := range m.audits.open {
			if t.awaitsReferee() { // the tick examines the task again
				m.emit(Recuse{t.asking})
				t.asking = nil
			}
		}
	case m.lacksReferee() && m.now.Sub(m.refereesSince) >= refereePatience &&
		slices.ContainsFunc(m.audits.open, (*Task).awaitsReferee):
		// The next run is like a new leader's. It repeats the unsealed rounds, and recalls the sealed last tasks.
		m.abandon()
		m.dropAudits()
		m.audits.recalled = false
	}
}
