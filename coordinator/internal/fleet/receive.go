package fleet

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/coordinator/internal/tensors"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// violation returns the error that ends the stream of a peer which has broken the protocol.
func violation(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// receiveMessage reads the peer's next message, which must not be a chunk of a tensor.
func (s *session) receiveMessage() (*assayv1.WorkRequest, error) {
	m := new(assayv1.WorkRequest)
	bounded := chunk.Bounded{Message: m, MaxBytes: protocol.MaxWorkMessageBytes}
	err := s.stream.RecvMsg(&bounded)
	if bounded.Exceeded {
		err = violation("got something other than a message of at most %d bytes, where no chunk is due",
			bounded.MaxBytes)
	}
	return m, err
}

// receiveAnswer reads a heartbeat, a reply to a request or to a load, or the answer to the peer's oldest assignment. An
// error ends the stream.
func (s *session) receiveAnswer() error {
	m, err := s.receiveMessage()
	if err != nil {
		return err
	} else if m.GetGoodbye() != nil {
		return errGoodbye
	} else if beat := m.GetHeartbeat(); beat != nil {
		return s.receiveHeartbeat(beat)
	} else if reply := m.GetReply(); reply != nil {
		return s.receiveReply(reply)
	} else if loaded := m.GetLoaded(); loaded != nil {
		return s.receiveLoaded(loaded)
	}
	f, number := s.fleet, max(m.GetResult().GetTicket(), m.GetDecline().GetTicket())
	var a *assignment
	answer := schedule.Declined
	f.mu.Lock()
	if len(s.assignments) > 0 && s.assignments[0].number == number && s.assignments[0].model != nil {
		a = s.assignments[0]
		s.assignments, s.answering = slices.Delete(s.assignments, 0, 1), a
		if s.excuses(a, m) {
			answer = schedule.Returned
		}
	}
	f.mu.Unlock()
	if a == nil {
		return violation("got something other than the answer to the oldest assignment, " +
			"such as a result for a task that was not assigned")
	}

	var receipt *audit.Receipt // that of an audit
	if decline := m.GetDecline(); decline != nil {
		f.config.Log.Warn("peer declined a task", "peer", s.id, "job", a.task.Job.ID,
			"reason", Printable(decline.GetReason()))
	} else if signed, refusal := s.receiptOf(a, m.GetResult()); refusal != nil {
		answer, err = schedule.Failed, refusal
	} else if a.question != nil {
		answer, receipt = schedule.Delivered, &signed
	} else {
		answer, err = s.receiveResult(a, signed, m.GetResult())
	}
	wanted := false
	f.change(func() {
		a.letGo()
		s.answering = nil
		if present := f.sessions[s.id] == s; present && a.question != nil {
			wanted = f.docket.Answered(s.id, answer, time.Now())
		} else if present {
			f.board.Answered(s.id, answer, time.Now())
		}
	})
	if wanted {
		a.question.answer(receipt)
	}
	return err
}

// excuses reports whether a peer declines an assignment only because it has lost the weights, which is not its fault.
// If the answer shows that the peer's relay has failed, the peer is sent around the relay. The caller holds the fleet's
// lock.
func (s *session) excuses(a *assignment, m *assayv1.WorkRequest) bool {
	if r := m.GetResult(); a.relayed && r.GetSize() > 0 && !r.GetHeld() && !a.task.bucket.closed {
		s.bypassRelay("it did not take a gradient")
	}
	if !m.GetDecline().GetModelLost() || !a.model.indirect {
		return false
	}
	a.model.lost.Store(true)
	if a.model.relayed {
		s.bypassRelay("it did not pass on a model")
	}
	return true
}

// tagged checks that the peer has signed a tag for this challenge, and returns the receipt with that tag added.
func (s *session) tagged(
	c audit.Receipt, task *Task, challenge codec.Challenge, m *assayv1.Tag,
) (audit.Receipt, error) {
	tag, signed := jobproto.TagFrom(m, s.key, s.fleet.config.ClusterID, task.ID, c.Hash)
	if !signed || tag.Challenge != challenge {
		return c, errors.New("the peer has signed no tag for the challenge")
	}
	c.Tag, c.TagSignature = tag, m.GetSignature()
	return c, nil
}

// receiptOf checks the signatures of a result, and returns its receipt.
func (s *session) receiptOf(a *assignment, r *assayv1.WorkRequest_Result) (receipt audit.Receipt, err error) {
	hash, err := blob.HashFrom(r.GetUpdateHash())
	if err != nil || !s.key.Signed(identity.Receipt(s.fleet.config.ClusterID, a.task.ID, hash), r.GetSignature()) {
		return receipt, violation("result.signature: is no receipt for this task")
	}
	receipt = audit.Receipt{
		Digest: audit.Digest{Hash: hash}, Peer: s.id, Role: s.role, Key: s.key, Signature: r.GetSignature(),
		Referee: s.referee, OnCPU: s.referee && s.onCPU,
	}
	if c := a.challenge(); c != nil {
		receipt, err = s.tagged(receipt, a.task, *c, r.GetTag())
		if err != nil {
			return receipt, violation("result.tag: %v", err)
		}
	}
	return receipt, nil
}

// receiveResult passes a worker's result to its task. The assignment has left the session's list, so nothing else
// changes it.
func (s *session) receiveResult(
	a *assignment, receipt audit.Receipt, r *assayv1.WorkRequest_Result,
) (schedule.Answer, error) {
	job, result := a.task.Job, Result{Receipt: receipt, Invited: a.invited, Stale: a.shed}
	if r.GetHeld() { // only the tail of the update follows
		if !a.relayed || r.GetSize() != 4*uint64(job.UpdateSize(a.task.Task)-job.GradientWords()) {
			return schedule.Failed, violation("result.held: needs a pass, and the size of the update's tail")
		}
		result.Held = &HeldUpdate{Tail: make([]float32, r.GetSize()/4), session: s, assignment: a, receipt: receipt}
		tail := codec.Bytes(result.Held.Tail)
		_, err := s.receiveChunks(job, len(tail), func() {}, func(size int, next func(any) error) (blob.Hash, error) {
			return chunk.Receive(tail, size, next)
		})
		if err != nil {
			return schedule.Failed, err
		}
		return a.task.Receive(result), nil
	}
	// The receipt counts even if the upload after it is broken, so the receipt is passed on first.
	u := upload{session: s, task: a.task, hash: receipt.Hash, size: r.GetSize()}
	result.Upload = u.read
	answer := a.task.Receive(result)
	if !u.begun && u.begin() {
		_, u.broken = s.receiveChunks(job, int(u.size), func() {}, discard)
	}
	return answer, u.broken
}

// An upload is the chunks of an update, which follow a result on the worker's stream.
type upload struct {
	*session
	task   *Task
	hash   blob.Hash
	size   uint64
	begun  bool
	broken error // why the stream cannot go on
}

var errOtherHash = errors.New("the update does not have the hash that was signed")

// begin reports whether the update has a size that its task allows.
func (u *upload) begin() bool {
	u.begun = true
	if want := 4 * uint64(u.task.Job.UpdateSize(u.task.Task)); u.size != want && u.size != 0 {
		u.broken = violation("result.size: is %d, and this task's update has %d bytes", u.size, want)
	}
	return u.broken == nil
}

// read receives the update, and checks it against the hash that the worker signed.
func (u *upload) read() (*tensors.Tensor, error) {
	if !u.begin() {
		return nil, u.broken
	}
	var hash blob.Hash
	update := u.task.Job.Shelf.Create(int(u.size / 4))
	hash, u.broken = u.receiveChunks(u.task.Job, int(u.size), func() {}, update.Receive)
	return checked(update, hash, u.hash, u.broken)
}

// checked returns an update that has been received, if nothing went wrong and it has the signed hash. Otherwise it
// releases the update.
func checked(update *tensors.Tensor, got, signed blob.Hash, err error) (*tensors.Tensor, error) {
	if err == nil && got != signed {
		err = errOtherHash
	}
	if err := cmp.Or(err, update.Err()); err != nil {
		update.Release()
		return nil, err
	}
	return update, nil
}

// A receiver reads chunks that add up to size bytes with next, and returns their hash.
type receiver func(size int, next func(any) error) (blob.Hash, error)

func discard(size int, next func(any) error) (blob.Hash, error) {
	return chunk.Receive(nil, size, next)
}

// receiveChunks has a receiver read size bytes of chunks from the stream, and returns their hash. An error ends the
// stream.
func (s *session) receiveChunks(job *Job, size int, progress func(), into receiver) (blob.Hash, error) {
	chunks, stall := 0, time.AfterFunc(s.fleet.config.StallTime, func() { s.end(errStalled) })
	defer stall.Stop()
	hash, err := into(size, func(piece any) error {
		err := s.stream.RecvMsg(piece)
		chunks++
		if chunks*chunk.Size < size+chunk.Size { // a trickle of small chunks does not count as progress
			stall.Reset(s.fleet.config.StallTime)
			progress()
		}
		return err
	})
	if err == nil {
		job.BytesUp.Add(uint64(size))
	}
	if _, isStatus := status.FromError(err); !isStatus && !errors.Is(err, io.EOF) {
		err = violation("%v", err)
	}
	return hash, err
}
