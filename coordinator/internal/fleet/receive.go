package fleet

import (
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/chunk"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/codec"
	"github.com/assay/assay/internal/identity"
	"github.com/assay/assay/internal/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func violation(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// receiveMessage reads one that is no chunk.
func (s *session) receiveMessage() (*assayv1.WorkRequest, error) {
	m := new(assayv1.WorkRequest)
	bounded := chunk.Bounded{Message: m, MaxBytes: client.MaxWorkMessageBytes}
	err := s.stream.RecvMsg(&bounded)
	if bounded.Exceeded {
		err = violation("got something other than a message of at most %d bytes, where no chunk is due", bounded.MaxBytes)
	}
	return m, err
}

// receiveAnswer reads a heartbeat, or the answer to the peer's oldest ticket. An error ends the stream.
func (s *session) receiveAnswer() error {
	m, err := s.receiveMessage()
	if err != nil {
		return err
	} else if m.GetGoodbye() != nil {
		return errGoodbye
	} else if beat := m.GetHeartbeat(); beat != nil {
		return s.hear(beat)
	}
	f, number := s.fleet, max(m.GetResult().GetTicket(), m.GetDecline().GetTicket())
	var t *ticket
	f.mu.Lock()
	if len(s.tickets) > 0 && s.tickets[0].number == number {
		t = s.tickets[0]
		s.tickets, s.lagging = slices.Delete(s.tickets, 0, 1), s.lagging && t.reply == nil
	}
	f.mu.Unlock()
	if t == nil {
		return violation("got something other than the answer to the oldest assignment, such as a result for a task that was not assigned")
	}

	answer := schedule.Declined
	if decline := m.GetDecline(); decline != nil {
		f.config.Log.Warn("peer declined a task", "peer", s.id, "job", t.order.Job.ID, "reason", Printable(decline.GetReason()))
	} else {
		answer, err = s.receiveResult(t, m.GetResult())
	}
	if t.reply != nil {
		close(t.reply)
		<-s.asking
		return err
	}
	f.change(func() {
		if f.sessions[s.id] == s {
			f.board.Answered(s.id, answer, time.Now())
		}
	})
	return err
}

func (s *session) receiveResult(t *ticket, r *assayv1.WorkRequest_Result) (schedule.Answer, error) {
	order := t.order
	hash, err := blob.HashFrom(r.GetUpdateHash())
	if err != nil || !s.key.Signed(identity.Receipt(s.fleet.config.ClusterID, order.ID, hash), r.GetSignature()) {
		return schedule.Failed, violation("result.signature: is no receipt for this task")
	}
	claim := audit.Claim{Peer: s.id, Role: s.role, Key: s.key, Hash: hash, Signature: r.GetSignature()}
	if t.reply != nil {
		t.reply <- claim
		return schedule.Delivered, nil
	}

	// The receipt counts even if what follows it is broken, so it is passed on first.
	u := upload{session: s, order: order, hash: hash, size: r.GetSize()}
	answer := order.Receive(Submission{claim, t.issue, u.read})
	if !u.begun {
		u.receive(false)
	}
	return answer, u.broken
}

// An upload is the chunks that follow a result.
type upload struct {
	*session
	order  *Order
	hash   blob.Hash
	size   uint64
	begun  bool
	broken error // why the stream cannot go on
}

func (u *upload) read() (training.Update, error) {
	update, hash := u.receive(true)
	if u.broken != nil {
		return nil, u.broken
	}
	if hash != u.hash {
		return nil, errors.New("the update does not have the hash that was signed")
	}
	return update, nil
}

func (u *upload) receive(keep bool) (update training.Update, hash blob.Hash) {
	u.begun = true
	job := u.order.Job
	if want := 4 * uint64(job.UpdateSize(u.order.Task)); u.size != want && u.size != 0 {
		u.broken = violation("result.size: is %d, and this task's update has %d bytes", u.size, want)
		return nil, hash
	}
	if keep {
		update = job.newUpdate(int(u.size / 4))
	}
	hash, u.broken = chunk.Receive(codec.Bytes(update), int(u.size), func(piece any) error {
		return u.unstalled(func() error { return u.stream.RecvMsg(piece) })
	})
	if u.broken == nil {
		job.BytesUp.Add(u.size)
	}
	if _, isStatus := status.FromError(u.broken); !isStatus && !errors.Is(u.broken, io.EOF) {
		u.broken = violation("%v", u.broken)
	}
	return update, hash
}
