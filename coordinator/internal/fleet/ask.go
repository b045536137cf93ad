package fleet

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/internal/engine/codec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	askDepth         = 2 // how many audits a peer holds for each that it computes at once
	leastAskPatience = 2 * time.Second
)

// Ask has a random peer of this role recompute a task for an audit, and returns the peer's receipt. The peer sends only
// the update's hash, and its tag if there is a challenge. It learns nothing of who else computed the task, or of their
// results.
//
// A peer that has no room in time is passed over. So is a peer that is late, until it answers. Ask reports false when
// no peer is left, or when ctx has ended.
func (f *Fleet) Ask(
	ctx context.Context, task *Task, challenge *codec.Challenge, role assayv1.Role, excluded []string,
) (audit.Receipt, bool) {
	excluded = slices.Clone(excluded)
	for ctx.Err() == nil {
		var candidates []*session
		f.mu.Lock()
		for id, s := range f.sessions {
			if s.role == role && !s.lagging && s.takes(task.Job.ID) && !slices.Contains(excluded, id) {
				candidates = append(candidates, s)
			}
		}
		if len(candidates) == 0 {
			f.mu.Unlock()
			break
		}
		s := candidates[rand.N(len(candidates))]
		patience := max(f.board.Patience(task.Job.ID), leastAskPatience)
		f.mu.Unlock()

		select {
		case s.asking <- struct{}{}:
			if receipt, ok := s.ask(task, challenge, patience); ok {
				return receipt, true
			}
		case <-time.After(patience):
		case <-s.ctx.Done():
		}
		excluded = append(excluded, s.id)
	}
	return audit.Receipt{}, false
}

// ask assigns an audit to this peer and waits for the receipt. It reports false if the peer declines, leaves or is
// late.
func (s *session) ask(task *Task, challenge *codec.Challenge, patience time.Duration) (audit.Receipt, bool) {
	reply := make(chan audit.Receipt, 1)
	a := &assignment{task: task, reply: reply, challenge: challenge}
	s.fleet.change(func() { s.assign(a) })
	select {
	case receipt, ok := <-reply:
		return receipt, ok
	case <-time.After(patience):
		s.fleet.change(func() { s.lagging = s.lagging || slices.Contains(s.assignments, a) })
	case <-s.ctx.Done():
	}
	return audit.Receipt{}, false
}
