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

// A Line is one stream to the leader. One goroutine may receive from it, and any may send.
type Line struct {
	link      *Link
	route     client.Route
	stream    grpc.BidiStreamingClient[assayv1.WorkRequest, assayv1.WorkResponse]
	clusterID string
	heard     atomic.Bool
	sending   sync.Mutex // held for each message and its chunks
}

// Call opens a line, which lasts no longer than ctx.
func (l *Link) Call(ctx context.Context, route client.Route) (*Line, error) {
	stream, err := assayv1.NewWorkServiceClient(route.Conn).Work(ctx)
	return &Line{link: l, route: route, stream: stream}, err
}

// Send writes a message, and the chunks of any data after it. That the stream has ended is no error
// here, since only the reader is told why.
func (l *Line) Send(m *assayv1.WorkRequest, data *chunk.Loan) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	err := l.stream.Send(m)
	if err == nil && data != nil {
		err = data.Send(l.stream.SendMsg)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Receive returns the next message, and logs it if it is a notice of something new.
func (l *Line) Receive() (*assayv1.WorkResponse, error) {
	m, err := l.stream.Recv()
	if l.heard.Store(true); m.GetNotice() != nil {
		l.link.say(m.GetNotice().GetStatus(), l.route, m.GetNotice().GetActivity())
	}
	return m, err
}

// ReceiveChunks fills dst from those that follow a message, and returns its hash.
func (l *Line) ReceiveChunks(dst []byte) (blob.Hash, error) {
	return chunk.Receive(dst, len(dst), func(piece any) error {
		defer l.heard.Store(true)
		return l.stream.RecvMsg(piece)
	})
}

// Hello completes one with the proof of the key, and sends it.
func (l *Line) Hello(challenge *assayv1.WorkResponse_Challenge, hello *assayv1.WorkRequest_Hello) error {
	l.clusterID = challenge.GetClusterId()
	hello.Protocol, hello.PublicKey, hello.Name = protocol.WorkVersion, l.link.key.Public(), l.link.config.Name
	hello.Signature = l.link.key.Sign(identity.Joining(l.clusterID, challenge.GetNonce()))
	return l.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Hello_{Hello: hello}}, nil)
}

// Watch fails if the leader falls silent and another has taken its place. A frozen or
// unplugged leader closes no connection.
func (l *Line) Watch(ctx context.Context) error {
	const look, looksOfSilence = protocol.NoticeInterval / 4, 5
	for silent := 0; wait.For(ctx, look) == nil; silent++ {
		if l.heard.Swap(false) {
			silent = 0
		} else if silent >= looksOfSilence {
			if route, err := l.link.Cluster.FindLeader(ctx); err == nil && route.Leader != l.route.Leader {
				return errors.New("the leader has changed")
			}
		}
	}
	return nil
}
