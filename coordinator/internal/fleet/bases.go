package fleet

import (
	"cmp"
	"slices"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A peer takes no task of a job on a pretrained model until it has loaded the model's base. Loading may take minutes,
// and since the peer holds no task meanwhile, it cannot be late with one.
//
// The caller of every method in this file but receiveLoaded holds the fleet's lock.

// firstLoadPatience is how long a job that lacks workers waits for those that are loading, before it asks others too.
// The time doubles with each such wait, since every further download slows the earlier ones.
const firstLoadPatience = 30 * time.Second

// A Base is the frozen part of a job's pretrained model.
type Base struct {
	// Hash is the hash of the base's manifest, and Chunks has the size of each chunk that the manifest lists.
	Hash   blob.Hash
	Chunks map[blob.Hash]int
	Bytes  uint64
}

// A load is one peer's progress with the base of one job.
type load struct {
	ticket  uint64
	due     time.Time // when the peer stops keeping others from being asked, unless it has loaded the base by then
	refusal refusal   // empty once the peer has loaded the base
	failure string    // the peer's own words for why it could not load the base
}

// baseRefusal says why a peer cannot compute on a job's base yet. It returns "" if it can, or if the job has no base.
func (s *session) baseRefusal(j *Job) refusal {
	if j.Base == nil {
		return ""
	} else if l := s.loads[j.ID]; l != nil {
		return l.refusal
	}
	return unasked
}

// askToLoad has enough of the willing peers load a job's base, and reports whether it has asked any. It asks every
// verifier, and two workers for each slot. It also asks a worker of each further subnet, up to the same number of
// subnets, so that one party cannot take all the places. A worker that is overdue with the base, or is late with a task
// or has declined one, leaves its place to another.
func (f *Fleet) askToLoad(j *Job, now time.Time) (asked bool) {
	var candidates []*session
	workers, overdue, subnets := 0, 0, map[string]bool{}
	for _, s := range f.sessions {
		switch why, l := s.refusals[j.ID], s.loads[j.ID]; {
		case why == unasked && s.role != assayv1.Role_ROLE_RELAY:
			candidates = append(candidates, s)
		case l == nil || why != l.refusal || s.role != assayv1.Role_ROLE_WORKER:
		case why == "" && f.board.Fit(s.id, j.ID, now), why == loading && now.Before(l.due):
			workers, subnets[s.subnet] = workers+1, true
		case l.refusal == loading:
			overdue++
		}
	}
	slices.SortFunc(candidates, func(a, b *session) int { return cmp.Compare(honesty(b.record), honesty(a.record)) })

	const mostDoublings = 8
	wanted := max(2*j.Slots, j.MinWorkers)
	due := now.Add(firstLoadPatience << min(overdue/wanted, mostDoublings))
	for _, s := range candidates {
		if s.role == assayv1.Role_ROLE_WORKER {
			if workers >= wanted && (subnets[s.subnet] || len(subnets) >= wanted) {
				continue
			}
			workers, subnets[s.subnet] = workers+1, true
		}
		l := &load{ticket: f.nextNumber(), due: due, refusal: loading}
		s.loads[j.ID], asked = l, true
		message := &assayv1.WorkResponse_Load{Ticket: l.ticket, JobId: j.ID, Base: j.Base.Hash.Bytes()}
		s.tell(&assayv1.WorkResponse{Message: &assayv1.WorkResponse_Load_{Load: message}})
	}
	return asked
}

// followLoads asks more workers to load the bases with which the first ones are overdue.
func (f *Fleet) followLoads() {
	if slices.ContainsFunc(f.jobs, func(j *Job) bool { return j.Base != nil }) {
		f.offer()
		f.board.Rehome()
	}
}

// unload tells a peer that has been asked for a closed job's base to forget the job. The message is queued, so that it
// cannot overtake the Load.
func (s *session) unload(j *Job) {
	if s.loads[j.ID] == nil {
		return
	}
	delete(s.loads, j.ID)
	s.enqueue(nil, func(out sender) error {
		delete(out.models, j.ID)
		return out.send(forgetMessage(j.ID))
	})
	delete(s.given, j.ID)
}

// receiveLoaded records that a peer has loaded a base, or has failed to. It ignores the answer for a job that has
// closed since, and any answer after a success. An answer that comes too soon delays only that peer's stream.
func (s *session) receiveLoaded(m *assayv1.WorkRequest_Loaded) error {
	if err := s.beats.Wait(s.ctx); err != nil {
		return err
	}
	f := s.fleet
	f.change(func() {
		for _, l := range s.loads {
			if l.ticket != m.GetTicket() || l.refusal == "" {
				continue
			}
			l.refusal, l.failure = "", Printable(m.GetFailure())
			if m.GetNoRoom() {
				l.refusal = noRoom
			} else if l.failure != "" {
				l.refusal = loadFailed
			}
			f.offer()
			f.board.Rehome()
		}
	})
	return nil
}

// grantsBase reports whether a blob is part of a base that the peer has been asked to load, and has yet to load.
func (s *session) grantsBase(j *Job, hash blob.Hash) bool {
	l := s.loads[j.ID]
	return l != nil && l.refusal != "" && (hash == j.Base.Hash || j.Base.Chunks[hash] > 0)
}
