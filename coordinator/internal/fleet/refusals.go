package fleet

import (
	"cmp"
	"math"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A refusal is why a peer takes no task of a job. Its text is worded to follow a count of workers, as in "2 without the
// minimum stake".
type refusal string

const (
	uninvited refusal = "without an invitation, which the job asks for"
	drained   refusal = "drained by the operator"
	paused    refusal = "paused by a limit on their GPUs"
	unstaked  refusal = "without the minimum stake"
	tooCheap  refusal = "asking a higher price"
	tooLarge  refusal = "without the memory for it"
)

// takes reports whether the peer accepts tasks of a job.
func (s *session) takes(jobID string) bool { return s.refusals[jobID] == "" }

// objection says why a peer would not take a job even if it had no other job. It returns "" if the peer would take it.
func (s *session) objection(j *Job) refusal {
	switch {
	case !s.maySee(j):
		return uninvited
	case s.record.GetDrained():
		return drained
	case s.paused != "":
		return paused
	case s.missingStake > 0:
		return unstaked
	case j.Price < s.minPrice:
		return tooCheap
	case s.memoryBytes > 0 && j.PeerBytes > s.memoryBytes:
		return tooLarge
	}
	return ""
}

// consider works out which jobs a peer refuses, so that the peer is never sent a model that it cannot hold. The peer's
// memory goes first to the jobs that it has begun, and then to the oldest jobs that have enough workers to run.
func (s *session) consider(jobs []*Job, canRun map[*Job]bool) {
	s.refusals = map[string]refusal{}
	room := cmp.Or(s.memoryBytes, math.MaxUint64)
	for _, begun := range []bool{true, false} {
		for _, j := range jobs {
			switch why := s.objection(j); {
			case s.given[j.ID] != begun:
			case why != "":
				s.refusals[j.ID] = why
			case j.PeerBytes > room:
				s.refusals[j.ID] = tooLarge
			case begun || canRun[j]:
				room -= j.PeerBytes
			}
		}
	}
}

// offer works out anew which jobs each peer takes. Call it after any change to the jobs or the peers.
func (f *Fleet) offer() {
	canRun := map[*Job]bool{}
	for _, j := range f.jobs {
		willing := 0
		for _, s := range f.sessions {
			if s.role == assayv1.Role_ROLE_WORKER && s.objection(j) == "" {
				willing++
			}
		}
		canRun[j] = willing >= j.MinWorkers
	}
	for _, s := range f.sessions {
		s.consider(f.jobs, canRun)
	}
	f.staffed.Notify()
}
