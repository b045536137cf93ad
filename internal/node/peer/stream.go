package peer

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Stream is one WorkService stream from a peer to the leader. Only one goroutine may receive from a Stream, and any
// number may send on it.
type Stream struct {
	link      *Link
	route     client.Route
	rpc       grpc.BidiStreamingClient[assayv1.WorkRequest, assayv1.WorkResponse]
	clusterID string      // set by Hello
	heard     atomic.Bool // whether anything has arrived since WatchLeader last looked
	sendMu    sync.Mutex  // held while a message and its chunks are sent
}

// OpenStream opens a Stream to the leader by the given route. The stream lasts no longer than ctx.
func (l *Link) OpenStream(ctx context.Context, route client.Route) (*Stream, error) {
	rpc, err := assayv1.NewWorkServiceClient(route.Conn).Work(ctx)
	return &Stream{link: l, route: route, rpc: rpc}, err
}

// Send sends a message to the leader, followed by the chunks of data unless data is nil. Send returns nil if the stream
// has ended, since gRPC tells only the receiving goroutine why it ended.
func (s *Stream) Send(m *assayv1.WorkRequest, data *chunk.Loan) error {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	err := s.rpc.Send(m)
	if err == nil && data != nil {
		err = data.Send(s.rpc.SendMsg)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Receive returns the leader's next message. If that message is a notice, Receive also updates the peer's status.
func (s *Stream) Receive() (*assayv1.WorkResponse, error) {
	m, err := s.rpc.Recv()
	s.heard.Store(true)
	if notice := m.GetNotice(); notice != nil {
		s.link.setState(connectionState{route: s.route, activity: notice.GetActivity(), detail: notice.GetStatus()})
	}
	return m, err
}

// ReceiveChunks fills dst from the chunks that follow a message, and returns the hash of dst.
func (s *Stream) ReceiveChunks(dst []byte) (blob.Hash, error) {
	return chunk.Receive(dst, len(dst), func(piece any) error {
		defer s.heard.Store(true)
		return s.rpc.RecvMsg(piece)
	})
}

// Hello answers the leader's challenge. It adds the protocol version, the peer's name and the proof of its key to the
// given message, and sends that message.
func (s *Stream) Hello(challenge *assayv1.WorkResponse_Challenge, hello *assayv1.WorkRequest_Hello) error {
	s.clusterID = challenge.GetClusterId()
	hello.Protocol, hello.PublicKey, hello.Name = protocol.WorkVersion, s.link.key.Public(), s.link.config.Name
	hello.Signature = s.link.key.Sign(identity.Joining(s.clusterID, challenge.GetNonce()))
	return s.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Hello_{Hello: hello}}, nil)
}

// WatchLeader returns an error once the leader has fallen silent and another coordinator has taken its place. A peer
// needs this because a frozen or unplugged leader closes no connection. WatchLeader returns nil when ctx ends.
func (s *Stream) WatchLeader(ctx context.Context) error {
	const checkInterval, maxSilentChecks = protocol.NoticeInterval / 4, 5
	for silentChecks := 0; wait.For(ctx, checkInterval) == nil; silentChecks++ {
		if s.heard.Swap(false) {
			silentChecks = 0
		} else if silentChecks >= maxSilentChecks && silentChecks%(1+silentChecks/16) == 0 {
			// The questions grow rarer, so that a thousand peers do not swamp a leader that is only busy.
			if route, err := s.link.Cluster.FindLeader(ctx); err == nil && route.Leader != s.route.Leader {
				return errors.New("the leader has changed")
			}
		}
	}
	return nil
}
