package fleet

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Stream is the coordinator's end of WorkService.Work.
type Stream = grpc.BidiStreamingServer[assayv1.WorkRequest, assayv1.WorkResponse]

// helloPatience is how long a peer may take to send its hello after it has opened a stream.
const helloPatience = 10 * time.Second

var (
	errGoodbye  = errors.New("the peer has said goodbye")
	errStalled  = status.Error(codes.DeadlineExceeded, "a chunk has stalled; the link may be too slow for this job")
	errReplaced = status.Error(codes.AlreadyExists,
		"this key has connected from another process; each peer needs a key of its own")
	errTermEnded = status.Error(codes.Unavailable, "the leader has changed")
)

// A session is the leader's state for one connected peer. It lasts as long as the peer's stream.
type session struct {
	fleet  *Fleet
	stream Stream
	ctx    context.Context
	end    context.CancelCauseFunc
	opened uint64 // orders the sessions by when their streams were opened

	id       string
	key      identity.PublicKey
	role     assayv1.Role
	hardware string
	subnet   string
	// These are the limits that the peer's owner has set.
	minPrice, memoryBytes uint64
	concurrency           int
	// referee says that the peer was a referee when it joined. onCPU is the peer's word that it computes on its CPU.
	referee, onCPU bool

	beats    *rate.Limiter
	queued   wait.Signal
	replying wait.Signal // notified for each chunk of a reply that is still wanted

	// The fleet's lock guards all of the fields below.
	assignments  []*assignment // unanswered, in the order of sending
	answering    *assignment   // the assignment whose answer is being read, or nil
	unsent       []outgoing
	requests     map[uint64]*request // unanswered
	record       *replicapb.Peer
	missingStake uint64
	heartbeat    *assayv1.WorkRequest_Heartbeat // the peer's last heartbeat, made safe to display
	paused       string                         // why the peer has paused, as far as the schedule knows
	pausedAt     time.Time
	refusals     map[string]refusal // why the peer does not take a job, by job id
	given        map[string]bool    // the ids of the jobs of which the peer has had a task
	// loads has the peer's progress with the base of each job that it has been asked to load, by job id.
	loads map[string]*load
	// relayID names the relay that the peer says it reaches. boardRelayID is the relay that the schedule knows of.
	relayID, boardRelayID string
	bypass                bypass
	// parcels holds, if the peer is a relay, the parcels that it keeps for each job, the oldest first.
	parcels map[*Job][]parcel
	// unsentParcels counts the parcels that are queued for this relay and not yet sent, dropped parcels included.
	unsentParcels int
}

// An assignment is a task that has been leased to one peer. A peer answers its assignments in the order of sending.
type assignment struct {
	number   uint64
	task     *Task
	question *question // nil unless the assignment is an audit
	invited  bool      // whether the peer was invited when it got the assignment

	// The fleet's lock guards these fields. The first two are set as the assignment is sent.
	model   *sentModel
	relayed bool
	shed    bool // whether the assignment's reference to the task's weights has been released
}

// challenge returns the challenge for which an audit wants the update's tag, or nil.
func (a *assignment) challenge() *codec.Challenge {
	if a.question == nil {
		return nil
	}
	return a.question.challenge
}

// An outgoing is a queued write to a peer's stream.
type outgoing struct {
	write   func(sender) error
	weights *Weights // unless nil, weights that are held until the write is done
}

func (o outgoing) done() {
	if o.weights != nil {
		o.weights.Release()
	}
}

// enqueue queues a write to the peer's stream. Unless they are nil, weights are held until the write is done. The
// caller holds the fleet's lock.
func (s *session) enqueue(weights *Weights, write func(sender) error) {
	if s.ctx.Err() != nil {
		return
	} else if weights != nil {
		weights.Retain()
	}
	s.unsent = append(s.unsent, outgoing{write, weights})
	s.queued.Notify()
}

// tell queues a message for the peer. The caller holds the fleet's lock.
func (s *session) tell(m *assayv1.WorkResponse) {
	s.enqueue(nil, func(out sender) error { return out.send(m) })
}

// assign numbers an assignment and queues it for the peer. The caller holds the fleet's lock.
func (s *session) assign(a *assignment) {
	a.number, a.invited = s.fleet.nextNumber(), s.isInvited()
	a.task.Weights.Retain()
	s.assignments = append(s.assignments, a)
	s.given[a.task.Job.ID] = true
	s.enqueue(a.task.Weights, func(out sender) error { return out.sendAssignment(a) })
}

// Serve runs a peer's stream to its end, and returns the error that the peer should be told. If key is not nil, the
// connection's TLS certificate has proved that key, and the peer must greet with the same key.
func (f *Fleet) Serve(stream Stream, key identity.PublicKey, subnet string) error {
	s := &session{
		fleet: f, stream: stream, key: key, subnet: subnet, given: map[string]bool{}, beats: rate.NewLimiter(10, 100),
		requests: map[uint64]*request{}, parcels: map[*Job][]parcel{}, loads: map[string]*load{},
	}
	s.ctx, s.end = context.WithCancelCause(stream.Context())
	defer s.end(nil)
	defer context.AfterFunc(f.term, func() { s.end(errTermEnded) })()

	// A stream's Send and Recv unblock only when this handler returns, so they run on other goroutines.
	f.change(func() {
		if f.term.Err() == nil {
			f.numbers++
			s.opened = f.numbers
			f.streams.Go(func() { s.end(s.run()) })
		}
	})
	<-s.ctx.Done()
	if err := context.Cause(s.ctx); !errors.Is(err, errGoodbye) && !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// withStallTimeout runs the transfer of one chunk, and ends the stream if the transfer takes longer than StallTime.
func (s *session) withStallTimeout(transfer func() error) error {
	defer time.AfterFunc(s.fleet.config.StallTime, func() { s.end(errStalled) }).Stop()
	return transfer()
}

// run greets and admits the peer, and then reads the peer's messages until the stream ends.
func (s *session) run() (err error) {
	f := s.fleet
	if err := s.greet(); err != nil {
		return err
	}
	f.change(func() { err = f.admit(s) })
	if err != nil {
		return err
	}
	f.staffed.Notify()
	log := f.config.Log.With("peer", s.id, "role", s.role)
	log.Info("peer joined", "hardware", s.hardware)
	var sending sync.WaitGroup
	sending.Go(func() { s.end(s.sendLoop()) })
	for err == nil {
		err = s.receiveAnswer()
	}
	f.change(func() { f.remove(s, err) })
	cause := status.Convert(context.Cause(s.ctx)).Message()
	f.departures.Add(s.id, departure{time.Now(), Printable(cause)})
	log.Info("peer left", "cause", cause)
	f.config.Left(s.id)
	sending.Wait()
	f.change(s.releaseWeights)
	return err
}

// releaseWeights lets go of all that a session which has ended still holds. The caller holds the fleet's lock.
func (s *session) releaseWeights() {
	for _, a := range s.assignments {
		a.letGo()
	}
	for _, next := range s.unsent {
		next.done()
	}
	s.assignments, s.unsent = nil, nil
}

// greet sends the peer a nonce to sign, and checks the hello in which the peer proves that it holds its key.
func (s *session) greet() error {
	defer time.AfterFunc(helloPatience, func() { s.end(status.Error(codes.DeadlineExceeded, "no hello came")) }).Stop()
	cluster, nonce := s.fleet.config.ClusterID, []byte(rand.Text())
	challenge := &assayv1.WorkResponse_Challenge{Protocol: protocol.WorkVersion, ClusterId: cluster, Nonce: nonce}
	opening := &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Challenge_{Challenge: challenge}}
	if err := s.stream.Send(opening); err != nil {
		return err
	}
	m, err := s.receiveMessage()
	hello := m.GetHello()
	s.role, s.hardware = hello.GetRole(), Printable(hello.GetHardware())
	s.minPrice, s.memoryBytes = hello.GetMinPrice(), hello.GetMemoryBytes()
	s.concurrency = int(min(max(hello.GetConcurrency(), 1), gpu.MaxDevices))
	s.relayID = Printable(hello.GetRelay())
	s.boardRelayID = s.relayID
	s.onCPU = hello.GetOnCpu()
	if s.key == nil {
		s.key = hello.GetPublicKey()
	}
	switch {
	case err != nil:
		return err
	case hello.GetProtocol() != protocol.WorkVersion:
		return status.Errorf(codes.FailedPrecondition,
			"this peer speaks protocol %d and the cluster %d; run the cluster's version of Assay",
			hello.GetProtocol(), protocol.WorkVersion)
	case !IsRole(s.role):
		return status.Error(codes.InvalidArgument, "hello.role: must be worker, verifier or relay")
	case !bytes.Equal(s.key, hello.GetPublicKey()):
		return status.Error(codes.PermissionDenied, "hello.public_key: is not the key of the TLS certificate")
	case !s.key.Signed(identity.Joining(cluster, nonce), hello.GetSignature()):
		return status.Error(codes.Unauthenticated, "hello.signature: does not answer the challenge")
	}
	s.id = s.key.ID()
	return s.fleet.config.Greeted(s.id, hello)
}

// IsRole reports whether r is a role that a peer can have: worker, verifier or relay.
func IsRole(r assayv1.Role) bool {
	return r >= assayv1.Role_ROLE_WORKER && r <= assayv1.Role_ROLE_RELAY
}

// Printable makes untrusted text safe for a log or a terminal. It cuts the text short, and replaces every character
// that does not print.
func Printable(text string) string {
	const maxBytes = 200
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, text[:min(len(text), maxBytes)])
}
