package fleet

import (
	"cmp"
	"math"
)

// A refusal is why a peer takes no task of a job. It reads on from a number of workers.
type refusal string

const (
	drained  refusal = "drained by the operator"
	tooCheap refusal = "asking a higher price"
	tooLarge refusal = "without the memory for it"
)

func (s *session) takes(jobID string) bool { return s.refusals[jobID] == "" }

// consider declines for a peer the jobs that do not meet its terms, so that a model which it
// cannot hold is never sent. Jobs that it has begun come first, and then the oldest.
func (s *session) consider(jobs []*Job) {
	s.refusals = map[string]refusal{}
	room := cmp.Or(s.memoryBytes, math.MaxUint64)
	for _, begun := range []bool{true, false} {
		for _, j := range jobs {
			switch {
			case s.given[j.ID] != begun:
			case s.record.GetDrained():
				s.refusals[j.ID] = drained
			case j.Price < s.minPrice:
				s.refusals[j.ID] = tooCheap
			case j.PeerBytes > room:
				s.refusals[j.ID] = tooLarge
			default:
				room -= j.PeerBytes
			}
		}
	}
}

// offer has every peer consider the jobs as they now are.
func (f *Fleet) offer() {
	for _, s := range f.sessions {
		s.consider(f.jobs)
	}
	f.staffed.Notify()
}
