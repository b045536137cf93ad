package fleet

import (
	"time"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/chunk"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/codec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A sender writes one stream. It mirrors what the peer keeps, so that a model goes to
// it once however many tasks use it.
type sender struct {
	*session
	models map[string]blob.Hash // by the id of each job that the peer has been briefed on
}

func (s *session) sendLoop() error {
	out := sender{s, map[string]blob.Hash{}}
	heartbeat := time.NewTicker(client.NoticeInterval)
	defer heartbeat.Stop()
	for err := out.notice(); ; {
		queued := s.queued.Next()
		s.fleet.mu.Lock()
		unsent := s.unsent
		s.unsent = nil
		s.fleet.mu.Unlock()
		for i := 0; i < len(unsent) && err == nil; i++ {
			err = out.assign(unsent[i])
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
	notice := &assayv1.WorkResponse_Notice{Status: s.fleet.activity(s.session)}
	s.fleet.mu.Unlock()
	for _, m := range append(messages, &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Notice_{Notice: notice}}) {
		if err := s.send(m); err != nil {
			return err
		}
	}
	return nil
}

func (s sender) assign(t *ticket) error {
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
	if held != weights.Hash {
		if err := s.sendModel(job, weights); err != nil {
			return err
		}
	}
	return s.send(&assayv1.WorkResponse{Message: &assayv1.WorkResponse_Assignment_{Assignment: &assayv1.WorkResponse_Assignment{
		Ticket: t.number, Task: job.TaskMessage(t.order.Task, weights.Hash), HashOnly: t.reply != nil,
	}}})
}

func (s sender) sendModel(job *Job, weights *Weights) error {
	values, err := weights.Values()
	if err != nil {
		return err
	}
	data := codec.Bytes(values)
	header := &assayv1.WorkResponse_Model{JobId: job.ID, Hash: weights.Hash.Bytes(), Size: uint64(len(data))}
	if err := s.send(&assayv1.WorkResponse{Message: &assayv1.WorkResponse_Model_{Model: header}}); err != nil {
		return err
	}
	s.models[job.ID] = weights.Hash
	if s.role == assayv1.Role_ROLE_WORKER {
		job.BytesDown.Add(uint64(len(data)))
	}
	return chunk.Lend(data).Send(s.send) // weights never change
}
