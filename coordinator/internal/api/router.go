package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/leader"
	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/internal/sys/wait"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// leaderPatience is how long a call waits for a leader to serve it.
	leaderPatience = 10 * time.Second
	retryPause     = 50 * time.Millisecond
)

var errLeaderChanged = status.Error(codes.Unavailable, "the leader has changed")

// A router takes every call to the leader: the one in this process, or another. It is
// the only place that forwards, and it knows no message type.
type router struct {
	node   *replica.Node
	leader atomic.Pointer[leader.Leader]
}

// opaque holds any message, since protobuf keeps the fields that it does not know.
type opaque = emptypb.Empty

func (r *router) setLeader(l *leader.Leader) {
	r.leader.Store(l)
	r.node.LeaderChanged.Notify()
}

// unready says why no call can be served, or why this coordinator has no vote. It is empty while all is well.
func (r *router) unready() string {
	if _, known := r.node.Leader(); !known {
		return r.noLeader()
	}
	return r.node.Trouble()
}

func (r *router) noLeader() string {
	return "the cluster has no leader; " + cmp.Or(r.node.Trouble(), "a majority of its coordinators must be up")
}

func needsLeader(method string) bool {
	return strings.HasPrefix(method, "/assay.v1.") &&
		method != assayv1.ClusterService_FindLeader_FullMethodName &&
		method != assayv1.JobService_WatchJob_FullMethodName // routes each of its reads
}

type leaderKey struct{}

// leaderOf returns the leader that serves a routed call.
func leaderOf(ctx context.Context) leading { return leading{ctx.Value(leaderKey{}).(*leader.Leader)} }

// leading has the handlers that run on the leader.
type leading struct{ *leader.Leader }

// route waits for a leader until the deadline, and runs local if that is this process,
// or else remote. Their context ends when the leader changes.
func (r *router) route(ctx context.Context, deadline time.Time, local func(context.Context) error, remote func(context.Context, *grpc.ClientConn) error) error {
	var (
		member raftgroup.Member
		here   *leader.Leader
	)
	waiting, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if r.node.LeaderChanged.Until(waiting, func() (known bool) {
		member, known = r.node.Leader()
		here = r.leader.Load()
		return known && (!r.node.Is(member) || here != nil && here.Term.Err() == nil)
	}) != nil {
		return status.Error(codes.Unavailable, r.noLeader())
	}

	routed, end := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer end(nil)
	var err error
	switch {
	case r.node.Is(member):
		defer context.AfterFunc(here.Term, func() { end(errLeaderChanged) })()
		if err = local(context.WithValue(routed, leaderKey{}, here)); err != nil && here.Term.Err() != nil {
			return errLeaderChanged
		}
	case gate.Forwarded(ctx): // it is never forwarded again
		return errLeaderChanged
	default:
		watcher.Go(func() {
			_ = r.node.LeaderChanged.Until(routed, func() bool { now, _ := r.node.Leader(); return now != member })
			end(errLeaderChanged)
		})
		err = remote(gate.Forwarding(routed), member.Conn)
	}
	if err != nil && routed.Err() != nil {
		err = context.Cause(routed)
	}
	return toStatus(err)
}

func (r *router) interceptUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if !needsLeader(info.FullMethod) {
		reply, err := handler(ctx, request)
		return reply, toStatus(err)
	}
	return r.call(ctx, info.FullMethod, request.(proto.Message), new(opaque), handler)
}

// call has the leader answer a unary call, and tries again through a failover. A reply
// from another process is decoded into remoteReply.
func (r *router) call(ctx context.Context, method string, request, remoteReply proto.Message, handler grpc.UnaryHandler) (reply any, err error) {
	// A request id is what makes trying again safe, so a call without one gets one.
	m := request.ProtoReflect()
	if field := m.Descriptor().Fields().ByName("request_id"); field != nil && !m.Has(field) {
		m.Set(field, protoreflect.ValueOfString(rand.Text()))
	}
	for deadline := time.Now().Add(leaderPatience); ; {
		err = r.route(ctx, deadline, func(ctx context.Context) (err error) {
			reply, err = handler(ctx, request)
			// A deposed leader's reads may be stale, "not found" among them.
			if deposed := r.node.VerifyLeader(); deposed != nil {
				return deposed
			}
			return err
		}, func(ctx context.Context, leader *grpc.ClientConn) error {
			reply = remoteReply
			return leader.Invoke(ctx, method, request, remoteReply)
		})
		if status.Code(err) != codes.Unavailable || gate.Forwarded(ctx) || time.Now().After(deadline) || wait.For(ctx, retryPause) != nil {
			return reply, err
		}
	}
}

func (r *router) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if !needsLeader(info.FullMethod) {
		return toStatus(handler(service, stream))
	}
	return r.route(stream.Context(), time.Now().Add(leaderPatience), func(ctx context.Context) error {
		return handler(service, &middleware.WrappedServerStream{ServerStream: stream, WrappedContext: ctx})
	}, func(ctx context.Context, leader *grpc.ClientConn) error {
		return relayStream(ctx, stream, leader, info.FullMethod)
	})
}

// relayStream copies a stream's messages both ways, until the leader ends it.
func relayStream(ctx context.Context, caller grpc.ServerStream, leader *grpc.ClientConn, method string) error {
	upstream, err := leader.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	pump := func(receive, send func(any) error) error {
		for {
			m := new(opaque)
			if err := receive(m); err != nil {
				return err
			} else if err := send(m); err != nil {
				return err
			}
		}
	}
	// Returning ends the caller's stream, and with it this goroutine.
	go func() {
		if errors.Is(pump(caller.RecvMsg, upstream.SendMsg), io.EOF) {
			_ = upstream.CloseSend() // any failure shows on the receiving side
		}
	}()
	if err := pump(upstream.RecvMsg, caller.SendMsg); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
