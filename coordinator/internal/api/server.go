// Package api is a coordinator's gRPC server, with the handler of every RPC in assay.v1.
//
// A call passes through three stages. Package gate holds it to the caller's limits on the coordinator that was called.
// The router then takes it to the leader, in this process or another. There the gate authorizes it, and its handler
// runs. So a handler is written as if there were one coordinator: it gets the leader from leaderOf and the caller from
// gate.CallerOf, reads the replicated state directly, and changes that state with applyOnce.
//
// Each service has a file of its name, and a large service has more files that start with its name.
package api

import (
	"context"
	"io"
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

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/leader"
	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/protocol"
	"github.com/assay/assay/internal/wire/pulse"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// These constants bound what any caller can send. A message has room for one chunk, or for a job's spec.
const (
	maxMessageBytes = 2 * chunk.Size
	maxHeaderBytes  = 16 << 10
)

// Config describes a Server.
type Config struct {
	Node *replica.Node
	Gate *gate.Gate
	// Credentials are the coordinator's certificate and its authority. They are nil on a cluster without TLS.
	Credentials *pki.Credentials
	// Flags are the cluster terms that this coordinator was started with.
	Flags *assayv1.Terms
	// Secrets is the source of random bytes for job ids and audit keys.
	Secrets io.Reader
	// ChallengeLife is how long a peer has to answer a proof-of-work challenge.
	ChallengeLife time.Duration
	Log           *slog.Logger
}

// A Server serves a coordinator's gRPC services, and keeps their health status and metrics.
type Server struct {
	// Monitoring serves /metrics, /healthz and /readyz over HTTP.
	Monitoring http.Handler

	grpc   *grpc.Server
	health *health.Server
	router *router
	node   *replica.Node
	log    *slog.Logger
}

// NewServer returns a server with every service registered. It takes no calls until Serve is called.
func NewServer(c Config) *Server {
	r := &router{node: c.Node}
	registry := web.NewRegistry()
	callMetrics := grpcprom.NewServerMetrics(grpcprom.WithServerHandlingTimeHistogram())
	registry.MustRegister(callMetrics, collector{router: r, credentials: c.Credentials})
	s := &Server{
		Monitoring: web.Monitoring(registry, r.unready),
		grpc:       grpc.NewServer(append(transportOptions(), interceptorOptions(c, r, callMetrics)...)...),
		health:     health.NewServer(),
		router:     r,
		node:       c.Node,
		log:        c.Log,
	}

	services, node := c.Gate.LimitUnary(s.grpc), c.Node
	assayv1.RegisterAccountServiceServer(services, accountService{node: node, credentials: c.Credentials})
	assayv1.RegisterBlobServiceServer(services, blobService{node: node})
	assayv1.RegisterClusterServiceServer(services, clusterService{node: node})
	assayv1.RegisterDatasetServiceServer(services, datasetService{node: node})
	assayv1.RegisterEarningsServiceServer(services, earningsService{node: node})
	assayv1.RegisterJobServiceServer(services, jobService{
		node: node, router: r, gate: c.Gate, secrets: c.Secrets, fingerprints: newFingerprints(),
	})
	assayv1.RegisterLedgerServiceServer(services, ledgerService{node: node})
	assayv1.RegisterMachineServiceServer(services, machineService{node: node})
	assayv1.RegisterMarketServiceServer(services, new(marketService))
	assayv1.RegisterModelServiceServer(services, modelService{node: node})
	assayv1.RegisterOperatorServiceServer(services, operatorService{node: node})
	assayv1.RegisterRegistrationServiceServer(services,
		&registrationService{node: node, challengeLife: c.ChallengeLife})
	assayv1.RegisterTermsServiceServer(services, termsService{})
	assayv1.RegisterWalletServiceServer(services, walletService{node: node})
	assayv1.RegisterWorkServiceServer(services, workService{})
	replicapb.RegisterReplicaServiceServer(services, node.Service(c.Flags))
	healthpb.RegisterHealthServer(services, s.health)
	reflection.Register(s.grpc)
	callMetrics.InitializeMetrics(s.grpc)
	return s
}

// transportOptions returns the gRPC server's settings for connections, message sizes and buffers.
func transportOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.Creds(pulse.Credentials(gate.Transport())),
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.ConnectionTimeout(10 * time.Second),
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time:              protocol.KeepaliveTime,
			Timeout:           protocol.KeepaliveTime,
			MaxConnectionIdle: time.Minute,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{
			MinTime:             protocol.KeepaliveTime / 2,
			PermitWithoutStream: true,
		}),
		grpc.StaticStreamWindowSize(protocol.WindowBytes),
		grpc.StaticConnWindowSize(2 * protocol.WindowBytes),
		grpc.ReadBufferSize(protocol.ReadBufferBytes),
		grpc.WriteBufferSize(protocol.WriteBufferBytes),
		grpc.WaitForHandlers(true),
		grpc.ForceServerCodecV2(chunk.Codec{}),
		experimental.BufferPool(chunk.Frames{}),
	}
}

// interceptorOptions returns the interceptors that every call passes before its handler, outermost first.
func interceptorOptions(c Config, r *router, callMetrics *grpcprom.ServerMetrics) []grpc.ServerOption {
	logger := logging.LoggerFunc(func(ctx context.Context, level logging.Level, message string, fields ...any) {
		c.Log.Log(ctx, slog.Level(level), message, fields...)
	})
	logOptions := []logging.Option{logging.WithLogOnEvents(logging.FinishCall), logging.WithLevels(logLevel)}
	onPanic := recovery.WithRecoveryHandler(func(p any) error {
		c.Log.Error("a call panicked", "panic", p, "stack", string(debug.Stack()))
		return status.Error(codes.Internal, "the coordinator hit a bug; its log has the details")
	})
	// WatchJob has the leader authorize each of its reads. Work needs no guard, since the fleet drops a banned peer.
	const watch, work = assayv1.JobService_WatchJob_FullMethodName, assayv1.WorkService_Work_FullMethodName
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(
			callMetrics.UnaryServerInterceptor(),
			logging.UnaryServerInterceptor(logger, logOptions...),
			recovery.UnaryServerInterceptor(onPanic),
			r.interceptUnary,
			auth.UnaryServerInterceptor(c.Gate.Authorize),
		),
		grpc.ChainStreamInterceptor(
			callMetrics.StreamServerInterceptor(),
			logging.StreamServerInterceptor(logger, logOptions...),
			recovery.StreamServerInterceptor(onPanic),
			c.Gate.LimitStream,
			r.interceptStream,
			selector.StreamServerInterceptor(auth.StreamServerInterceptor(c.Gate.Authorize), except(watch)),
			selector.StreamServerInterceptor(c.Gate.GuardStream, except(watch, work)),
		),
	}
}

// except returns a matcher for every gRPC method other than the given ones.
func except(methods ...string) selector.Matcher {
	return selector.MatchFunc(func(_ context.Context, call interceptors.CallMeta) bool {
		return !slices.Contains(methods, call.FullMethod())
	})
}

// logLevel returns the level at which a finished call is logged: a warning if the coordinator was at fault, and
// otherwise debug.
func logLevel(code codes.Code) logging.Level {
	if code == codes.Unknown || code == codes.Internal || code == codes.DataLoss {
		return logging.LevelWarn
	}
	return logging.LevelDebug
}

// SetLeader gives the server the leader that runs in this process. Call it with nil when that leader's term has ended.
func (s *Server) SetLeader(l *leader.Leader) { s.router.setLeader(l) }

// Unready says why the coordinator can serve no call, or why it has no vote. It returns "" while all is well.
func (s *Server) Unready() string { return s.router.unready() }

// Serve takes calls from the listeners until ctx ends. Meanwhile the gRPC health service reports the coordinator as
// serving whenever the coordinator knows of a leader.
func (s *Server) Serve(ctx context.Context, listeners ...net.Listener) {
	var serving sync.WaitGroup
	for _, l := range listeners {
		serving.Go(func() { _ = s.grpc.Serve(l) }) // fails only when the listener is closed
	}
	var last raftgroup.Member
	_ = s.node.LeaderChanged.Until(ctx, func() bool {
		current, known := s.node.Leader()
		s.setHealthy(known)
		if current != last && known {
			s.log.Info("leader elected", "leader", current.ID, "addr", current.Addr)
		} else if current != last {
			s.log.Warn("no leader; waiting for a majority of coordinators")
		}
		last = current
		return false
	})
	s.grpc.Stop()
	serving.Wait()
}

// setHealthy sets the health status of the server as a whole, and of each of its services.
func (s *Server) setHealthy(healthy bool) {
	serving := healthpb.HealthCheckResponse_NOT_SERVING
	if healthy {
		serving = healthpb.HealthCheckResponse_SERVING
	}
	s.health.SetServingStatus("", serving)
	for name := range s.grpc.GetServiceInfo() {
		s.health.SetServingStatus(name, serving)
	}
}
