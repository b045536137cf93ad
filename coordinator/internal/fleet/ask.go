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

// Ask has a random peer of this role compute an order, and return only the hash, and the tag for any
// challenge. The peer learns nothing of who else computed it, or what they claimed.
//
// A peer that has no room in time is passed over, and so is one that is late, until it
// answers. Ask reports false
// when no peer is left, or ctx has ended.
func (f *Fleet) Ask(ctx context.Context, order *Task, challenge *codec.Challenge, role assayv1.Role, excluded []string) (audit.Receipt, bool) {
	excluded = slices.Clone(excluded)
	for ctx.Err() == nil {
		var candidates []*session
		f.mu.Lock()
		for id, s := range f.sessions {
			if s.role == role && !s.lagging && s.takes(order.Job.ID) && !slices.Contains(excluded, id) {
				candidates = append(candidates, s)
			}
		}
		if len(candidates) == 0 {
			f.mu.Unlock()
			break
		}
		s := candidates[rand.N(len(candidates))]
		patience := max(f.board.Patience(order.Job.ID), leastAskPatience)
		f.mu.Unlock()

		select {
		case s.asking <- struct{}{}:
			if claim, ok := s.ask(order, challenge, patience); ok {
				return claim, true
			}
		case <-time.After(patience):
		case <-s.ctx.Done():
		}
		excluded = append(excluded, s.id)
	}
	return audit.Receipt{}, false
}

func (s *session) ask(order *Task, challenge *codec.Challenge, patience time.Duration) (audit.Receipt, bool) {
	reply := make(chan audit.Receipt, 1)
	t := &ticket{order: order, reply: reply, challenge: challenge}
	s.fleet.change(func() { s.assign(t) })
	select {
	case claim, ok := <-reply:
		return claim, ok
	case <-time.After(patience):
		s.fleet.change(func() { s.lagging = s.lagging || slices.Contains(s.tickets, t) })
	case <-s.ctx.Done():
	}
	return audit.Receipt{}, false
}
