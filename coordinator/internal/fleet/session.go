package fleet

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"time"
	"unicode"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/audit"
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

const helloPatience = 10 * time.Second

var (
	errGoodbye   = errors.New("it has said goodbye")
	errStalled   = status.Error(codes.DeadlineExceeded, "a chunk has stalled; the link may be too slow for this job")
	errReplaced  = status.Error(codes.AlreadyExists, "this key has connected from another process; each peer needs a key of its own")
	errTermEnded = status.Error(codes.Unavailable, "the leader has changed")
)

// A session is one peer's stream.
type session struct {
	fleet  *Fleet
	stream Stream
	ctx    context.Context
	end    context.CancelCauseFunc

	id       string
	key      identity.PublicKey
	role     assayv1.Role
	hardware string
	subnet   string
	// Its owner's terms.
	minPrice, memoryBytes uint64
	concurrency           int

	beats    *rate.Limiter
	queued   wait.Signal
	replying wait.Signal   // a chunk of a reply that is wanted has come
	asking   chan struct{} // a token for each unanswered Ask

	// Guarded by the fleet's lock.
	tickets      []*ticket // unanswered, in the order of sending
	unsent       []func(sender) error
	requests     map[uint64]*request // unanswered
	lagging      bool                // an Ask is overdue
	record       *replicapb.Peer
	missingStake uint64
	heartbeat    *assayv1.WorkRequest_Heartbeat // the last, made fit to show
	paused       string                         // why, as far as the schedule has been told
	pausedAt     time.Time
	refusals     map[string]refusal // by job
	given        map[string]bool    // the jobs of which it has had a task
	// The relay that it says it reaches, and the one that the board knows of.
	relayID, boardRelayID string
	bypass                bypass
	parcels               map[*Job][]parcel // of a relay, the oldest first
	unshipped             int               // of those, or of those dropped since
}

// A ticket is one sending of an order to one peer.
type ticket struct {
	number uint64
	order  *Task
	issue  int
	reply  chan<- audit.Receipt // set for an Ask, and closed when it is answered
	// An Ask's, or nil.
	challenge *codec.Challenge

	// Guarded by the fleet's lock, and set as it is sent.
	model   *delivery
	relayed bool
}

// enqueue, tell and assign need the fleet's lock.
func (s *session) enqueue(write func(sender) error) {
	if s.ctx.Err() == nil {
		s.unsent = append(s.unsent, write)
		s.queued.Notify()
	}
}

func (s *session) tell(m *assayv1.WorkResponse) {
	s.enqueue(func(out sender) error { return out.send(m) })
}

func (s *session) assign(t *ticket) {
	t.number, s.tickets, s.given[t.order.Job.ID] = s.fleet.nextNumber(), append(s.tickets, t), true
	s.enqueue(func(out sender) error { return out.sendTicket(t) })
}

// Serve runs a peer's stream to its end, and returns what the peer should be told. If its
// connection has proved a key, the peer must be that one.
func (f *Fleet) Serve(stream Stream, key identity.PublicKey, subnet string) error {
	s := &session{
		fleet: f, stream: stream, key: key, subnet: subnet, given: map[string]bool{}, beats: rate.NewLimiter(10, 100),
		requests: map[uint64]*request{}, parcels: map[*Job][]parcel{},
	}
	s.ctx, s.end = context.WithCancelCause(stream.Context())
	defer s.end(nil)
	defer context.AfterFunc(f.term, func() { s.end(errTermEnded) })()

	// Only returning from here unblocks a stream's Send and Recv, so they run apart.
	f.change(func() {
		if f.term.Err() == nil {
			f.streams.Go(func() { s.end(s.converse()) })
		}
	})
	<-s.ctx.Done()
	if err := context.Cause(s.ctx); !errors.Is(err, errGoodbye) && !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// unstalled runs a transfer of one chunk, and ends the stream if that takes too long.
func (s *session) unstalled(transfer func() error) error {
	defer time.AfterFunc(s.fleet.config.StallTime, func() { s.end(errStalled) }).Stop()
	return transfer()
}

func (s *session) converse() (err error) {
	f := s.fleet
	if err := s.greet(); err != nil {
		return err
	}
	if f.change(func() { err = f.admit(s) }); err != nil {
		return err
	}
	f.staffed.Notify()
	log := f.config.Log.With("peer", s.id, "role", s.role)
	log.Info("peer joined", "hardware", s.hardware)
	f.streams.Go(func() { s.end(s.sendLoop()) })
	for err == nil {
		err = s.receiveAnswer()
	}
	f.change(func() { f.remove(s, err) })
	log.Info("peer left", "cause", status.Convert(context.Cause(s.ctx)).Message())
	f.config.Left(s.id)
	return err
}

// greet has the peer prove that it holds its key.
func (s *session) greet() error {
	defer time.AfterFunc(helloPatience, func() { s.end(status.Error(codes.DeadlineExceeded, "no hello came")) }).Stop()
	cluster, nonce := s.fleet.config.ClusterID, []byte(rand.Text())
	challenge := &assayv1.WorkResponse_Challenge{Protocol: protocol.WorkVersion, ClusterId: cluster, Nonce: nonce}
	if err := s.stream.Send(&assayv1.WorkResponse{Message: &assayv1.WorkResponse_Challenge_{Challenge: challenge}}); err != nil {
		return err
	}
	m, err := s.receiveMessage()
	hello := m.GetHello()
	s.role, s.hardware, s.minPrice, s.memoryBytes = hello.GetRole(), Printable(hello.GetHardware()), hello.GetMinPrice(), hello.GetMemoryBytes()
	s.concurrency = int(min(max(hello.GetConcurrency(), 1), gpu.MaxDevices))
	s.relayID = Printable(hello.GetRelay())
	s.boardRelayID = s.relayID
	s.asking = make(chan struct{}, askDepth*s.concurrency)
	if s.key == nil {
		s.key = hello.GetPublicKey()
	}
	switch {
	case err != nil:
		return err
	case hello.GetProtocol() != protocol.WorkVersion:
		return status.Errorf(codes.FailedPrecondition, "this peer speaks protocol %d and the cluster %d; run the cluster's version of Assay", hello.GetProtocol(), protocol.WorkVersion)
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

// IsRole reports whether a peer can have this one.
func IsRole(r assayv1.Role) bool {
	return r >= assayv1.Role_ROLE_WORKER && r <= assayv1.Role_ROLE_RELAY
}

// Printable makes a stranger's text fit for a log or a terminal.
func Printable(text string) string {
	const maxBytes = 200
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, text[:min(len(text), maxBytes)])
}
