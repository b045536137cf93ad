package fleet

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A refusal is why a peer takes no task of a job. Its text is worded to follow a count of workers, as in "2 without the
// minimum stake".
type refusal string

const (
	uninvited refusal = "without an invitation, which the job asks for"
	dismissed refusal = "shut out of the job, since a referee got another result"
	drained   refusal = "drained by the operator"
	paused    refusal = "paused by a limit on their GPUs"
	unstaked  refusal = "without the minimum stake"
	tooCheap  refusal = "asking a higher price"
	tooLarge  refusal = "without the memory for it"

	unasked    refusal = "not yet asked to fetch the base"
	loading    refusal = "still fetching or checking the base"
	noRoom     refusal = "without the disk for the base"
	loadFailed refusal = "that failed to load the base"
)

// takes reports whether the peer accepts tasks of a job.
func (s *session) takes(jobID string) bool { return s.refusals[jobID] == "" }

// objection says why a peer would not take a job even if it had no other job. It returns "" if the peer would take it.
func (s *session) objection(j *Job) refusal {
	switch {
	case !s.maySee(j):
		return uninvited
	case slices.Contains(j.shutOut, s.id):
		return dismissed
	case s.record.GetDrained():
		return drained
	case s.paused != "":
		return paused
	case s.missingStake > 0:
		return unstaked
	case j.Price < s.minPrice:
		return tooCheap
	case s.memoryBytes > 0 && s.memoryFor(j, nil) > s.memoryBytes:
		return tooLarge
	}
	return ""
}

// memoryFor returns the bytes that a job takes on each of a peer's machines, which share one copy of a base. The bases
// in counted take no more memory, since other jobs have brought them.
func (s *session) memoryFor(j *Job, counted map[blob.Hash]bool) uint64 {
	if j.Base == nil || counted[j.Base.Hash] {
		return j.PeerBytes
	}
	return j.PeerBytes + j.Base.Bytes/uint64(s.concurrency)
}

// hasBegun reports whether a peer has had a task of a job, or has or is getting the job's base.
func (s *session) hasBegun(j *Job) bool {
	why := s.baseRefusal(j)
	return s.given[j.ID] || j.Base != nil && (why == "" || why == loading)
}

// consider works out which jobs a peer refuses, so that the peer is never sent a model that it cannot hold. The peer's
// memory goes first to the jobs that it has begun, and then to the oldest jobs that have enough workers to run.
func (s *session) consider(jobs []*Job, canRun map[*Job]bool) {
	s.refusals = map[string]refusal{}
	room, bases := cmp.Or(s.memoryBytes, math.MaxUint64), map[blob.Hash]bool{}
	for _, begun := range []bool{true, false} {
		for _, j := range jobs {
			if s.hasBegun(j) != begun {
				continue
			}
			why, need := s.objection(j), s.memoryFor(j, bases)
			if why == "" && need > room {
				why = tooLarge
			}
			why = cmp.Or(why, s.baseRefusal(j))
			if why != "" {
				s.refusals[j.ID] = why
			}
			if (why == "" || why == unasked || why == loading) && (begun || canRun[j]) {
				room -= need
				if j.Base != nil {
					bases[j.Base.Hash] = true
				}
			}
		}
	}
}

// offer works out anew which jobs each peer takes, and has peers load the bases of the jobs that have enough willing
// workers. Call it after any change to the jobs or the peers.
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
	considerAll := func() {
		for _, s := range f.sessions {
			s.consider(f.jobs, canRun)
		}
	}
	considerAll()
	for _, j := range f.jobs {
		if j.Base != nil && canRun[j] && f.askToLoad(j, time.Now()) {
			considerAll()
		}
	}
	f.staffed.Notify()
}
