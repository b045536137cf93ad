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

// Limits bound each account, each registered key, and each subnet's strangers. Admins have none.
type Limits struct {
	CallsPerSecond int
	// SubnetWorkers returns how many uninvited keys' worth of open calls a subnet may have.
	SubnetWorkers func(*state.Tx) int
}

const (
	burstSeconds = 5
	// How many calls may be open at once, streams among them.
	callsPerAccount, callsPerPeer, callsPerSubnet = 32, 8, 32
	bulkyCallsPerAccount                          = 2
)

// bulky are the calls that read a whole model or dataset. Beyond a few, they wait.
var bulky = []string{
	assayv1.JobService_SubmitJob_FullMethodName, assayv1.JobService_QuoteJob_FullMethodName, assayv1.JobService_DownloadModel_FullMethodName,
	assayv1.BlobService_FindMissingBlobs_FullMethodName, assayv1.DatasetService_AddDataset_FullMethodName, assayv1.ModelService_AddModel_FullMethodName,
}

// tooMuch tells a client that waiting will help.
func tooMuch(format string, args ...any) error {
	s, _ := status.Newf(codes.ResourceExhausted, format, args...).WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Second / 2)})
	return s.Err()
}

// admit counts a call against its caller, until done. It goes by this coordinator's own state,
// and takes one whom that does not know for a stranger. One with a token gets a guard.
func (g *Gate) admit(ctx context.Context) (done func(), check guard, err error) {
	if connOrigin(ctx).Coordinator {
		return func() {}, nil, nil
	}
	c, err := g.identify(ctx)
	most := callsPerAccount
	switch {
	case err != nil || c.kind&(strangers|newKeys|outcasts) != 0:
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
		return nil, nil, tooMuch("%s is over its rate of %d calls a second; slow down", c.Name(), g.limits.CallsPerSecond)
	}
	places := c.Name()
	if method == assayv1.AccountService_RevokeToken_FullMethodName { // a stolen token must not be able to block that
		places += " by " + c.Token.GetId()
	}
	first, ok := g.open.Take(places, most)
	if !ok {
		return nil, nil, tooMuch("%s has %d calls open, which is the limit", c.Name(), most)
	}
	second := func() {}
	if c.kind == peers && c.Peer.GetInvitation() == "" {
		var workers int
		if err := g.state.View(func(tx *state.Tx) { workers = g.limits.SubnetWorkers(tx) }); err != nil {
			first()
			return nil, nil, err
		}
		if second, ok = g.open.Take("keys of "+c.Subnet, callsPerPeer*workers); !ok {
			first()
			return nil, nil, tooMuch("the workers of subnet %s have too many calls open", c.Subnet)
		}
	}
	for c.kind == owners && slices.Contains(bulky, method) {
		if second, ok = g.open.Take("bulk of "+c.Account, bulkyCallsPerAccount); ok {
			break
		} else if err := wait.For(ctx, 20*time.Millisecond); err != nil {
			first()
			return nil, nil, status.FromContextError(err).Err()
		}
	}
	return func() { second(); first() }, check, nil
}

// LimitStream is the interceptor that keeps streams to the limits.
func (g *Gate) LimitStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	done, check, err := g.admit(stream.Context())
	if err != nil {
		return err
	} else if check != nil {
		stream = guarded{stream, check}
	}
	defer done()
	return handler(service, stream)
}

// LimitUnary returns a registrar that keeps unary calls to the limits. An interceptor would not
// do: by the time that one runs, the request has been read into memory.
func (g *Gate) LimitUnary(server *grpc.Server) grpc.ServiceRegistrar { return registrar{server, g} }

type registrar struct {
	server *grpc.Server
	gate   *Gate
}

func (r registrar) RegisterService(desc *grpc.ServiceDesc, service any) {
	limited := *desc
	limited.Methods = slices.Clone(desc.Methods)
	for i, m := range desc.Methods {
		limited.Methods[i].Handler = func(service any, ctx context.Context, read func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			done, check, err := r.gate.admit(ctx)
			if unguarded := read; err != nil {
				return nil, err
			} else if check != nil {
				read = func(m any) error { return check.during(unguarded, m) }
			}
			defer done()
			return m.Handler(service, ctx, read, intercept)
		}
	}
	r.server.RegisterService(&limited, service)
}
