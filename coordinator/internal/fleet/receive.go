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
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func violation(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// receiveMessage reads one that is no chunk.
func (s *session) receiveMessage() (*assayv1.WorkRequest, error) {
	m := new(assayv1.WorkRequest)
	bounded := chunk.Bounded{Message: m, MaxBytes: protocol.MaxWorkMessageBytes}
	err := s.stream.RecvMsg(&bounded)
	if bounded.Exceeded {
		err = violation("got something other than a message of at most %d bytes, where no chunk is due", bounded.MaxBytes)
	}
	return m, err
}

// receiveAnswer reads a heartbeat, a reply, or the answer to the peer's oldest ticket. An error ends the stream.
func (s *session) receiveAnswer() error {
	m, err := s.receiveMessage()
	if err != nil {
		return err
	} else if m.GetGoodbye() != nil {
		return errGoodbye
	} else if beat := m.GetHeartbeat(); beat != nil {
		return s.hear(beat)
	} else if reply := m.GetReply(); reply != nil {
		return s.receiveReply(reply)
	}
	f, number := s.fleet, max(m.GetResult().GetTicket(), m.GetDecline().GetTicket())
	var t *ticket
	answer := schedule.Declined
	f.mu.Lock()
	if len(s.tickets) > 0 && s.tickets[0].number == number && s.tickets[0].model != nil {
		t = s.tickets[0]
		s.tickets, s.lagging = slices.Delete(s.tickets, 0, 1), s.lagging && t.reply == nil
		if s.excuses(t, m) {
			answer = schedule.Returned
		}
	}
	f.mu.Unlock()
	if t == nil {
		return violation("got something other than the answer to the oldest assignment, such as a result for a task that was not assigned")
	}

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

// excuses acts on any sign in an answer that the peer's relay has failed it, or that it lacks the model. It
// reports whether that is why it declines. It needs the fleet's lock.
func (s *session) excuses(t *ticket, m *assayv1.WorkRequest) bool {
	if r := m.GetResult(); t.relayed && r.GetSize() > 0 && !r.GetHeld() && !t.order.bucket.closed {
		s.bypassRelay("it did not take a gradient")
	}
	if !m.GetDecline().GetModelLost() || !t.model.indirect {
		return false
	} else if t.model.lost.Store(true); t.model.relayed {
		s.bypassRelay("it did not pass on a model")
	}
	return true
}

// tagged adds to a claim the tag that answers a challenge.
func (s *session) tagged(c audit.Receipt, order *Task, challenge codec.Challenge, m *assayv1.Tag) (audit.Receipt, error) {
	tag, signed := jobproto.TagFrom(m, s.key, s.fleet.config.ClusterID, order.ID, c.Hash)
	if !signed || tag.Challenge != challenge {
		return c, errors.New("none was signed for the challenge")
	}
	c.Tag, c.TagSignature = tag, m.GetSignature()
	return c, nil
}

func (s *session) receiveResult(t *ticket, r *assayv1.WorkRequest_Result) (schedule.Answer, error) {
	order := t.order
	hash, err := blob.HashFrom(r.GetUpdateHash())
	if err != nil || !s.key.Signed(identity.Receipt(s.fleet.config.ClusterID, order.ID, hash), r.GetSignature()) {
		return schedule.Failed, violation("result.signature: is no receipt for this task")
	}
	claim := audit.Receipt{Digest: audit.Digest{Hash: hash}, Peer: s.id, Role: s.role, Key: s.key, Signature: r.GetSignature()}
	if t.challenge != nil {
		if claim, err = s.tagged(claim, order, *t.challenge, r.GetTag()); err != nil {
			return schedule.Failed, violation("result.tag: %v", err)
		}
	}
	if t.reply != nil {
		t.reply <- claim
		return schedule.Delivered, nil
	} else if r.GetHeld() {
		return s.receiveTail(t, claim, r.GetSize())
	}

	// The receipt counts even if what follows it is broken, so it is passed on first.
	u := upload{session: s, order: order, hash: hash, size: r.GetSize()}
	answer := order.Receive(Result{Receipt: claim, Issue: t.issue, Upload: u.read})
	if !u.begun {
		u.receive(false)
	}
	return answer, u.broken
}

func (s *session) receiveTail(t *ticket, claim audit.Receipt, size uint64) (schedule.Answer, error) {
	job := t.order.Job
	if !t.relayed || size != 4*uint64(job.UpdateSize(t.order.Task)-job.GradientWords()) {
		return schedule.Failed, violation("result.held: needs a pass, and the size of the update's tail")
	}
	held := &HeldUpdate{Tail: make([]float32, size/4), session: s, ticket: t, claim: claim}
	if _, err := s.receiveChunks(job, held.Tail, int(size), func() {}); err != nil {
		return schedule.Failed, err
	}
	return t.order.Receive(Result{Receipt: claim, Issue: t.issue, Held: held}), nil
}

// An upload is the chunks that follow a result.
type upload struct {
	*session
	order  *Task
	hash   blob.Hash
	size   uint64
	begun  bool
	broken error // why the stream cannot go on
}

var errOtherHash = errors.New("the update does not have the hash that was signed")

func (u *upload) read() (training.Update, error) {
	update, hash := u.receive(true)
	if u.broken != nil {
		return nil, u.broken
	}
	if hash != u.hash {
		return nil, errOtherHash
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
	hash, u.broken = u.receiveChunks(job, update, int(u.size), func() {})
	return update, hash
}

// receiveChunks reads so many bytes into dst, or if that is empty, discards them. An error ends the stream.
func (s *session) receiveChunks(job *Job, dst []float32, size int, progress func()) (blob.Hash, error) {
	chunks := 0
	hash, err := chunk.Receive(codec.Bytes(dst), size, func(piece any) error {
		if chunks++; chunks*chunk.Size < size+chunk.Size { // more would be a trickle of small ones
			defer progress()
		}
		return s.unstalled(func() error { return s.stream.RecvMsg(piece) })
	})
	if err == nil {
		job.BytesUp.Add(uint64(size))
	}
	if _, isStatus := status.FromError(err); !isStatus && !errors.Is(err, io.EOF) {
		err = violation("%v", err)
	}
	return hash, err
}
