package fleet

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxRequests is how many a peer may leave unanswered.
const maxRequests = 1 << 14

var (
	// ErrUnwanted is what comes of a request whose context has ended.
	ErrUnwanted = errors.New("it is no longer wanted")

	errSilent = errors.New("it has fallen silent")
	errGone   = errors.New("it has left")
	errLacks  = errors.New("it does not have it")
)

func giveUp() error { return errSilent }

// A request asks a peer for a tag, an update or a sum. Unlike a ticket, it is answered out of turn.
type request struct {
	*session
	number uint64
	// So many words may follow the reply, and are the start of an update of this size.
	job         *Job
	words, size int

	unwanted atomic.Bool
	done     chan struct{} // closed once these are set:
	tag      *assayv1.Tag
	update   training.Update
	hash     blob.Hash
}

// request needs the fleet's lock.
func (s *session) request(order *Task, words int, message func(number uint64) *assayv1.WorkResponse) *request {
	r := &request{session: s, number: s.fleet.nextNumber(), job: order.Job, words: words, size: order.Job.UpdateSize(order.Task), done: make(chan struct{})}
	if s.requests[r.number] = r; len(s.requests) > maxRequests {
		s.end(violation("%d requests are unanswered", maxRequests))
	}
	s.tell(message(r.number))
	return r
}

func (s *session) receiveReply(m *assayv1.WorkRequest_Reply) (err error) {
	s.fleet.mu.Lock()
	r := s.requests[m.GetTicket()]
	delete(s.requests, m.GetTicket())
	s.fleet.mu.Unlock()
	if r == nil || m.GetSize() != 0 && m.GetSize() != 4*uint64(r.words) {
		return violation("got a reply that fits no request")
	}
	if r.tag = m.GetTag(); m.GetSize() > 0 {
		progress := func() {}
		if !r.unwanted.Load() {
			r.update, progress = r.job.newUpdate(r.size)[:r.words], s.replying.Notify
		}
		if r.hash, err = s.receiveChunks(r.job, r.update, int(m.GetSize()), progress); err != nil {
			return err
		}
	}
	close(r.done)
	return nil
}

// await waits for the reply. Whenever neither it nor one ahead of it has got on within the patience, silent
// says whether to give up.
func (r *request) await(ctx context.Context, patience time.Duration, silent func() error) error {
	defer r.unwanted.Store(true)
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
