package fleet

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A sender writes to one peer's stream. It tracks which weights the peer holds, so that they are sent once however many
// tasks use them.
type sender struct {
	*session
	// models has the weights that the peer was last sent, by the id of each job that it has been briefed on.
	models map[string]*sentModel
}

// A sentModel records one sending of a job's weights to one peer.
type sentModel struct {
	hash blob.Hash
	// relayed is set if the weights went through a relay, and indirect if they went through a relay or as model deltas.
	// Only then may the peer report that it has lost them, which sets lost.
	relayed, indirect bool
	lost              atomic.Bool
}

// sendLoop writes the queued messages to the peer's stream, and a notice at regular intervals, until the session ends.
func (s *session) sendLoop() error {
	out := sender{s, map[string]*sentModel{}}
	heartbeat := time.NewTicker(protocol.NoticeInterval)
	defer heartbeat.Stop()
	for err := out.notice(); ; {
		queued := s.queued.Next()
		s.fleet.mu.Lock()
		unsent := s.unsent
		s.unsent = nil
		s.fleet.mu.Unlock()
		for _, next := range unsent {
			if err == nil {
				err = next.write(out)
			}
			next.done()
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

// send writes one message to the stream, and ends the session if the write stalls.
func (s sender) send(m any) error {
	return s.withStallTimeout(func() error { return s.stream.SendMsg(m) })
}

// notice sends the peer its status, and tells it to forget the jobs that have closed.
func (s sender) notice() error {
	var messages []*assayv1.WorkResponse
	s.fleet.mu.Lock()
	for id := range s.models {
		if s.fleet.job(id) == nil {
			delete(s.models, id)
			delete(s.given, id)
			messages = append(messages, forgetMessage(id))
		}
	}
	s.dropClosedParcels()
	notice := new(assayv1.WorkResponse_Notice)
	notice.Activity, notice.Status = s.fleet.activity(s.session)
	s.fleet.mu.Unlock()
	for _, m := range append(messages, &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Notice_{Notice: notice}}) {
		if err := s.send(m); err != nil {
			return err
		}
	}
	return nil
}

// forgetMessage returns the message that tells a peer to free what it keeps for a job.
func forgetMessage(jobID string) *assayv1.WorkResponse {
	forget := &assayv1.WorkResponse_Forget{JobId: jobID}
	return &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Forget_{Forget: forget}}
}

// sendAssignment sends an assignment, after the job's brief and the task's weights if the peer lacks them.
func (s sender) sendAssignment(a *assignment) error {
	job, weights := a.task.Job, a.task.Weights
	direct := a.question != nil || a.task.Assigned(s.id, a.invited)
	held, briefed := s.models[job.ID]
	if !briefed {
		// The peer may need the memory of a job that has just ended, so it is first told to forget that job.
		if err := s.notice(); err != nil {
			return err
		}
		brief := &assayv1.WorkResponse_Brief{JobId: job.ID, Spec: job.Spec}
		if err := s.send(&assayv1.WorkResponse{Message: &assayv1.WorkResponse_Brief_{Brief: brief}}); err != nil {
			return err
		}
	}
	if !briefed || held.hash != weights.Hash || held.lost.Load() {
		if err := s.sendModel(job, weights, cmp.Or(held, new(sentModel))); err != nil {
			return err
		}
	}
	message := &assayv1.WorkResponse_Assignment{
		Ticket: a.number, Task: jobproto.TaskMessage(job.ID, a.task.Task, weights.Hash), HashOnly: a.question != nil,
	}
	s.fleet.mu.Lock()
	if c := a.challenge(); c != nil {
		message.Challenge = c[:]
	} else if !direct {
		message.Pass = a.task.passFor(s.session)
	}
	a.model, a.relayed = s.models[job.ID], message.GetPass() != nil
	s.fleet.mu.Unlock()
	return s.send(&assayv1.WorkResponse{Message: &assayv1.WorkResponse_Assignment_{Assignment: message}})
}

// sendModel sends a job's weights to the peer, as model deltas and through the peer's relay where it can. If the peer
// has lost the last weights that it was sent, it gets the whole weights directly.
func (s sender) sendModel(job *Job, weights *Weights, last *sentModel) error {
	content := weights.whole()
	header := &assayv1.WorkResponse_Model{JobId: job.ID, Hash: weights.Hash.Bytes(), Round: uint32(weights.round)}
	if !last.lost.Load() {
		// A peer may lack the chunks from which a pretrained model's initial weights come, so it never starts there.
		if smallest := weights.transferFrom(last.hash); job.Model.Pretrained == nil ||
			smallest.form != assayv1.ModelForm_MODEL_FORM_CHANGES_TO_FIRST {
			content = smallest
		}
		s.fleet.mu.Lock()
		if relay := s.relayFor(job); relay != nil && content.size() > 0 {
			header.Pass = relay.storeParcel(job, content)
		}
		s.fleet.mu.Unlock()
	}
	header.Form, header.Size = content.form, content.size()
	relayed, m := header.GetPass() != nil, &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Model_{Model: header}}
	indirect := relayed || content.form != assayv1.ModelForm_MODEL_FORM_WHOLE
	s.models[job.ID] = &sentModel{hash: weights.Hash, relayed: relayed, indirect: indirect}
	if relayed {
		return s.send(m)
	}
	return s.sendTransfer(job, m, content)
}

// sendTransfer sends a header, and then the content of a model transfer in chunks.
func (s sender) sendTransfer(job *Job, header *assayv1.WorkResponse, content modelTransfer) error {
	if err := s.send(header); err != nil {
		return err
	}
	if s.role != assayv1.Role_ROLE_VERIFIER {
		job.BytesDown.Add(content.size())
	}
	for _, part := range content.parts() {
		if err := part.Send(s.send); err != nil {
			return err
		}
	}
	return nil
}
