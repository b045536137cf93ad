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

// A result is an update that the peer signs.
type result struct {
	job        *job
	plan       *training.Job
	update     training.Update
	of         *assayv1.Task
	task, hash blob.Hash
}

func (c *conversation) tag(r result, challenge []byte) *assayv1.Tag {
	if len(challenge) != len(codec.Challenge{}) {
		return nil
	}
	m := jobproto.TagMessage(r.plan.Tag(r.update, codec.Challenge(challenge)))
	m.Signature = c.key.Sign(identity.Tag(c.clusterID, r.task, r.hash, m.GetChallenge(), m.GetProduct(), m.GetTailHash()))
	return m
}

// hold gives a gradient to the relay if it can. It then keeps the update, for the leader will want its tag,
// and may want all of it.
func (c *conversation) hold(ctx context.Context, a *assayv1.WorkResponse_Assignment, r result) bool {
	if a.GetPass() == nil || len(r.update) == 0 || c.seats.closed.Load() { // one that is leaving will not be there to ask
		return false
	} else if err := c.relay.put(ctx, a.GetPass(), codec.Bytes(r.plan.Gradient(r.update))); err != nil {
		c.log.Debug("uploading directly", "error", err)
		return false
	}
	c.holding.Lock()
	defer c.holding.Unlock()
	c.held[a.GetTicket()] = r
	return true
}

// release drops a job's held updates, but for those of the same round and model as a task.
func (c *conversation) release(j *job, but *assayv1.Task) {
	c.holding.Lock()
	defer c.holding.Unlock()
	maps.DeleteFunc(c.held, func(_ uint64, r result) bool {
		return r.job == j && (r.of.GetRound() != but.GetRound() || !bytes.Equal(r.of.GetModelHash(), but.GetModelHash()))
	})
}

func (c *conversation) recall(m *assayv1.WorkResponse_Recall) error {
	c.holding.Lock()
	r, found := c.held[m.GetAssignment()]
	c.holding.Unlock()
	reply, data := &assayv1.WorkRequest_Reply{Ticket: m.GetTicket()}, chunk.Lend(nil)
	if found && m.GetChallenge() != nil {
		reply.Tag = c.tag(r, m.GetChallenge())
	} else if found {
		reply.Size, data = 4*uint64(len(r.update)), chunk.Lend(codec.Bytes(r.update))
	}
	return c.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Reply_{Reply: reply}}, data)
}
