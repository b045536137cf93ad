// Package api serves the gRPC API of a coordinator.
package api

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	grpcprom "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/selector"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/blobs"
	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/leader"
	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/s3"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/wire/badfield"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Server is a coordinator's gRPC services, with their health and metrics.
type Server struct {
	grpc       *grpc.Server
	health     *health.Server
	Monitoring http.Handler
	router     *router
	node       *replica.Node
	log        *slog.Logger
}

// The bounds on what anyone can send. A message has room for a chunk, or for a job's spec.
const maxMessageBytes, maxHeaderBytes = 2 * chunk.Size, 16 << 10

// except matches all calls but these.
func except(methods ...string) selector.Matcher {
	return selector.MatchFunc(func(_ context.Context, call interceptors.CallMeta) bool {
		return !slices.Contains(methods, call.FullMethod())
	})
}

// NewServer returns the server of one coordinator.
func NewServer(node *replica.Node, g *gate.Gate, credentials *pki.Credentials, flags *assayv1.Terms, log *slog.Logger) *Server {
	r := &router{node: node}
	registry := web.NewRegistry()
	s := &Server{router: r, health: health.NewServer(), Monitoring: web.Monitoring(registry, r.unready), node: r.node, log: log}
	calls := grpcprom.NewServerMetrics(grpcprom.WithServerHandlingTimeHistogram())
	registry.MustRegister(calls, metrics{r, credentials})

	logger := logging.LoggerFunc(func(ctx context.Context, level logging.Level, message string, fields ...any) {
		log.Log(ctx, slog.Level(level), message, fields...)
	})
	logOptions := []logging.Option{logging.WithLogOnEvents(logging.FinishCall), logging.WithLevels(logLevel)}
	onPanic := recovery.WithRecoveryHandler(func(p any) error {
		log.Error("a call panicked", "panic", p, "stack", string(debug.Stack()))
		return status.Error(codes.Internal, "the coordinator hit a bug; its log has the details")
	})
	// WatchJob has each of its reads authorized by the leader, and the fleet drops a banned peer itself.
	const watch, work = assayv1.JobService_WatchJob_FullMethodName, assayv1.WorkService_Work_FullMethodName
	s.grpc = grpc.NewServer(
		grpc.Creds(gate.Transport()), grpc.MaxRecvMsgSize(maxMessageBytes), grpc.MaxHeaderListSize(maxHeaderBytes), grpc.ConnectionTimeout(10*time.Second),
		grpc.ChainUnaryInterceptor(calls.UnaryServerInterceptor(), logging.UnaryServerInterceptor(logger, logOptions...),
			recovery.UnaryServerInterceptor(onPanic), r.interceptUnary, auth.UnaryServerInterceptor(g.Authorize)),
		grpc.ChainStreamInterceptor(calls.StreamServerInterceptor(), logging.StreamServerInterceptor(logger, logOptions...),
			recovery.StreamServerInterceptor(onPanic), g.LimitStream, r.interceptStream,
			selector.StreamServerInterceptor(auth.StreamServerInterceptor(g.Authorize), except(watch)),
			selector.StreamServerInterceptor(g.GuardStream, except(watch, work))),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: protocol.KeepaliveTime, Timeout: protocol.KeepaliveTime, MaxConnectionIdle: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: protocol.KeepaliveTime / 2, PermitWithoutStream: true}),
		grpc.StaticStreamWindowSize(protocol.WindowBytes), grpc.StaticConnWindowSize(2*protocol.WindowBytes),
		grpc.ReadBufferSize(protocol.ReadBufferBytes), grpc.WriteBufferSize(protocol.WriteBufferBytes),
		grpc.WaitForHandlers(true), grpc.ForceServerCodecV2(chunk.Codec{}), experimental.BufferPool(chunk.Frames{}),
	)
	services := g.LimitUnary(s.grpc)
	assayv1.RegisterAccountServiceServer(services, accountService{node: r.node, credentials: credentials})
	assayv1.RegisterRegistrationServiceServer(services, registrationService{})
	assayv1.RegisterJobServiceServer(services, jobService{router: r, gate: g})
	assayv1.RegisterDatasetServiceServer(services, datasetService{node: r.node})
	assayv1.RegisterModelServiceServer(services, modelService{state: r.node.State})
	assayv1.RegisterBlobServiceServer(services, blobService{blobs: r.node.Blobs})
	assayv1.RegisterClusterServiceServer(services, clusterService{node: r.node})
	assayv1.RegisterOperatorServiceServer(services, operatorService{node: r.node})
	assayv1.RegisterLedgerServiceServer(services, ledgerService{node: r.node})
	assayv1.RegisterWalletServiceServer(services, walletService{state: r.node.State})
	assayv1.RegisterEarningsServiceServer(services, earningsService{state: r.node.State})
	assayv1.RegisterTermsServiceServer(services, termsService{})
	assayv1.RegisterWorkServiceServer(services, workService{})
	replicapb.RegisterReplicaServiceServer(services, r.node.Service(flags))
	healthpb.RegisterHealthServer(services, s.health)
	reflection.Register(s.grpc)
	calls.InitializeMetrics(s.grpc)
	return s
}

// logLevel keeps calls out of the log, unless the fault is the coordinator's.
func logLevel(code codes.Code) logging.Level {
	if code == codes.Unknown || code == codes.Internal || code == codes.DataLoss {
		return logging.LevelWarn
	}
	return logging.LevelDebug
}

// Serve runs until ctx ends. The coordinator is healthy while it knows a leader.
func (s *Server) Serve(ctx context.Context, listeners ...net.Listener) {
	var serving sync.WaitGroup
	for _, l := range listeners {
		serving.Go(func() { _ = s.grpc.Serve(l) }) // it fails only by being closed
	}
	var last raftgroup.Member
	_ = s.node.LeaderChanged.Until(ctx, func() bool {
		leader, known := s.node.Leader()
		health := healthpb.HealthCheckResponse_NOT_SERVING
		if known {
			health = healthpb.HealthCheckResponse_SERVING
		}
		s.health.SetServingStatus("", health)
		for name := range s.grpc.GetServiceInfo() {
			s.health.SetServingStatus(name, health)
		}
		if leader != last && known {
			s.log.Info("leader elected", "leader", leader.ID, "addr", leader.Addr)
		} else if leader != last {
			s.log.Warn("no leader; waiting for a majority of coordinators")
		}
		last = leader
		return false
	})
	s.grpc.Stop()
	serving.Wait()
}

// toStatus gives an error its gRPC code, and hides any secret that it quotes from a request.
func toStatus(err error) error {
	s := status.Convert(withCode(err))
	if message := secret.Redact(s.Message()); message != s.Message() {
		return status.Error(s.Code(), message)
	}
	return s.Err()
}

func withCode(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	if bad, ok := errors.AsType[*jobspec.Error](err); ok {
		return badfield.Errorf(bad.Field, "%s", bad.Problem)
	}
	for _, c := range []struct {
		kind error
		code codes.Code
	}{
		{context.Canceled, codes.Canceled},
		{context.DeadlineExceeded, codes.DeadlineExceeded},
		{raftgroup.ErrNotLeader, codes.Unavailable},
		{blobs.ErrNoMajority, codes.Unavailable},
		{state.ErrNotFound, codes.NotFound},
		{state.ErrConflict, codes.AlreadyExists},
		{state.ErrLimit, codes.ResourceExhausted},
		{state.ErrDenied, codes.PermissionDenied},
		{state.ErrNotYet, codes.FailedPrecondition},
		{replica.ErrRefused, codes.FailedPrecondition},
		{s3.ErrUnavailable, codes.Unavailable},
		{blob.ErrMissing, codes.NotFound},
	} {
		if errors.Is(err, c.kind) {
			return status.Error(c.code, err.Error())
		}
	}
	return status.Error(codes.Internal, err.Error())
}

// SetLeader has l answer the calls that need the leader.
func (s *Server) SetLeader(l *leader.Leader) { s.router.setLeader(l) }

// Unready says why the coordinator is not ready, or returns "" if it is.
func (s *Server) Unready() string { return s.router.unready() }
