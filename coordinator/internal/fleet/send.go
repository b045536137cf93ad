package fleet

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A sender writes one stream. It mirrors what the peer keeps, so that a model goes to
// it once however many tasks use it.
type sender struct {
	*session
	models map[string]*delivery // by the id of each job that the peer has been briefed on
}

// A delivery is one sending of a model to one peer.
type delivery struct {
	hash blob.Hash
	// One that came through a relay, or as changes, can be lost.
	relayed, indirect bool
	lost              atomic.Bool
}

func (s *session) sendLoop() error {
	out := sender{s, map[string]*delivery{}}
	heartbeat := time.NewTicker(protocol.NoticeInterval)
	defer heartbeat.Stop()
	for err := out.notice(); ; {
		queued := s.queued.Next()
		s.fleet.mu.Lock()
		unsent := s.unsent
		s.unsent = nil
		s.fleet.mu.Unlock()
		for i := 0; i < len(unsent) && err == nil; i++ {
			err = unsent[i](out)
		}
		if err != nil {
			return err
		}
		select {
		case <-queued:
		case <-heartbeat.C:
			err = out.notice()
		case <-s.ctx.Done():
			return nil
		}
	}
}

func (s sender) send(m any) error {
	return s.unstalled(func() error { return s.stream.SendMsg(m) })
}

// notice tells the peer how things stand, and which jobs it can forget.
func (s sender) notice() error {
	var messages []*assayv1.WorkResponse
	s.fleet.mu.Lock()
	for id := range s.models {
		if s.fleet.job(id) == nil {
			delete(s.models, id)
			delete(s.given, id)
			messages = append(messages, &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Forget_{Forget: &assayv1.WorkResponse_Forget{JobId: id}}})
		}
	}
	s.unstock()
	notice := &assayv1.WorkResponse_Notice{Status: s.fleet.activity(s.session)}
	s.fleet.mu.Unlock()
	for _, m := range append(messages, &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Notice_{Notice: notice}}) {
		if err := s.send(m); err != nil {
			return err
		}
	}
	return nil
}

func (s sender) sendTicket(t *ticket) error {
	job, weights := t.order.Job, t.order.Weights
	held, briefed := s.models[job.ID]
	if !briefed {
		// The memory for this job may be that of one which has just ended.
		if err := s.notice(); err != nil {
			return err
		}
		brief := &assayv1.WorkResponse_Brief{JobId: job.ID, Spec: job.Spec}
		if err := s.send(&assayv1.WorkResponse{Message: &assayv1.WorkResponse_Brief_{Brief: brief}}); err != nil {
			return err
		}
	}
	if !briefed || held.hash != weights.Hash || held.lost.Load() {
		if err := s.sendModel(job, weights, cmp.Or(held, new(delivery))); err != nil {
			return err
		}
	}
	a := &assayv1.WorkResponse_Assignment{Ticket: t.number, Task: jobproto.TaskMessage(job.ID, t.order.Task, weights.Hash), HashOnly: t.reply != nil}
	s.fleet.mu.Lock()
	if t.challenge != nil {
		a.Challenge = t.challenge[:]
	} else if !a.GetHashOnly() {
		a.Pass = t.order.passFor(s.session)
	}
	t.model, t.relayed = s.models[job.ID], a.GetPass() != nil
	s.fleet.mu.Unlock()
	return s.send(&assayv1.WorkResponse{Message: &assayv1.WorkResponse_Assignment_{Assignment: a}})
}

func (s sender) sendModel(job *Job, weights *Weights, last *delivery) error {
	content, header := weights.whole(), &assayv1.WorkResponse_Model{JobId: job.ID, Hash: weights.Hash.Bytes(), Round: uint32(weights.round)}
	if !last.lost.Load() {
		content = weights.shipmentFrom(last.hash)
		s.fleet.mu.Lock()
		if relay := s.relayFor(job); relay != nil && content.size() > 0 {
			header.Pass = relay.stock(job, content)
		}
		s.fleet.mu.Unlock()
	}
	header.Form, header.Size = content.form, content.size()
	relayed, m := header.GetPass() != nil, &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Model_{Model: header}}
	if s.models[job.ID] = (&delivery{hash: weights.Hash, relayed: relayed, indirect: relayed || content.form != assayv1.ModelForm_MODEL_FORM_WHOLE}); relayed {
		return s.send(m)
	}
	return s.ship(job, m, content)
}

// ship sends a shipment after its header.
func (s sender) ship(job *Job, header *assayv1.WorkResponse, content shipment) error {
	data, err := content.bytes()
	if err != nil {
		return err
	} else if err := s.send(header); err != nil {
		return err
	}
	if s.role != assayv1.Role_ROLE_VERIFIER {
		job.BytesDown.Add(uint64(len(data)))
	}
	return chunk.Lend(data).Send(s.send)
}
