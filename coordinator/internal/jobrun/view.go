package jobrun

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A View is what a job's status shows beyond its record.
type View struct {
	Totals *replicapb.Totals
	// Progress is nil unless the job has loaded its training state since its last rewind.
	Progress *Progress
	// Trouble says what has gone wrong, and HoldUp what else keeps the job from training. Both may be empty.
	Trouble, HoldUp string
	// AwaitsMemory says that the job has no share of the leader's memory.
	AwaitsMemory bool
}

// View returns the state of the job. rewinds is the count in the record that the view is to be shown with.
func (m *Machine) View(rewinds uint32) View {
	v := View{Totals: proto.CloneOf(m.totals), AwaitsMemory: m.opened == held && m.memory != held}
	if f := m.failing(); f != nil {
		v.Trouble = fmt.Sprintf("training holds, since the leader cannot %s: %v", f.purpose, f.err)
	} else if m.setback.err != nil {
		v.Trouble = m.setback.err.Error()
	} else if m.lacksReferee() {
		v.Trouble = "waiting for a referee, since the job's tasks are too large for the leader to check"
	} else if i := slices.IndexFunc(m.audits.open, func(t *Task) bool { return t.failure.err != nil }); i >= 0 {
		v.Trouble = fmt.Sprint("the leader cannot recompute a task: ", m.audits.open[i].failure.err)
	}
	r := m.run
	if r == nil || r.model == nil || r.rewinds != rewinds {
		return v
	}
	v.Progress = new(r.progress)
	tooFarAhead := m.awaitsAudits() || len(r.open) >= maxSegmentRounds
	// A quick job often waits a moment for its audits, which is not worth showing.
	waits := r.round == nil && r.stop == nil && m.now.Sub(r.readySince) >= segmentTime
	if waits && len(m.audits.open) > 0 && tooFarAhead {
		helpers := "verifiers"
		if slices.ContainsFunc(m.audits.open, (*Task).awaitsReferee) {
			helpers = "referees"
		}
		v.HoldUp = fmt.Sprintf("waiting for the audits of %d tasks; more %s would help", len(m.audits.open), helpers)
	}
	return v
}

// PausedAt returns when the job paused for lack of money, or the zero time if it is not paused.
func (m *Machine) PausedAt() time.Time {
	if !m.paused() {
		return time.Time{}
	}
	return m.status().GetPauseTime().AsTime()
}

// A RoundView describes a finished round that is not sealed yet.
type RoundView struct {
	Record *assayv1.RoundRecord // without its tasks
	// For each task, these have its worker, and whether it is audited.
	Workers []string
	Audited []bool
}

// unsealedAfter returns the finished rounds that follow the sealed rounds in a job's status. There are none if they
// have been sealed since the status was read.
func (m *Machine) unsealedAfter(status *assayv1.Job) []*round {
	if m.run == nil || m.run.rewinds != status.GetRewinds() {
		return nil
	}
	rounds := m.run.unsealed()
	isNext := func(rd *round) bool { return uint32(rd.number) == status.GetSealedRound() }
	if i := slices.IndexFunc(rounds, isNext); i >= 0 {
		return rounds[i:]
	}
	return nil
}

// UnsealedCurve returns the losses and validations of the finished rounds that follow those sealed in a job's status.
func (m *Machine) UnsealedCurve(status *assayv1.Job) *replicapb.Curve {
	return m.curveOf(m.unsealedAfter(status))
}

// UnsealedRounds describes the finished rounds that follow those sealed in a job's status.
func (m *Machine) UnsealedRounds(status *assayv1.Job) (views []RoundView) {
	for _, rd := range m.unsealedAfter(status) {
		v := RoundView{Record: &assayv1.RoundRecord{Round: uint32(rd.number), Loss: rd.loss, Kept: rd.kept}}
		for _, t := range rd.tasks {
			v.Workers, v.Audited = append(v.Workers, t.accepted.Peer), append(v.Audited, t.Needed())
		}
		views = append(views, v)
	}
	return views
}
