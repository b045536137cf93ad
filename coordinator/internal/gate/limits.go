package gate

import (
	"context"
	"slices"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/sys/wait"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Limits bound the calls of each account, each registered key, and each subnet's strangers. Admins have no limits.
type Limits struct {
	// CallsPerSecond is how many reads one caller may make in a second.
	CallsPerSecond int
	// SubnetWorkers returns how many uninvited workers one subnet may have, which also bounds their open calls.
	SubnetWorkers func(*state.Tx) int
}

const (
	// burstSeconds is how many seconds' worth of its rate a caller may use at once.
	burstSeconds = 5
	// These constants bound how many calls, including streams, each kind of caller may have open at once.
	callsPerAccount, callsPerPeer, callsPerSubnet = 32, 8, 32
	bulkyCallsPerAccount                          = 2
)

// bulkyMethods are the calls that read a whole model or dataset. An account may run only a few at once, and its other
// such calls wait.
var bulkyMethods = []string{
	assayv1.JobService_SubmitJob_FullMethodName,
	assayv1.JobService_QuoteJob_FullMethodName,
	assayv1.JobService_DownloadModel_FullMethodName,
	assayv1.BlobService_FindMissingBlobs_FullMethodName,
	assayv1.DatasetService_AddDataset_FullMethodName,
	assayv1.ModelService_AddModel_FullMethodName,
}

// overLimit returns a ResourceExhausted error whose RetryInfo tells the client that waiting will help.
func overLimit(format string, args ...any) error {
	retry := &errdetails.RetryInfo{RetryDelay: durationpb.New(time.Second / 2)}
	s, _ := status.Newf(codes.ResourceExhausted, format, args...).WithDetails(retry) // fails only for the code OK
	return s.Err()
}

// admit charges a call to its caller's rate, and counts it among the caller's open calls until done is called. It
// identifies the caller from this coordinator's own state, and treats a caller that it cannot identify as a stranger.
// For a caller with a token, it also returns a guard.
func (g *Gate) admit(ctx context.Context) (done func(), check guard, err error) {
	if connOrigin(ctx).Coordinator {
		return func() {}, nil, nil
	}
	c, err := g.identify(ctx)
	most := callsPerAccount
	switch {
	case err != nil || c.kind&(strangers|newKeys|bannedKeys) != 0:
		c, most = Caller{Subnet: c.Subnet}, callsPerSubnet
	case c.Admin:
		return func() {}, g.tokenGuard(ctx), nil
	case c.kind == owners:
		check = g.tokenGuard(ctx)
	case c.kind == peers:
		most = callsPerPeer
	}
	method, _ := grpc.Method(ctx)
	if !g.rate.Allow(c.Name(), rules[method].cost) {
		return nil, nil, overLimit("%s is over its rate of %d calls a second; slow down",
			c.Name(), g.limits.CallsPerSecond)
	}
	countKey := c.Name()
	if method == assayv1.AccountService_RevokeToken_FullMethodName {
		// Revocations are counted by token, so that the calls of a stolen token cannot block its revocation.
		countKey += " by " + c.Token.GetId()
	}
	release, ok := g.open.Take(countKey, most)
	if !ok {
		return nil, nil, overLimit("%s has %d calls open, which is the limit", c.Name(), most)
	}
	releaseShared := func() {}
	if c.kind == peers && c.Peer.GetInvitation() == "" {
		var workers int
		if err := g.state.View(func(tx *state.Tx) { workers = g.limits.SubnetWorkers(tx) }); err != nil {
			release()
			return nil, nil, err
		}
		releaseShared, ok = g.open.Take("keys of "+c.Subnet, callsPerPeer*workers)
		if !ok {
			release()
			return nil, nil, overLimit("the workers of subnet %s have too many calls open", c.Subnet)
		}
	}
	for c.kind == owners && slices.Contains(bulkyMethods, method) {
		releaseShared, ok = g.open.Take("bulk of "+c.Account, bulkyCallsPerAccount)
		if ok {
			break
		} else if err := wait.For(ctx, 20*time.Millisecond); err != nil {
			release()
			return nil, nil, status.FromContextError(err).Err()
		}
	}
	return func() { releaseShared(); release() }, check, nil
}

// LimitStream is the interceptor that holds streams to their callers' limits.
func (g *Gate) LimitStream(
	service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler,
) error {
	done, check, err := g.admit(stream.Context())
	if err != nil {
		return err
	}
	if check != nil {
		stream = guardedStream{stream, check}
	}
	defer done()
	return handler(service, stream)
}

// LimitUnary returns a registrar whose services hold unary calls to their callers' limits. An interceptor could not do
// this, because by the time an interceptor runs, the request has been read into memory.
func (g *Gate) LimitUnary(server *grpc.Server) grpc.ServiceRegistrar { return registrar{server, g} }

// A registrar registers gRPC services with the gate's limits in front of each unary method.
type registrar struct {
	server *grpc.Server
	gate   *Gate
}

func (r registrar) RegisterService(desc *grpc.ServiceDesc, service any) {
	limited := *desc
	limited.Methods = slices.Clone(desc.Methods)
	for i, m := range desc.Methods {
		limited.Methods[i].Handler = func(
			service any, ctx context.Context, read func(any) error, intercept grpc.UnaryServerInterceptor,
		) (any, error) {
			done, check, err := r.gate.admit(ctx)
			if err != nil {
				return nil, err
			}
			if check != nil {
				unguarded := read
				read = func(m any) error { return check.during(unguarded, m) }
			}
			defer done()
			return m.Handler(service, ctx, read, intercept)
		}
	}
	r.server.RegisterService(&limited, service)
}
