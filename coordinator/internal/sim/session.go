package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/engine/blob"
)

var errBroken = errors.New("the stream broke")

// A session stands in for one peer's stream. As on a real stream, assignments are answered in order, and a message
// that is lost ends the stream.
type session struct {
	*peer
	leader      *leader
	assignments []*assignment
	uploading   *jobrun.Result // the result whose update is on its way, or nil
	over        bool
}

// An assignment is a task that one peer holds, as a worker or for an audit.
type assignment struct {
	session *session
	job     *runningJob
	task    *jobrun.Task
	ask     *jobrun.Ask // nil unless the assignment is an audit
	weights *tensor     // nil once the fleet has shed them
	act     act
	update  blob.Hash
	relayed bool
	// The machine's effects set these fields.
	fetched bool
	answer  *schedule.Answer
}

// later is world.after for something that does not happen if the stream ends first.
func (s *session) later(d time.Duration, happen func()) {
	s.leader.later(d, func() {
		if !s.over {
			happen()
		}
	})
}

// assign sends a task to the peer.
func (s *session) assign(j *runningJob, t *jobrun.Task, ask *jobrun.Ask) {
	l := s.leader
	a := &assignment{session: s, job: j, task: t, ask: ask, weights: l.use(t.Weights.Tensor).retain()}
	if ask == nil {
		s.given++
	}
	a.act, a.update = l.decide(s.peer, j.job, t)
	s.assignments = append(s.assignments, a)
	if ask == nil {
		s.later(0, func() {
			j.step(jobrun.Assigned{Task: t, Peer: s.id, Standing: l.standing(s.peer)})
			a.relayed = s.relayed && !j.direct && j.postings[t] != nil && j.relays[j.postings[t].bucket]
		})
	}
	if len(s.assignments) == 1 {
		s.beginNext()
	}
}

// beginNext has the peer work on its oldest assignment.
func (s *session) beginNext() {
	l, a := s.leader, s.assignments[0]
	s.later(l.latency()+l.taskTime(s.peer, a.job.job), func() {
		if a.act != fakes {
			s.computed++
		}
		switch {
		case l.fault("a message is lost", 0.15):
			s.lose()
		case l.fault("a peer declines a task", 0.1):
			s.finish(schedule.Declined)
		case a.ask != nil:
			s.finish(schedule.Delivered)
		default:
			s.deliver(a)
		}
	})
}

// deliver gives the machine a worker's receipt, and then its update if the machine wants that.
func (s *session) deliver(a *assignment) {
	l := s.leader
	if a.weights != nil && a.job.postings[a.task] == nil && l.fault("a late worker's weights are shed", 20) {
		a.weights.release()
		a.weights = nil
	}
	if a.act == mistags && !a.relayed { // such a worker cheats in every task, with or without a relay
		a.update[0]++
		s.lied = true
	}
	result := &jobrun.Result{
		Task: a.task, Receipt: s.receipt(a.update), Standing: l.standing(s.peer),
		Held: a.relayed, Stale: a.weights == nil, Handle: a,
	}
	a.job.step(jobrun.Received{Result: result})
	finish := func() {
		require(a.answer != nil, SoundEffects, "a result of %s got no answer", s.name)
		s.finish(*a.answer)
	}
	if !a.fetched || a.relayed {
		finish()
		return
	}
	s.uploading = result
	s.later(l.latency(), func() {
		if l.fault("a message is lost", 0.15) {
			s.lose()
			return
		}
		s.uploading = nil
		a.job.step(l.upload(result))
		finish()
	})
}

// upload returns the event for an update that has arrived.
func (l *leader) upload(result *jobrun.Result) jobrun.Uploaded {
	a, e := result.Handle.(*assignment), jobrun.Uploaded{Result: result}
	switch {
	case l.fault("an upload is damaged", 0.1):
		e.Err = errors.New("the update does not have the hash that was signed")
	case l.fault("the leader's disk fails", 0.01):
		e.Err, e.Blameless = errors.New("the disk is full"), true
	case a.act == mistags && a.relayed:
		e.Err = errors.New("the worker no longer has its update")
	default:
		e.Update, e.SquaredNorm = l.newTensor(a.update), 1
		// Some liars claim that the result is not finite, which would end the job.
		e.Empty = a.act == flips && a.update[0]%8 == 0 && !a.session.inRing
	}
	return e
}

// finish ends the peer's oldest assignment.
func (s *session) finish(answer schedule.Answer) {
	l, a := s.leader, s.assignments[0]
	s.assignments = slices.Delete(s.assignments, 0, 1)
	if len(s.assignments) > 0 {
		s.beginNext()
	}
	a.weights.release()
	if a.ask == nil {
		l.board.Answered(s.id, answer, l.now)
	} else if l.docket.Answered(s.id, answer, l.now) {
		receipt := tagged(s.receipt(a.update), a.update, a.ask.Challenge)
		a.job.examined(a.ask, jobrun.Answered{Ask: a.ask, Receipt: &receipt})
	}
	l.assign()
}

// lose breaks the stream, and has the peer connect again.
func (s *session) lose() {
	s.end()
	s.leader.after(s.leader.between(10*time.Millisecond, 3*time.Second), func() { s.leader.connect(s.peer) })
}

// end removes the peer from the fleet.
func (s *session) end() {
	l := s.leader
	s.over, s.session = true, nil
	l.note("%s leaves", s.name)
	l.board.Leave(s.id, false, l.now)
	l.docket.Leave(s.id)
	if result := s.uploading; result != nil {
		s.assignments[0].job.step(jobrun.Uploaded{Result: result, Err: errBroken})
	}
	for _, a := range s.assignments {
		a.weights.release()
	}
	for _, j := range l.running {
		j.step(jobrun.Left{Peer: s.id})
	}
	l.assign()
}
