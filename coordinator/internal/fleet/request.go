package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/assay/assay/coordinator/internal/tensors"
	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxRequests is how many requests a peer may leave unanswered before its stream is ended.
const maxRequests = 1 << 14

var (
	// ErrUnwanted means that the context of a request to a peer ended before the reply came.
	ErrUnwanted = errors.New("the peer's reply is no longer wanted")

	errSilent = errors.New("the peer has fallen silent")
	errGone   = errors.New("the peer left before it replied")
)

// giveUp makes await stop waiting for a reply, with errSilent, as soon as the peer falls silent.
func giveUp() error { return errSilent }

// A request asks a peer for a tag, an update or a relay's sum. Unlike assignments, requests may be answered in any
// order.
type request struct {
	*session
	number uint64
	// words is how many 32-bit values may follow the reply. They are the start of an update of size values.
	job         *Job
	words, size int

	done chan struct{} // closed once the reply has come
	tag  *assayv1.Tag
	hash blob.Hash
	// The fleet's lock guards these fields. update is nil unless chunks have come, and nobody has taken them.
	unwanted bool
	update   *tensors.Tensor
}

// request queues the message that asks the peer for a tag, an update or a sum. The caller holds the fleet's lock.
func (s *session) request(task *Task, words int, message func(number uint64) *assayv1.WorkResponse) *request {
	r := &request{
		session: s, number: s.fleet.nextNumber(), done: make(chan struct{}),
		job: task.Job, words: words, size: task.Job.UpdateSize(task.Task),
	}
	s.requests[r.number] = r
	if len(s.requests) > maxRequests {
		s.end(violation("%d requests are unanswered", maxRequests))
	}
	s.tell(message(r.number))
	return r
}

// receiveReply reads the peer's reply to a request, with any chunks that follow it, and wakes the request's caller.
func (s *session) receiveReply(m *assayv1.WorkRequest_Reply) (err error) {
	s.fleet.mu.Lock()
	r := s.requests[m.GetTicket()]
	delete(s.requests, m.GetTicket())
	wanted := r != nil && !r.unwanted
	s.fleet.mu.Unlock()
	if r == nil || m.GetSize() != 0 && m.GetSize() != 4*uint64(r.words) {
		return violation("got a reply that fits no request")
	}
	r.tag = m.GetTag()
	if m.GetSize() > 0 && !wanted {
		_, err = s.receiveChunks(r.job, int(m.GetSize()), func() {}, discard)
	} else if m.GetSize() > 0 {
		update := r.job.Shelf.Create(r.size)
		r.hash, err = s.receiveChunks(r.job, int(m.GetSize()), s.replying.Notify, update.Receive)
		s.fleet.mu.Lock()
		r.update = update
		if r.unwanted || err != nil {
			r.forget()
		}
		s.fleet.mu.Unlock()
	}
	if err == nil {
		close(r.done)
	}
	return err
}

// forget drops the reply to a request, whenever that comes. The caller holds the fleet's lock.
func (r *request) forget() {
	r.unwanted = true
	if r.update != nil {
		r.update.Release()
		r.update = nil
	}
}

// await waits for the reply to a request. Each time that the peer makes no progress on any reply for as long as
// patience, await calls silent, and gives up if that returns an error. The caller gets a reference to the update that
// came with the reply, if one did.
func (r *request) await(
	ctx context.Context, patience time.Duration, silent func() error,
) (update *tensors.Tensor, err error) {
	err = r.wait(ctx, patience, silent)
	r.fleet.mu.Lock()
	defer r.fleet.mu.Unlock()
	if err == nil {
		update, r.update = r.update, nil
	}
	r.forget()
	return update, err
}

func (r *request) wait(ctx context.Context, patience time.Duration, silent func() error) error {
	for {
		select {
		case <-r.done:
			return nil
		case <-r.replying.Next():
		case <-time.After(patience):
			if err := silent(); err != nil {
				return err
			}
		case <-r.ctx.Done():
			return errGone
		case <-ctx.Done():
			return ErrUnwanted
		}
	}
}
