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
	// retryPause is the wait before a call is tried again after it found no leader to answer it.
	retryPause = 50 * time.Millisecond
)

var errLeaderChanged = status.Error(codes.Unavailable, "the leader has changed")

// A router takes every call to the leader, whether that runs in this process or in another. It is the only place that
// forwards calls, and it does so without knowing their message types.
type router struct {
	node *replica.Node
	// leader is nil unless this coordinator leads.
	leader atomic.Pointer[leader.Leader]
}

// An opaque message can carry any message through the router, because protobuf keeps the fields that it does not know.
type opaque = emptypb.Empty

func (r *router) setLeader(l *leader.Leader) {
	r.leader.Store(l)
	r.node.LeaderChanged.Notify()
}

// unready says why this coordinator can serve no call, has no vote, or lacks what it missed while it was down. It
// returns "" while all is well.
func (r *router) unready() string {
	if _, known := r.node.Leader(); !known {
		return r.whyNoLeader()
	}
	if trouble := r.node.Trouble(); trouble != "" || r.node.CaughtUp() {
		return trouble
	}
	return "this coordinator has yet to catch up with the leader's log"
}

func (r *router) whyNoLeader() string {
	return "the cluster has no leader; " + cmp.Or(r.node.Trouble(), "a majority of its coordinators must be up")
}

// needsLeader reports whether a gRPC method must be routed to the leader.
func needsLeader(method string) bool {
	return strings.HasPrefix(method, "/assay.v1.") &&
		method != assayv1.ClusterService_FindLeader_FullMethodName &&
		method != assayv1.JobService_WatchJob_FullMethodName // WatchJob routes each of its reads by itself
}

type leaderKey struct{}

// leaderOf returns the leader that serves a call. It panics for a call that the router has not routed.
func leaderOf(ctx context.Context) *leader.Leader { return ctx.Value(leaderKey{}).(*leader.Leader) }

// route waits until the deadline for a leader. It then calls local if the leader is in this process, and otherwise
// calls remote with a connection to the leader. The context that either function gets ends when the leader changes.
func (r *router) route(
	ctx context.Context, deadline time.Time,
	local func(context.Context) error, remote func(context.Context, *grpc.ClientConn) error,
) error {
	var (
		member raftgroup.Member
		here   *leader.Leader
	)
	waiting, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	err := r.node.LeaderChanged.Until(waiting, func() (known bool) {
		member, known = r.node.Leader()
		here = r.leader.Load()
		return known && (!r.node.Is(member) || here != nil && here.Term.Err() == nil)
	})
	if err != nil {
		return status.Error(codes.Unavailable, r.whyNoLeader())
	}

	routed, end := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer end(nil)
	switch {
	case r.node.Is(member):
		stopWatching := context.AfterFunc(here.Term, func() { end(errLeaderChanged) })
		defer stopWatching()
		if err = local(context.WithValue(routed, leaderKey{}, here)); err != nil && here.Term.Err() != nil {
			return errLeaderChanged
		}
	case gate.Forwarded(ctx): // a call is forwarded at most once
		return errLeaderChanged
	default:
		watcher.Go(func() {
			_ = r.node.LeaderChanged.Until(routed, func() bool {
				current, _ := r.node.Leader()
				return current != member
			})
			end(errLeaderChanged)
		})
		err = remote(gate.Forwarding(routed), member.Conn)
	}
	if err != nil && routed.Err() != nil {
		err = context.Cause(routed)
	}
	return toStatus(err)
}

// interceptUnary is the interceptor that takes unary calls to the leader.
func (r *router) interceptUnary(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
) (any, error) {
	if !needsLeader(info.FullMethod) {
		reply, err := handler(ctx, request)
		return reply, toStatus(err)
	}
	return r.call(ctx, info.FullMethod, request.(proto.Message), new(opaque), handler)
}

// call has the leader answer a unary call, and tries again through a failover. If the leader is in another process,
// its reply is decoded into remoteReply.
func (r *router) call(
	ctx context.Context, method string, request, remoteReply proto.Message, handler grpc.UnaryHandler,
) (reply any, err error) {
	// A request id is what makes a retry safe, so a request that lacks one is given one.
	m := request.ProtoReflect()
	if field := m.Descriptor().Fields().ByName("request_id"); field != nil && !m.Has(field) {
		m.Set(field, protoreflect.ValueOfString(rand.Text()))
	}
	local := func(ctx context.Context) (err error) {
		reply, err = handler(ctx, request)
		// What a deposed leader has read may be stale, and that includes an answer of "not found".
		if deposed := r.node.VerifyLeader(); deposed != nil {
			return deposed
		} else if leaderOf(ctx).Term.Err() != nil {
			return errLeaderChanged // this node leads again, but another may have led while it read
		}
		return err
	}
	remote := func(ctx context.Context, conn *grpc.ClientConn) error {
		reply = remoteReply
		return conn.Invoke(ctx, method, request, remoteReply)
	}
	deadline := time.Now().Add(leaderPatience)
	for {
		err = r.route(ctx, deadline, local, remote)
		final := status.Code(err) != codes.Unavailable || gate.Forwarded(ctx) || time.Now().After(deadline)
		if final || wait.For(ctx, retryPause) != nil {
			return reply, err
		}
	}
}

// interceptStream is the interceptor that takes streams to the leader. A stream ends when the leader changes.
func (r *router) interceptStream(
	service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler,
) error {
	if !needsLeader(info.FullMethod) {
		return toStatus(handler(service, stream))
	}
	local := func(ctx context.Context) error {
		return handler(service, &middleware.WrappedServerStream{ServerStream: stream, WrappedContext: ctx})
	}
	remote := func(ctx context.Context, conn *grpc.ClientConn) error {
		return forwardStream(ctx, stream, conn, info.FullMethod)
	}
	return r.route(stream.Context(), time.Now().Add(leaderPatience), local, remote)
}

// forwardStream copies a stream's messages both ways between its caller and the leader, until the leader ends it.
func forwardStream(ctx context.Context, caller grpc.ServerStream, toLeader *grpc.ClientConn, method string) error {
	upstream, err := toLeader.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	// When this function returns, gRPC ends the caller's stream, which ends this goroutine.
	go func() {
		if errors.Is(copyMessages(caller.RecvMsg, upstream.SendMsg), io.EOF) {
			_ = upstream.CloseSend() // any failure shows on the receiving side
		}
	}()
	if err := copyMessages(upstream.RecvMsg, caller.SendMsg); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// copyMessages passes each message from receive to send, and returns the first error of either.
func copyMessages(receive, send func(any) error) error {
	for {
		m := new(opaque)
		if err := receive(m); err != nil {
			return err
		}
		if err := send(m); err != nil {
			return err
		}
	}
}
