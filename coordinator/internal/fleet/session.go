package fleet

import (
	"context"
	"crypto/rand"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/identity"
	"github.com/assay/assay/internal/pause"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Stream is the coordinator's end of WorkService.Work.
type Stream = grpc.BidiStreamingServer[assayv1.WorkRequest, assayv1.WorkResponse]

const helloPatience = 10 * time.Second

var (
	errBanned    = status.Error(codes.PermissionDenied, "this key is banned: it signed a result that an audit proved wrong")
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

	queued pause.Signal
	asking chan struct{} // a token for each unanswered Ask

	// Guarded by the fleet's lock.
	tickets []*ticket // unanswered, in the order of sending
	unsent  []*ticket // the last of those
	lagging bool      // an Ask is overdue
}

// A ticket is one sending of an order to one peer.
type ticket struct {
	number uint64
	order  *Order
	issue  int
	reply  chan<- audit.Claim // set for an Ask, and closed when it is answered
}

func (s *session) enqueue(t *ticket) {
	s.fleet.tickets++
	t.number = s.fleet.tickets
	s.tickets, s.unsent = append(s.tickets, t), append(s.unsent, t)
	s.queued.Notify()
}

// Serve runs a peer's stream to its end, and returns what the peer should be told.
func (f *Fleet) Serve(stream Stream) error {
	s := &session{fleet: f, stream: stream, asking: make(chan struct{}, askDepth)}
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
	return context.Cause(s.ctx)
}

func (s *session) converse() (err error) {
	f := s.fleet
	if err := s.greet(); err != nil {
		return err
	}
	if f.change(func() { err = f.admit(s) }); err != nil {
		return err
	}
	f.joined.Notify()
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
	challenge := &assayv1.WorkResponse_Challenge{Protocol: client.WorkProtocol, ClusterId: cluster, Nonce: nonce}
	if err := s.stream.Send(&assayv1.WorkResponse{Message: &assayv1.WorkResponse_Challenge_{Challenge: challenge}}); err != nil {
		return err
	}
	m, err := s.stream.Recv()
	hello := m.GetHello()
	s.key, s.role, s.hardware = hello.GetPublicKey(), hello.GetRole(), printable(hello.GetHardware())
	switch {
	case err != nil:
		return err
	case hello.GetProtocol() != client.WorkProtocol:
		return status.Errorf(codes.FailedPrecondition, "this peer speaks protocol %d and the cluster %d; run the cluster's version of Assay", hello.GetProtocol(), client.WorkProtocol)
	case s.role != assayv1.Role_ROLE_WORKER && s.role != assayv1.Role_ROLE_VERIFIER:
		return status.Error(codes.InvalidArgument, "hello.role: must be worker or verifier")
	case !s.key.Signed(identity.Joining(cluster, nonce), hello.GetSignature()):
		return status.Error(codes.Unauthenticated, "hello.signature: does not answer the challenge")
	}
	s.id = s.key.ID()
	return nil
}

// printable makes a peer's text fit for a log or a terminal.
func printable(text string) string {
	const maxBytes = 200
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, text[:min(len(text), maxBytes)])
}

// admit lets the newer of two streams with one key win: the older is likelier to be
// left over from a crash.
func (f *Fleet) admit(s *session) error {
	if f.banned[s.id] {
		return errBanned
	}
	if old := f.sessions[s.id]; old != nil {
		f.remove(old, errReplaced)
	}
	f.sessions[s.id] = s
	if s.role == assayv1.Role_ROLE_WORKER {
		f.board.Join(s.id)
	}
	return nil
}

func (f *Fleet) remove(s *session, cause error) {
	s.end(cause)
	if f.sessions[s.id] == s {
		delete(f.sessions, s.id)
		f.board.Leave(s.id)
	}
}
