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
		s.assignments, s.lagging = slices.Delete(s.assignments, 0, 1), s.lagging && a.reply == nil
		if s.excuses(a, m) {
			answer = schedule.Returned
		}
	}
	f.mu.Unlock()
	if a == nil {
		return violation("got something other than the answer to the oldest assignment, " +
			"such as a result for a task that was not assigned")
	}

	if decline := m.GetDecline(); decline != nil {
		f.config.Log.Warn("peer declined a task", "peer", s.id, "job", a.task.Job.ID,
			"reason", Printable(decline.GetReason()))
	} else {
		answer, err = s.receiveResult(a, m.GetResult())
	}
	if a.reply != nil {
		close(a.reply)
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

// receiveResult checks the signature of a result, and passes the result to the audit or the task that waits for it.
func (s *session) receiveResult(a *assignment, r *assayv1.WorkRequest_Result) (schedule.Answer, error) {
	task := a.task
	hash, err := blob.HashFrom(r.GetUpdateHash())
	if err != nil || !s.key.Signed(identity.Receipt(s.fleet.config.ClusterID, task.ID, hash), r.GetSignature()) {
		return schedule.Failed, violation("result.signature: is no receipt for this task")
	}
	receipt := audit.Receipt{
		Digest: audit.Digest{Hash: hash}, Peer: s.id, Role: s.role, Key: s.key, Signature: r.GetSignature(),
	}
	if a.challenge != nil {
		receipt, err = s.tagged(receipt, task, *a.challenge, r.GetTag())
		if err != nil {
			return schedule.Failed, violation("result.tag: %v", err)
		}
	}
	if a.reply != nil {
		a.reply <- receipt
		return schedule.Delivered, nil
	} else if r.GetHeld() {
		return s.receiveTail(a, receipt, r.GetSize())
	}

	// The receipt counts even if the upload after it is broken, so the receipt is passed on first.
	u := upload{session: s, task: task, hash: hash, size: r.GetSize()}
	answer := task.Receive(Result{Receipt: receipt, Issue: a.issue, Upload: u.read})
	if !u.begun {
		u.receive(false)
	}
	return answer, u.broken
}

// receiveTail reads the tail of an update whose gradient has gone to a relay, and passes the result to its task.
func (s *session) receiveTail(a *assignment, receipt audit.Receipt, size uint64) (schedule.Answer, error) {
	job := a.task.Job
	if !a.relayed || size != 4*uint64(job.UpdateSize(a.task.Task)-job.GradientWords()) {
		return schedule.Failed, violation("result.held: needs a pass, and the size of the update's tail")
	}
	held := &HeldUpdate{Tail: make([]float32, size/4), session: s, assignment: a, receipt: receipt}
	if _, err := s.receiveChunks(job, held.Tail, int(size), func() {}); err != nil {
		return schedule.Failed, err
	}
	return a.task.Receive(Result{Receipt: receipt, Issue: a.issue, Held: held}), nil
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

// read receives the update, and checks it against the hash that the worker signed.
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

// receive reads the update's chunks from the stream, and discards them unless keep is set.
func (u *upload) receive(keep bool) (update training.Update, hash blob.Hash) {
	u.begun = true
	job := u.task.Job
	if want := 4 * uint64(job.UpdateSize(u.task.Task)); u.size != want && u.size != 0 {
		u.broken = violation("result.size: is %d, and this task's update has %d bytes", u.size, want)
		return nil, hash
	}
	if keep {
		update = job.newUpdate(int(u.size / 4))
	}
	hash, u.broken = u.receiveChunks(job, update, int(u.size), func() {})
	return update, hash
}

// receiveChunks reads size bytes of chunks into dst, or discards them if dst is empty, and returns their hash. An error
// ends the stream.
func (s *session) receiveChunks(job *Job, dst []float32, size int, progress func()) (blob.Hash, error) {
	chunks := 0
	hash, err := chunk.Receive(codec.Bytes(dst), size, func(piece any) error {
		chunks++
		if chunks*chunk.Size < size+chunk.Size { // a trickle of small chunks does not count as progress
			defer progress()
		}
		return s.withStallTimeout(func() error { return s.stream.RecvMsg(piece) })
	})
	if err == nil {
		job.BytesUp.Add(uint64(size))
	}
	if _, isStatus := status.FromError(err); !isStatus && !errors.Is(err, io.EOF) {
		err = violation("%v", err)
	}
	return hash, err
}
