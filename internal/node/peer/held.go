package peer

import (
	"bytes"
	"context"
	"maps"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A computedUpdate is the update of one task, with all that the peer needs to sign a receipt or a tag for it.
type computedUpdate struct {
	job    *job
	plan   *training.Job
	task   *assayv1.Task
	taskID blob.Hash
	update training.Update
	hash   blob.Hash // the hash of update
}

// tag returns an update's signed tag for the leader's challenge, or nil if there is no valid challenge.
func (s *session) tag(u computedUpdate, challenge []byte) *assayv1.Tag {
	if len(challenge) != len(codec.Challenge{}) {
		return nil
	}
	m := jobproto.TagMessage(u.plan.Tag(u.update, codec.Challenge(challenge)))
	statement := identity.Tag(s.stream.clusterID, u.taskID, u.hash, m.GetChallenge(), m.GetProduct(), m.GetTailHash())
	m.Signature = s.key.Sign(statement)
	return m
}

// sendToRelay gives an update's gradient to the relay, if the assignment has a pass, and reports whether it did. The
// peer then holds the update, since the leader will ask for its tag and may ask for the whole update.
func (s *session) sendToRelay(ctx context.Context, a *assayv1.WorkResponse_Assignment, u computedUpdate) bool {
	// A peer that is leaving uploads directly, since it will not be there when the leader asks for the tag.
	if a.GetPass() == nil || len(u.update) == 0 || s.pool.closed.Load() {
		return false
	}
	if err := s.relay.putGradient(ctx, a.GetPass(), codec.Bytes(u.plan.Gradient(u.update))); err != nil {
		s.log.Debug("uploading directly", "error", err)
		return false
	}
	s.heldMu.Lock()
	defer s.heldMu.Unlock()
	s.held[a.GetTicket()] = u
	return true
}

// dropHeld forgets the updates that the peer holds for a job, except those that have the same round and weights as the
// task current. If current is nil, dropHeld forgets all of the job's updates.
func (s *session) dropHeld(j *job, current *assayv1.Task) {
	s.heldMu.Lock()
	defer s.heldMu.Unlock()
	maps.DeleteFunc(s.held, func(_ uint64, u computedUpdate) bool {
		sameWeights := bytes.Equal(u.task.GetModelHash(), current.GetModelHash())
		return u.job == j && (u.task.GetRound() != current.GetRound() || !sameWeights)
	})
}

// answerRecall sends the leader the tag of a held update, or the whole update if the recall has no challenge. The reply
// is empty if the peer no longer holds the update.
func (s *session) answerRecall(m *assayv1.WorkResponse_Recall) error {
	s.heldMu.Lock()
	u, found := s.held[m.GetAssignment()]
	s.heldMu.Unlock()
	reply, data := &assayv1.WorkRequest_Reply{Ticket: m.GetTicket()}, chunk.Lend(nil)
	if found && m.GetChallenge() != nil {
		reply.Tag = s.tag(u, m.GetChallenge())
	} else if found {
		reply.Size, data = 4*uint64(len(u.update)), chunk.Lend(codec.Bytes(u.update))
	}
	return s.stream.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Reply_{Reply: reply}}, data)
}
